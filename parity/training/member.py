"""One run while it trains."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from parity.core import chance
from parity.core.result import Point, Result
from parity.core.run import Run
from parity.tasks.source import Source
from parity.training.scoring import Score
from parity.training.stepper import Network, Weights


@dataclass(eq=False)
class Member:
    run: Run
    source: Source
    result: Result = field(default_factory=lambda: Result("running"))
    # Of the steps since the last evaluation.
    loss_sum: float = 0.0
    # The evaluation that did best among those that are worth a test, and its weights.
    best: tuple[Point, Weights] | None = None
    # The weights at the end, if it got there.
    last: Weights | None = None
    # Set once it has left its pack.
    network: Network | None = None

    def __post_init__(self) -> None:
        self.result.objective = self.source.objective

    @property
    def diverged(self) -> bool:
        return self.result.diverged_at is not None

    def note(self, images: int, train_loss: float, validation: Score, weights: Callable[[], Weights]) -> None:
        """Adds an evaluation to the curve."""
        others = {name: mean for name, mean in validation.means.items() if name != "accuracy"}
        accuracy, source = validation.means.get("accuracy"), self.source
        point = Point(images, train_loss, validation.loss, accuracy, time.time(), others or None)
        self.result.curve.append(point)

        def is_above_chance(level: float) -> bool:
            return chance.passes_screen(accuracy or 0, validation.size, validation.chance, level)

        has_chance, is_tested = validation.correct is not None, "test" in source.sizes
        if has_chance and not (is_tested and source.has_fresh_test):
            self.result.learnt = self.result.learnt or is_above_chance(chance.VALIDATION_LEVEL)
        if not is_tested or (
            has_chance and not (self.run.built_in("always_test") or is_above_chance(chance.SCREEN_LEVEL))
        ):
            return
        # Kept now, since a network that has learnt can collapse before its last step.
        if self.best is None or source.objective.merit(point) >= source.objective.merit(self.best[0]):
            self.best = point, weights()
