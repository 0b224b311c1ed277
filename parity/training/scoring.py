"""Scores a network on the validation or the test split."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from parity.core.result import Means
from parity.tasks import batches
from parity.tasks.source import Source, per_example
from parity.training.tracing import work_of


@dataclass(frozen=True)
class Score:
    loss: float
    # Of the task's metrics.
    means: Means
    size: int
    # How many examples are right, and the accuracy of the best constant guess. None unless each has one label.
    correct: int | None
    chance: float


class Tally:
    """Adds up one network's losses and metrics, without waiting for the device."""

    def __init__(self, source: Source) -> None:
        self.source, self.count = source, 0
        self.functions: dict[str, Any] = {"loss": source.data.loss, **source.data.metrics}
        self._totals: Any = 0
        # These are kept only if each example has one label.
        self._labels: list[Tensor] = []
        self._right: list[Tensor] = []

    def add(self, outputs: Any, targets: Tensor) -> None:
        with self.source.active():
            values = {
                name: per_example(f"the metric {name}" if name != "loss" else "the loss", function, outputs, targets)
                for name, function in self.functions.items()
            }
        self._totals = self._totals + torch.stack([each.sum(dtype=torch.float64) for each in values.values()])
        self.count += len(targets)
        if "accuracy" in values and targets.numel() == len(targets) and not targets.is_floating_point():
            self._labels.append(targets.flatten())
            self._right.append(values["accuracy"])

    def score(self) -> Score:
        sums = dict(zip(self.functions, self._totals.tolist(), strict=True))
        loss, correct, chance = sums.pop("loss") / self.count, None, self.source.data.chance
        if self._right and ((right := torch.cat(self._right)) == right.bool()).all():
            correct = round(sums["accuracy"])
            chance = chance or int(torch.cat(self._labels).unique(return_counts=True)[1].max()) / self.count
        means = {name: total / self.count if math.isfinite(total) else None for name, total in sums.items()}
        return Score(loss, means, self.count, correct, chance or 0.5)


def batch_sizes(source: Source) -> tuple[int, int]:
    """Returns how many examples a network is given at a time in an evaluation, and how many are made at a time."""
    run = source.run
    size = run.settings.get("batch_size", 512)
    # A user's module may count on the size that it trains with. Small ones of ours take what stays in the cache.
    if not run.model_spec.is_users:
        size = max(size, min(4096, int(2**19 // work_of(run).activations)))
    return size, size * max(1, most_examples(source, 8192) // size)


def most_examples(source: Source, usual: int) -> int:
    """Returns `usual`, or fewer examples if that many inputs would take hundreds of megabytes."""
    return min(usual, 2**26 // math.prod(source.input_shape or (2**16,)))


def score_alone(
    predict: Callable[[Any, Tensor], tuple[Any, Tensor]], source: Source, split: str, count: int | None = None
) -> Score:
    """Scores one network. `predict(inputs, targets)` returns its outputs, and the targets in a type to match."""
    (size, stride), tally = batch_sizes(source), Tally(source)
    for blocks in source.blocks(split, count or source.sizes[split], stride):
        answers = [predict(*piece) for block in blocks for piece in batches.pieces(block, size)]
        if all(isinstance(outputs, Tensor) for outputs, _ in answers) and len({o.shape[1:] for o, _ in answers}) == 1:
            answers = [batches.joined(answers)]
        for answer in answers:
            tally.add(*answer)
    return tally.score()
