"""Which runs a command means: a sweep, and the options `--set`, `--where` and `--sample`."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from parity.core.run import Run, digest
from parity.errors import UserError
from parity.sweep.declaration import Choices, Sweep
from parity.sweep.expansion import Axes, as_axis
from parity.sweep.typed import Typed

# Each pick of a sample is the best of this many candidates.
_CANDIDATES = 48


@dataclass(frozen=True)
class Selection:
    overrides: Axes = field(default_factory=dict)
    where: Axes = field(default_factory=dict)
    sample: int | None = None

    @staticmethod
    def parse(overrides: Choices, where: Choices, sample: int | None) -> "Selection":
        if sample is not None and sample < 1:
            raise UserError(f"--sample takes at least 1 architecture, not {sample}")
        return Selection(_assignments("--set", overrides), _assignments("--where", where), sample)

    def runs(self, sweep: Sweep) -> list[Run]:
        runs = sweep.runs(self.overrides, self.where)
        if self.sample is None:
            return runs
        kept = set(spread(list(dict.fromkeys(run.architecture for run in runs)), self.sample))
        return [run for run in runs if run.architecture in kept]


def _assignments(option: str, words: Choices) -> Axes:
    """Reads name=a,b,c. A setting that is named twice gets the values of both."""
    if isinstance(words, Mapping):
        return {name: as_axis(name, values) for name, values in words.items()}
    axes: dict[str, list[Typed]] = {}
    for word in [words] if isinstance(words, str) else words:
        name, equals, text = (part.strip() for part in word.partition("="))
        if not (name and equals and text.strip(", ")):
            raise UserError(f"{option} takes a setting and its values, as in kernels=8,16, not {word!r}")
        axes.setdefault(name, []).append(Typed(text))
    return axes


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
