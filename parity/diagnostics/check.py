"""Check the fast way against autograd, on the model in hand."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .findings import Findings, Tally
from .isolation import random_state_kept, state_kept
from .moments import combined, moments, row_norms
from .one_by_one import Example, OneByOne
from .problem import Problem, Unsuitable, call, map_inputs
from .trace import NotSeparable

# Half precision would otherwise allow 9%.
_LOOSEST = 0.03
# How far two right answers may differ, in units of the change that rounding the inputs makes.
_NOISE_MARGIN = 10
# How many examples are enough to tell the typical size of a quantity.
_TYPICAL = 256

Key = tuple[str, str]
"""A kind of quantity ("loss", "error", "parameter" or "activation"), and the name of its tensor."""
_LOSS, _ERROR = ("loss", ""), ("error", "")


def tolerance_for(dtypes: set[torch.dtype], device: torch.device) -> float:
    """Return the relative gap that rounding explains: half of the digits of the coarsest type."""
    # cuDNN rounds float32 to TF32, which has the digits of float16.
    if device.type == "cuda" and torch.float32 in dtypes:
        dtypes = dtypes | {torch.float16}
    return min(_LOOSEST, max(torch.finfo(dtype).eps for dtype in dtypes) ** 0.5)


class Check:
    """Compares the fast way's `findings` for the parameters in `names` with autograd."""

    def __init__(self, problem: Problem, findings: Findings, names: list[str], tolerance: float) -> None:
        self._problem, self._findings, self._names, self._tolerance = problem, findings, names, tolerance
        # For each quantity, a row for each example: the value itself, or a gradient's norm and its part along the sum.
        self._fast = {
            _LOSS: torch.cat(findings.losses)[:, None],
            _ERROR: torch.cat(findings.errors)[:, None],
        }
        self._lengths: dict[Key, Tensor] = {}
        for kind, tally, chosen in self._tallies():
            for name in chosen:
                self._lengths[kind, name] = row_norms(tally.sums[name].flatten())
                self._fast[kind, name] = self._rows((kind, name), *tally.moments(name))
        self._network = combined([self._fast["parameter", name][:, 0] for name in names] or [self._fast[_ERROR][:, 0]])

        # Rounding is in proportion to the terms of a sum, which the other examples show better than a small result.
        sizes = torch.stack([rows[:, 0].abs() for rows in self._fast.values()])
        self._sizes = dict(zip(self._fast, sizes + sizes[:, :_TYPICAL].nanmedian(1, keepdim=True).values, strict=True))

    def wrong_parameters(self, alone: OneByOne) -> list[str]:
        """Return the parameters whose gradients differ from autograd's.

        Three examples are differentiated alone: the first, the last, and the one with the largest gradient, on
        which clipping would act. All the examples' gradients must also add up to the batched backward pass's.

        Raises:
            NotSeparable: If a loss, an error or an activation's gradient differs.
        """
        wrong: set[Key] = {("parameter", name) for name in self._names if not self._adds_up(("parameter", name))}
        for index in sorted({0, len(self._problem) - 1, int(self._network.argmax())}):
            wrong |= self._differences(alone, index)
        for kind, what in ("loss", "loss"), ("error", "error"), ("activation", "gradient at an activation"):
            if any(key[0] == kind for key in wrong):
                raise NotSeparable(f"an example's {what} in a batch differs from that of the example alone")
        return [name for name in self._names if ("parameter", name) in wrong]

    def _tallies(self) -> list[tuple[str, Tally, list[str]]]:
        parameters, activations = self._findings.parameters, self._findings.activations
        return [("parameter", parameters, self._names), ("activation", activations, list(activations.sums))]

    def _rows(self, key: Key, norm: Tensor, dot: Tensor) -> Tensor:
        length = self._lengths[key]
        return torch.stack([norm, torch.where(length == 0, 0, dot / length)], 1)

    def _allowed(self, key: Key, size: float, network: float) -> float:
        # A gradient that is zero in theory, such as that of a bias before a normalisation, is all rounding.
        floor = self._tolerance**2 * network if key[0] in ("parameter", "activation") else 0
        return self._tolerance * size + floor + torch.finfo(self._fast[key].dtype).tiny ** 0.5

    def _adds_up(self, key: Key) -> bool:
        norms, along = self._fast[key].unbind(1)
        length = self._lengths[key]
        allowed = self._allowed(key, float(length + row_norms(norms)), float(self._network.sum()))
        # Written so that NaN passes: a diverged model is a finding, not a fault.
        return not (along.sum() - length).abs() > allowed

    def _differences(self, alone: OneByOne, index: int) -> set[Key]:
        slow = self._measured(alone.example(self._problem, index))
        excess = {key: self._excess(key, index, row) for key, row in slow.items()}
        wrong = {key for key, gap in excess.items() if gap > 0}
        if not wrong:
            return wrong
        # An error that is nearly zero is the difference of two rounded numbers, and has few digits of its own.
        one = self._problem.select([index])
        nudged = self._measured(alone.example(replace(one, inputs=map_inputs(_nudged, one.inputs)), 0))
        # If the loss jumps, the model is random or has a threshold, and the change is no measure of rounding.
        if not torch.allclose(nudged[_LOSS], slow[_LOSS], rtol=self._tolerance, atol=self._tolerance**2):
            return wrong
        noise = {key: (nudged[key] - slow[key]).abs().max() for key in slow.keys() & nudged.keys()}
        return {key for key in wrong if not excess[key] <= _NOISE_MARGIN * noise.get(key, 0)}

    def _measured(self, example: Example) -> dict[Key, Tensor]:
        found = {_LOSS: example.loss, _ERROR: example.error}
        for (kind, tally, names), gradients in zip(
            self._tallies(), (example.parameters, example.activations), strict=True
        ):
            for name in names:
                if name in gradients and gradients[name].numel() == tally.sums[name].numel():
                    found[kind, name] = self._rows((kind, name), *moments(gradients[name], tally.sums[name]))[0]
        return found

    def _excess(self, key: Key, index: int, slow: Tensor) -> float:
        """Return how far the gap between the two ways goes beyond what is allowed."""
        pairs = list(zip(self._fast[key][index].tolist(), slow.tolist(), strict=True))
        if any(math.isfinite(first) != math.isfinite(second) for first, second in pairs):
            return math.inf
        gap = max((abs(first - second) for first, second in pairs if math.isfinite(first)), default=0)
        return gap - self._allowed(key, float(self._sizes[key][index]), float(self._network[index]))


