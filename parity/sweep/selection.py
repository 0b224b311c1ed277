"""Which runs a command means: a sweep, and the options `--set`, `--where` and `--sample`."""

import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from parity.errors import UserError
from parity.runs.run import Run, digest
from parity.runs.settings import bare
from parity.sweep.declaration import MAX_RUNS, Axes, Sweep

# Each pick of a sample is the best of this many candidates.
_CANDIDATES = 48


@dataclass(frozen=True)
class Selection:
    overrides: Axes = field(default_factory=dict)
    where: Axes = field(default_factory=dict)
    sample: int | None = None

    @staticmethod
    def parse(overrides: Sequence[str], where: Sequence[str], sample: int | None) -> "Selection":
        if sample is not None and sample < 1:
            raise UserError(f"--sample takes at least 1 architecture, not {sample}")
        return Selection(_assignments("--set", overrides), _assignments("--where", where), sample)

    def runs(self, sweep: Sweep) -> list[Run]:
        runs = sweep.runs(self.overrides, self.where)
        if self.sample is None:
            return runs
        kept = set(spread(list(dict.fromkeys(run.architecture for run in runs)), self.sample))
        return [run for run in runs if run.architecture in kept]


def _assignments(option: str, words: Sequence[str]) -> Axes:
    """Reads name=a,b,c. A setting that is named twice gets the values of both."""
    axes: dict[str, list[Any]] = {}
    for word in words:
        name, equals, text = (part.strip() for part in word.partition("="))
        values = [value.strip().strip("'\"") for value in text.strip("[]() ").split(",") if value.strip()]
        if not (name and equals and values):
            raise UserError(f"{option} takes a setting and its values, as in kernels=8,16, not {word!r}")
        if bare(name) in ("trainimages", "evalimages", "trainset") and re.fullmatch(r"\d{1,3}(,\d{3})+", text):
            one = text.replace(",", "")
            raise UserError(f"{name}={text} could be one number or several: write {one}, or repeat {option} for each")
        name = next((other for other in axes if bare(other) == bare(name)), name)
        for value in values:
            axes.setdefault(name, []).extend(_span(name, value))
    return axes


def _span(name: str, value: str) -> Sequence[Any]:
    """0..4 stands for 0,1,2,3,4."""
    ends = re.fullmatch(r"(\d{1,18})\s*\.\.\s*(\d{1,18})", value)
    if not ends:
        return [value]
    span = range(int(ends[1]), int(ends[2]) + 1)
    if not span:
        raise UserError(f"{name}={value} is empty: write the lower end first")
    if len(span) > MAX_RUNS:
        raise UserError(f"{name}={value} has {len(span):,} values, and a sweep holds at most {MAX_RUNS:,} runs")
    return span


def spread(points: list[tuple[Any, ...]], count: int) -> list[tuple[Any, ...]]:
    """`count` points in which each value of each coordinate is about as common as among all of them.

    A larger sample starts with the smaller one, so raising `--sample` trains only the new architectures.
    """
    if count >= len(points):
        return points
    common = Counter(value for point in points for value in enumerate(point))
    used: Counter[tuple[int, Any]] = Counter()
    waiting = deque(sorted(points, key=digest))
    candidates: list[tuple[Any, ...]] = []
    picked = []
    for _ in range(count):
        while waiting and len(candidates) < _CANDIDATES:
            candidates.append(waiting.popleft())
        best = min(candidates, key=lambda point: sum((used[v] + 0.5) / common[v] for v in enumerate(point)))
        candidates.remove(best)
        used.update(enumerate(best))
        picked.append(best)
    return picked
