"""What training reports about a run."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

State = Literal["pending", "running", "finished", "diverged", "failed"]
STATES: tuple[State, ...] = ("pending", "running", "finished", "diverged", "failed")
# A diverged run is a result. A failed one is not, and is trained again.
DONE: tuple[State, ...] = ("finished", "diverged")
# Means by the metric's name. None stands for one that wasn't finite.
Means = dict[str, float | None]


class Point(NamedTuple):
    """One evaluation, after `images` training examples. `train_loss` is the mean since the one before."""

    images: int
    train_loss: float
    val_loss: float
    # None for a task that has no accuracy.
    val_accuracy: float | None
    time: float
    # The task's other metrics on the validation split.
    metrics: Means | None = None

    @property
    def scores(self) -> Means:
        """Every score that the point has, under names such as `val_loss`."""
        means = {"loss": self.val_loss} | ({} if self.val_accuracy is None else {"accuracy": self.val_accuracy})
        return {"train_loss": self.train_loss} | {
            f"val_{name}": v for name, v in (means | (self.metrics or {})).items()
        }


class Test(NamedTuple):
    """The scores on the test split of the weights that did best on validation, after `images` of training."""

    images: int
    # None unless each example is either right or wrong.
    correct: int | None
    count: int  # type: ignore[assignment]
    # The accuracy of the best constant guess on these examples.
    chance: float = 0.5
    # The loss and the task's metrics.
    metrics: Means | None = None

    @property
    def scores(self) -> Means:
        """Every score that the test has, under names such as `test_accuracy`."""
        accuracy = {} if self.correct is None else {"accuracy": self.correct / self.count}
        return {f"test_{name}": value for name, value in (accuracy | (self.metrics or {})).items()}


class Objective(NamedTuple):
    """The score by which runs are compared, such as `val_accuracy`, and which way is better."""

    name: str
    maximise: bool

    def merit(self, point: Point) -> float:
        """Returns the point's score with a sign that makes higher better."""
        value = point.scores.get(self.name)
        return float("-inf") if value is None else value if self.maximise else -value


ACCURACY, LOSS = Objective("val_accuracy", True), Objective("val_loss", False)


@dataclass(slots=True)
class Result:
    state: State = "pending"
    curve: list[Point] = field(default_factory=list)
    # This run's share of its pack's time.
    seconds: float = 0.0
    test: Test | None = None
    # None until the run is done, and for a task that has no chance level or no test split.
    beats_chance: bool | None = None
    # The number of examples after which the loss was no longer finite.
    diverged_at: int | None = None
    error: str | None = None
    traceback: str | None = None
    # Diagnostics of the final weights.
    summary: dict[str, float] = field(default_factory=dict)
    # Where and how it ran: code version, host, device, effective precision, method.
    environment: dict[str, str] = field(default_factory=dict)
    # None in a store of format 1. Read it through `goal`.
    objective: Objective | None = None
    # Whether validation alone shows that it has learnt. None where a test on fresh examples may decide that.
    learnt: bool | None = None

    @property
    def done(self) -> bool:
        return self.state in DONE

    @property
    def final(self) -> Point | None:
        """The last evaluation of a run that trained to its end. No other run has final scores."""
        return self.curve[-1] if self.state == "finished" else None

    @property
    def goal(self) -> Objective:
        """The objective of the run's task."""
        is_regression = self.curve[0].val_accuracy is None if self.curve else self.done and self.beats_chance is None
        return self.objective or (LOSS if is_regression else ACCURACY)

    @property
    def scores(self) -> Means:
        """The final scores and those of the test, by name."""
        return (self.final.scores if self.final else {}) | (self.test.scores if self.test else {})

    @property
    def test_accuracy(self) -> float | None:
        return self.test.scores.get("test_accuracy") if self.test else None
