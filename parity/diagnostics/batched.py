"""The fast way, in two passes over chunks of examples: one sums the gradients, and one compares each with the sum."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from parity.compute.stock import has_parameter_hooks

from .closed_forms import closed_moments, closed_uses
from .findings import Findings, Wanted
from .isolation import state_kept
from .layers import has_closed_form
from .problem import Problem, named_inputs
from .trace import Trace
from .vectorised import vectorised_moments

_CHUNK_BYTES = 2**30
# An example's activations are held beside their gradients, the marked gradients and temporaries.
_COPIES_HELD = 3


class Batched:
    """Runs the two passes. `plain` says that the model is a stack of stock layers with no hooks."""

    def __init__(self, problem: Problem, wanted: Wanted, *, plain: bool) -> None:
        self._problem, self._wanted, self._plain = problem, wanted, plain
        self.findings = Findings(problem, wanted)
        self.left_over: dict[str, str] = {}
        """The parameters that need one backward pass for each example, with the reason."""
        self.dtypes = {parameter.dtype for parameter in problem.parameters.values()}
        """The floating-point types that the model was seen to compute in."""

    def run(self, size: int) -> None:
        """Fill in `findings` for all but `left_over`, in chunks of `size` examples. One chunk takes only one pass."""
        single = size >= len(self._problem)
        for chunk in self._problem.chunks(size):
            self._pass(chunk, add_up=True, compare=single)
        if not single:
            for chunk in self._problem.chunks(size):
                self._pass(chunk, add_up=False, compare=True)

    def fitting_size(self) -> int:
        """Return how many examples fit in about 1 GiB, from what a forward pass on two of them keeps."""
        weights = {parameter.untyped_storage().data_ptr() for parameter in self._problem.model.parameters()}
        sizes = []

        def count(tensor: Tensor) -> Tensor:
            if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in weights:
                sizes.append(tensor.nbytes)
            return tensor.detach()

        sample = self._problem.select(slice(2))
        with self._state_kept(), torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            trace = self._trace(sample)
        sizes += [activation.gradient.nbytes for activation in trace.activations]
        sizes += [tensor.nbytes for tensor in named_inputs(sample.inputs).values()]
        return max(2, _CHUNK_BYTES * len(sample) // (_COPIES_HELD * sum(sizes)))

    def _state_kept(self) -> AbstractContextManager[None]:
        # Stock layers in evaluation mode change nothing.
        return nullcontext() if self._plain else state_kept(self._problem.model)

    def _trace(self, chunk: Problem, *, copy_inputs: bool = False) -> Trace:
        def watch(module: nn.Module) -> bool:
            return self._wanted.watches(module) or has_closed_form(module)

        watch_inputs = self._wanted.activations or not self._plain
        return Trace(chunk, watch, watch_inputs=watch_inputs, copy_inputs=copy_inputs)

    def _pass(self, chunk: Problem, *, add_up: bool, compare: bool) -> None:
        findings, parameters = self.findings, self._problem.parameters
        with self._state_kept():
            trace = self._trace(chunk, copy_inputs=compare and self._wanted.ranks)
            if add_up:
                findings.note_forward(trace)
            summed = trace.backward(list(parameters.values()) if add_up else [], batch_first=self._plain)
            rows = trace.activation_rows() if self._wanted.activations else {}
            if add_up:
                findings.parameters.add_up(dict(zip(parameters, summed, strict=True)))
                findings.activations.add_up({name: each.sum(0) for name, each in rows.items()})
            if not compare:
                return
            findings.note_backward(trace)
            findings.activations.compare(rows)
            others = self._compare_closed_forms(trace)
        del trace, rows  # before the model runs again
        if others:
            self._compare_others(chunk, others)

    def _compare_closed_forms(self, trace: Trace) -> list[str]:
        """Record the moments of the parameters that have a closed form in this chunk, and return the other names."""
        parameters, tally = self._problem.parameters, self.findings.parameters
        self.dtypes |= {activation.gradient.dtype for activation in trace.activations}
        for name, parameter in parameters.items():
            if trace.graph.uses[id(parameter)]:
                self.findings.used.add(name)
                if has_parameter_hooks(parameter):
                    self.left_over[name] = "it has a gradient hook"
        closed = {name: uses for name, uses in closed_uses(trace).items() if name not in self.left_over}
        tally.record({name: closed_moments(uses, tally.sums[name], len(trace.chunk)) for name, uses in closed.items()})
        return [name for name in parameters if name not in closed and name not in self.left_over]

    def _compare_others(self, chunk: Problem, names: list[str]) -> None:
        tally = self.findings.parameters
        found = vectorised_moments(chunk, {name: tally.sums[name] for name in names})
        if found is None:
            self.left_over |= dict.fromkeys(names, "it has no closed form, and torch.func can't transform the model")
        else:
            tally.record(found)
            self.findings.slow |= dict.fromkeys(names, "it has no closed form")
