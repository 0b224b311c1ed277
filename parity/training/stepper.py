"""What a pack asks of the code that steps its networks. There is a plain way and a fused way."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from parity.tasks.source import Source
from parity.training.scoring import Score

StateDict = dict[str, Tensor]
Snapshot = dict[str, Any]


class Weights(NamedTuple):
    """A network at one moment, on the host."""

    state_dict: StateDict
    # For a user's module, all else that it held too.
    state: Any = None


class Network(Protocol):
    """One member's network after it has left its pack."""

    def score(self, weights: Weights, source: Source, split: str, count: int | None = None) -> Score:
        """Scores the network, as it was when `weights` were taken, on a split or on its first `count` examples."""

    def as_module(self, last: Weights) -> AbstractContextManager[nn.Module]:
        """Returns a context in which the network is a module with its `last` weights. Use it before `score`."""


class Stepper(Protocol):
    """The networks and the optimizers of a pack. Members are given by their number."""

    method: str
    # Facts about the starting weights, to record with the results.
    provenance: dict[str, str]

    def steps(self, first: int, count: int) -> Tensor:
        """Takes `count` steps, starting with step number `first`, and returns losses by step and member."""

    def validate(self, count: int | None = None) -> list[Score]:
        """Scores each member on its validation split, or on its first `count` examples."""

    def weights(self, member: int) -> Weights: ...

    def snapshot(self, member: int) -> Snapshot:
        """Returns all that a member needs to go on, as tensors and plain values."""

    def restore(self, member: int, snapshot: Snapshot) -> None: ...

    def detach(self, member: int) -> Network:
        """Returns a member's network in a form that doesn't keep the rest of the pack in memory."""
