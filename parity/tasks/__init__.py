"""What a network is asked to learn."""

from typing import Protocol

from torch import Tensor

Batch = tuple[Tensor, Tensor]


class Data(Protocol):
    """The patterns of one run, on one device. Each is a function of the run's settings and its position."""

    validation_size: int
    # The shape of one input, and the number of values that a network gives for it.
    pattern: tuple[int, ...]
    outputs: int
    # Every value that a pixel can have, as [colour, channel], where inputs are images with few colours.
    palette: Tensor | None

    def train(self, start: int, count: int) -> Batch:
        """Inputs and targets at positions `start` onwards of the training stream."""

    def validation(self, start: int, count: int) -> Batch: ...

    def test(self, start: int, count: int) -> Batch:
        """Patterns that belong to this run alone, so that no choice among runs has seen them."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss per pattern. Leading dimensions broadcast."""

    def usual_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Returns the mean loss of one batch as a script would spell it, so that a user's code gets the same digits."""

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient of each pattern's loss with respect to its outputs."""
