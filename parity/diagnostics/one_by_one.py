"""The slow way, which is also the standard for the fast one: a forward and backward pass for each example alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .backward import plain_gradients
from .findings import Findings, Wanted
from .isolation import random_state_kept, state_kept
from .moments import MOST_NUMBERS, widened
from .problem import Problem, Unsuitable
from .trace import Trace


@dataclass(frozen=True)
class Example:
    """What one example gave. Each tensor has a first axis of length one."""

    loss: Tensor
    error: Tensor
    parameters: dict[str, Tensor]
    activations: dict[str, Tensor]

    @property
    def numbers(self) -> int:
        """How many numbers its gradients hold."""
        return sum(each.numel() for each in [*self.parameters.values(), *self.activations.values()])


class OneByOne:
    """Differentiates examples alone, with respect to the parameters in `names`.

    A model that fails on a batch of one, say at a `squeeze`, gets two copies of the example, or failing that
    `batch_size` copies. Only the first copy's loss is differentiated.
    """

    def __init__(self, problem: Problem, names: list[str], wanted: Wanted, batch_size: int) -> None:
        self._problem, self._wanted = problem, wanted
        self._parameters = {name: problem.parameters[name] for name in names}
        # Each way is a number of copies, and whether the inputs require a gradient, which some operators refuse.
        self._ways = [(copies, tracked) for copies in sorted({1, 2, batch_size}) for tracked in (True, False)]

    def findings(self) -> Findings:
        """Go through all the examples. If their gradients don't fit in memory together, that takes two passes."""
        problem, findings = self._problem, Findings(self._problem, self._wanted)
        kept: list[Example] = []
        room = MOST_NUMBERS
        with random_state_kept(problem.device):
            for index in range(len(problem)):
                example = self.example(problem, index, findings)
                findings.parameters.add_up({name: each[0] for name, each in example.parameters.items()})
                findings.activations.add_up({name: each[0] for name, each in example.activations.items()})
                room -= example.numbers
                if room >= 0:
                    kept.append(example)
                else:
                    kept.clear()
        for index, loss in enumerate(findings.losses):
            example = kept[index] if kept else self.example(problem, index)
            if not kept and not torch.allclose(example.loss, loss, rtol=1e-3, equal_nan=True):
                raise Unsuitable(
                    "the model gives an example another loss each time, even in evaluation mode and from the same "
                    "seeds; make it repeatable, or pass fewer examples so that one pass is enough"
                )
            findings.parameters.compare(example.parameters)
            findings.activations.compare(example.activations)
        return findings

    def example(self, problem: Problem, index: int, findings: Findings | None = None) -> Example:
        """Differentiate one example of `problem`, and note its loss, error and ranks in `findings` if given."""
        failure = None
        for copies, tracked in self._ways:
            try:
                example = self._differentiate(problem.select([index] * copies), tracked, findings)
            except Exception as error:
                failure = failure or error
            else:
                # Copies change the size of the activations, so all examples must go the same way.
                self._ways = [(copies, tracked)]
                return example
        assert failure is not None
        raise failure

    def _differentiate(self, batch: Problem, tracked: bool, findings: Findings | None) -> Example:
        wanted = self._wanted
        with state_kept(batch.model):
            copy_inputs = wanted.ranks and findings is not None
            trace = Trace(batch, wanted.watches, watch_inputs=tracked, copy_inputs=copy_inputs, alone=True)
            trace.graph.mend_batch_norms()
            found = {}
            with trace.recording_alone():
                if trace.losses.requires_grad:
                    found = plain_gradients(trace.losses[0], batch.parameters, list(trace.graph.leaves.values()))
            if findings is not None:
                findings.note_forward(trace)
                findings.note_backward(trace)
                findings.used.update(found)
        gradients = {
            name: widened(found[name] if name in found else torch.zeros_like(parameter))[None]
            for name, parameter in self._parameters.items()
        }
        activations = trace.activation_rows() if wanted.activations else {}
        return Example(widened(trace.losses.detach()), trace.errors(), gradients, activations)