def _nudged(tensor: Tensor) -> Tensor:
    """Return the tensor with each floating-point number changed in its last digits."""
    if not tensor.is_floating_point():
        return tensor
    steps = torch.randint(-2, 3, tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    # In half precision so large a nudge would excuse a real difference.
    return tensor * (1 + steps.to(tensor) * min(torch.finfo(tensor.dtype).eps, torch.finfo(torch.float32).eps))


def refuse_mixing(problem: Problem, size: int) -> None:
    """Raise `Unsuitable` if an example's loss changes with the other examples in a batch of `size`."""

    def losses(examples: list[int]) -> Tensor:
        batch = problem.select(examples)
        with state_kept(batch.model), random_state_kept(batch.device):
            return batch.losses(call(batch.model, batch.inputs), batch.targets).detach()

    examples = list(range(min(size, len(problem))))
    try:
        together, again = losses(examples), losses(examples)
        among_copies = torch.stack([losses([index] * len(examples))[index] for index in (0, examples[-1])])
    # The model may only work on one example at a time. Otherwise the fault raises again there.
    except Exception:
        return
    if not torch.equal(together, again):
        return
    dtypes = {parameter.dtype for parameter in problem.parameters.values()}
    allowed = tolerance_for(dtypes, problem.device) * together.abs().max()
    if ((together[[0, -1]] - among_copies).abs() > allowed).any():
        raise Unsuitable(
            "an example's loss depends on the rest of its batch even in evaluation mode, so it has no gradient of "
            "its own; chunk_size=1 describes each example as if it were the whole batch"
        )
