"""What training reports about a run."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

State = Literal["pending", "running", "finished", "diverged", "failed"]
STATES: tuple[State, ...] = ("pending", "running", "finished", "diverged", "failed")
# A diverged run is a result. A failed one is not, and is trained again.
DONE: tuple[State, ...] = ("finished", "diverged")


class Point(NamedTuple):
    """One evaluation. `train_loss` is the mean over the steps since the one before."""

    images: int
    train_loss: float
    val_loss: float
    # None for a regression task.
    val_accuracy: float | None
    time: float


class Test(NamedTuple):
    """The score on fresh images of the weights that did best on validation, after `images` of training."""

    images: int
    correct: int
    count: int  # type: ignore[assignment]


@dataclass(slots=True)
class Result:
    state: State = "pending"
    curve: list[Point] = field(default_factory=list)
    # This run's share of its pack's time.
    seconds: float = 0.0
    test: Test | None = None
    # None until the run is done, and for a task that has no chance level.
    beats_chance: bool | None = None
    # The number of images after which the loss was no longer finite.
    diverged_at: int | None = None
    error: str | None = None
    traceback: str | None = None
    # Diagnostics of the final weights.
    summary: dict[str, float] = field(default_factory=dict)
    # Where and how it ran: code version, host, device, effective precision, method.
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def done(self) -> bool:
        return self.state in DONE

    @property
    def final(self) -> Point | None:
        """The last evaluation of a run that trained to its end. No other run has final scores."""
        return self.curve[-1] if self.state == "finished" else None

    @property
    def test_accuracy(self) -> float | None:
        return self.test.correct / self.test.count if self.test else None
