"""`diagnose`, and its choice between the fast way and the slow one."""

from torch import Tensor, nn

from parity.compute.matmul import fastest_engine

from .batched import Batched
from .check import Check, refuse_mixing, tolerance_for
from .findings import Findings, Wanted
from .isolation import eager, evaluation_mode, random_state_kept
from .layers import is_plain
from .one_by_one import OneByOne
from .problem import Inputs, Loss, Problem, Unsuitable
from .result import Diagnosis
from .trace import NotSeparable


def diagnose(
    model: nn.Module,
    inputs: Inputs,
    targets: Tensor,
    loss: Loss,
    *,
    activations: bool = True,
    ranks: bool = True,
    chunk_size: int | None = None,
) -> Diagnosis:
    """Compare each example's gradient with the mean gradient (equation 10), and rank each layer's Jacobian.

    An example's gradient is what `loss.backward()` gives on that example alone, hooks included. Faster ways to
    compute it are checked against that on a few examples, and `slow` in the result names the parameters for which
    they didn't apply. The model runs in evaluation mode, so dropout is off and batch norm uses its running
    statistics. It is left as it was found.

    Args:
        model: The module, which runs on the device of its parameters.
        inputs: A tensor, a tuple of positional arguments or a dict of keyword arguments. Each tensor has the
            examples along its first axis. The results are on the first tensor's device.
        targets: A tensor with one target for each example.
        loss: A function `loss(outputs, targets)` that returns one value for each example.
        activations: Whether to compare the gradients at the inputs and at each module's output too.
        ranks: Whether to rank the Jacobians.
        chunk_size: How many examples to hold in memory at a time; by default, about 1 GiB's worth.

    >>> import torch
    >>> model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1))
    >>> points = torch.rand(100, 2)
    >>> result = diagnose(model, points, points.prod(1), lambda out, z: (out[:, 0] - z) ** 2)
    >>> result.cosine["0.weight"].shape
    torch.Size([100])
    """
    problem = Problem.checked(model, inputs, targets, loss)
    if chunk_size is not None and (not isinstance(chunk_size, int) or chunk_size < 1):
        raise ValueError(f"chunk_size must be a positive integer, not {chunk_size!r}")
    return find(problem, Wanted(activations, ranks), chunk_size=chunk_size).diagnosis()


def find(problem: Problem, wanted: Wanted, *, chunk_size: int | None = None, trust_plain: bool = False) -> Findings:
    """Compute everything that is wanted, the fast way wherever that agrees with autograd.

    `trust_plain` skips the comparison for a stack of stock layers with no hooks.
    """
    model, device = problem.model, problem.device
    plain = is_plain(model)
    with (
        evaluation_mode(model, device),
        eager(model),
        random_state_kept(device),
        fastest_engine(model, device),
    ):
        if len(problem) == 1:
            return _all_one_by_one(problem, wanted, 1, "there is only one example")
        batched, size = Batched(problem, wanted, plain=plain), max(2, chunk_size or 2)
        try:
            size = min(len(problem), size if chunk_size else batched.fitting_size())
            batched.run(size)
            left_over = batched.left_over
            if not (trust_plain and plain) or batched.findings.slow:
                left_over |= _disagreements(problem, wanted, batched, size)
        # A fault of the model's own raises again, one example at a time.
        except Exception as error:
            if isinstance(error, Unsuitable) and chunk_size != 1:
                raise
            reason = _reason(error)
        else:
            return _completed(problem, batched.findings, left_over, size)
        del batched
        if chunk_size != 1:
            refuse_mixing(problem, size)
        return _all_one_by_one(problem, wanted, size, reason)


def _disagreements(problem: Problem, wanted: Wanted, batched: Batched, size: int) -> dict[str, str]:
    names = [name for name in problem.parameters if name not in batched.left_over]
    check = Check(problem, batched.findings, names, tolerance_for(batched.dtypes, problem.device))
    wrong = check.wrong_parameters(OneByOne(problem, names, Wanted(activations=wanted.activations), size))
    return dict.fromkeys(wrong, "the fast way differed from autograd")


def _completed(problem: Problem, findings: Findings, left_over: dict[str, str], size: int) -> Findings:
    """Fill in the parameters that the batched passes left over, one example at a time."""
    if left_over:
        slow = OneByOne(problem, list(left_over), Wanted(), size).findings()
        findings.parameters.replace(slow.parameters)
        findings.used |= slow.used
        findings.slow |= left_over
    return findings


def _all_one_by_one(problem: Problem, wanted: Wanted, size: int, reason: str) -> Findings:
    findings = OneByOne(problem, list(problem.parameters), wanted, size).findings()
    if not findings.used and not any(error.any() for error in findings.errors):
        raise Unsuitable("the loss has no gradient: it must be differentiable in the model's output")
    findings.slow = dict.fromkeys(problem.parameters, reason)
    return findings


def _reason(error: Exception) -> str:
    if isinstance(error, NotSeparable):
        return str(error)
    first_line = str(error).partition("\n")[0][:200]
    return f"a batched pass raised {type(error).__name__}: {first_line}"
