"""Collect what the passes find, chunk by chunk, and turn it into a `Diagnosis`."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .layers import is_stack
from .moments import Moments, combined, joined, moments, row_norms, widened
from .problem import Problem
from .ranks import Ranks, is_layer
from .result import Alignment, Diagnosis
from .trace import Trace
from .units import ReluUnits


@dataclass(frozen=True)
class Wanted:
    """What to find beside the parameters' gradients."""

    activations: bool = False
    ranks: bool = False
    dead_units: bool = False

    def watches(self, module: nn.Module) -> bool:
        """Return whether the module's output is needed. A stack's output is that of its last layer, so it isn't."""
        return (self.activations or self.ranks) and not is_stack(module)


class Tally:
    """For each of several tensors, the sum of the examples' gradients, and then each example's moments with it."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self._started = False
        self._parts: dict[str, list[Moments]] = defaultdict(list)

    def add_up(self, sums: dict[str, Tensor]) -> None:
        """Add one chunk's summed gradients. A tensor that only some chunks have, or whose size varies, is dropped."""
        if not self._started:
            self.sums, self._started = {name: widened(each) for name, each in sums.items()}, True
            return
        # Not in place: autograd may hand the same tensor to two parameters.
        self.sums = {
            name: total + sums[name]
            for name, total in self.sums.items()
            if name in sums and sums[name].shape == total.shape
        }

    def compare(self, gradients: dict[str, Tensor]) -> None:
        """Record the moments of one chunk's gradients, which are written out with the examples first."""
        self.record({name: moments(each, self.sums[name]) for name, each in gradients.items() if name in self.sums})

    def record(self, found: dict[str, Moments]) -> None:
        """Record the moments of one chunk."""
        for name, each in found.items():
            self._parts[name].append(each)

    def moments(self, name: str) -> Moments:
        """Return the moments of all the examples so far."""
        self._parts[name] = [joined(self._parts[name])]
        return self._parts[name][0]

    def replace(self, other: "Tally") -> None:
        """Take over everything that `other` has, in place of what is here under the same names."""
        self.sums |= other.sums
        self._parts.update(other._parts)

    def alignments(self, device: torch.device) -> dict[str, Alignment]:
        """Return an `Alignment` for each tensor, on `device`."""
        found = {}
        for name, total in self.sums.items():
            norm, dot = (each.to(device) for each in self.moments(name))
            found[name] = Alignment(norm, dot / len(norm), row_norms(total.flatten()).to(device) / len(norm))
        return found


class Findings:
    """What is kept from one chunk to the next: the summed gradients, and a few numbers for each example."""

    def __init__(self, problem: Problem, wanted: Wanted) -> None:
        self._problem, self._wanted = problem, wanted
        self.parameters, self.activations = Tally(), Tally()
        self.losses: list[Tensor] = []
        self.errors: list[Tensor] = []
        self.used: set[str] = set()
        """The parameters that some example's loss is computed from."""
        self.slow: dict[str, str] = {}
        """The parameters that didn't get a closed form, with the reason."""
        self.units = ReluUnits(problem.model)
        self._ranker = Ranks(len(problem))
        self._ranks: dict[str, list[Tensor]] = defaultdict(list)

    def note_forward(self, trace: Trace) -> None:
        """Record what the graph of one chunk shows, before the backward pass frees it."""
        if self._wanted.dead_units:
            self.units.note(trace.graph)

    def note_backward(self, trace: Trace) -> None:
        """Record the losses, errors and ranks of one chunk, after its backward pass."""
        self.losses.append(widened(trace.losses.detach()))
        self.errors.append(trace.errors())
        if self._wanted.ranks:
            for activation in trace.activations:
                if is_layer(activation.module):
                    rank = self._ranker.relative(activation)
                    self._ranks[activation.name] += [] if rank is None else [rank]

    def diagnosis(self) -> Diagnosis:
        """Return the result, on the device of the inputs."""
        device, names = self._problem.input_device, self._problem.parameters
        parameters = self.parameters.alignments(device)
        ranks = {name: parts for name, parts in self._ranks.items() if sum(map(len, parts)) == len(self._problem)}
        return Diagnosis(
            loss=torch.cat(self.losses).to(device),
            error=torch.cat(self.errors).to(device),
            network=Alignment(
                combined([each.norm for each in parameters.values()]),
                torch.stack([each.dot for each in parameters.values()]).sum(0),
                combined([each.mean_norm for each in parameters.values()]),
            ),
            parameters=parameters,
            activations=self.activations.alignments(device),
            ranks={name: torch.cat(parts).to(device) for name, parts in ranks.items()},
            unranked=tuple(name for name in self._ranks if name not in ranks),
            unused=tuple(name for name in names if name not in self.used),
            slow={name: self.slow[name] for name in names if name in self.slow},
        )
