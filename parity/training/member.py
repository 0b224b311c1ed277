"""One run while it trains, and how it is scored."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from parity.core import chance
from parity.core.result import Point, Result
from parity.core.run import Run
from parity.tasks import Batch, Data
from parity.training.stepper import Network, Predict, Weights
from parity.training.tracing import work_of


@dataclass(eq=False)
class Member:
    run: Run
    result: Result = field(default_factory=lambda: Result("running"))
    # Of the steps since the last evaluation.
    loss_sum: float = 0.0
    # The evaluation that did best among those that passed the screen, and its weights.
    best: tuple[Point, Weights] | None = None
    # The weights at the end, if it got there.
    last: Weights | None = None
    # Set once it has left its pack.
    network: Network | None = None

    @property
    def diverged(self) -> bool:
        return self.result.diverged_at is not None

    def note(self, images: int, train_loss: float, validation: "Score", weights: Callable[[], Weights]) -> None:
        """Adds an evaluation to the curve."""
        accuracy = validation.correct / validation.size if self.run.task_spec.classifies else None
        point = Point(images, train_loss, validation.loss, accuracy, time.time())
        self.result.curve.append(point)
        # Kept now, since a network that has learnt can collapse before its last step.
        if accuracy is None or not (self.run.always_test or chance.passes_screen(accuracy, validation.size)):
            return
        if self.best is None or accuracy >= (self.best[0].val_accuracy or 0):
            self.best = point, weights()


@dataclass(frozen=True)
class Score:
    loss: float
    correct: int
    size: int


def score(predict: Predict, data: Data, run: Run, count: int, draw: Callable[[int, int], Batch]) -> list[Score]:
    """Each member's score on the first `count` patterns that `draw` gives, with the members' dimension."""
    # Small networks take more patterns at a time than in training, for as long as they stay in the cache.
    size = max(run.settings.get("batch_size", 512), min(4096, int(2**19 // work_of(run).activations)))
    if "model_code" in run.settings:
        # A user's module may count on the size that it trains with.
        size = run.batch_size
    stride = size * max(1, 8192 // size)
    totals: Any = 0
    for start in range(0, count, stride):
        inputs, targets = draw(start, min(stride, count - start))
        outputs = torch.cat([predict(part) for part in inputs.split(size, 1)], 1)
        losses = data.loss(outputs, targets).sum(1, dtype=torch.float64)
        right = (outputs.argmax(-1) == targets).sum(1) if run.task_spec.classifies else torch.zeros_like(losses)
        totals = totals + torch.stack([losses, right], 1)
    return [Score(loss / count, int(correct), count) for loss, correct in totals.tolist()]


def score_alone(predict: Predict, data: Data, run: Run, count: int, draw: Callable[[int, int], Batch]) -> Score:
    """The score of a single network, on one of `data`'s streams."""

    def for_one(start: int, count: int) -> Batch:
        inputs, targets = draw(start, count)
        return inputs[None], targets[None]

    return score(predict, data, run, count, for_one)[0]
