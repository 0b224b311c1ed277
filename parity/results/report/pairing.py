"""Hypothesis 2: pre-attention simplifies the task. Each run is compared with its twin, which saw the same patches."""

import statistics
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from parity.results.report.evidence import Coverage, Evidence, beats_chance
from parity.results.report.groups import ON_TASK, Group, Part, combination
from parity.results.report.interval import clustered_interval
from parity.results.report.solving import NO_EVIDENCE, extent
from parity.runs.catalog import DESCENT, IMAGES, MODELS
from parity.runs.run import Settings, without
from parity.store.ledger import Record

HELPS, HURTS = "pre-attention helps", "pre-attention hurts"
UNDECIDED, NOTHING_LEARNS = "inconclusive", "neither side learns within this budget"
_TRAINING = frozenset({"optimizer_code", *(setting.name for setting in DESCENT + IMAGES)})


def learning_score(record: Record) -> float:
    """Validation accuracy averaged over the budget, so learning sooner and learning more both raise it.

    A run that never beats chance scores exactly one half, as does the budget that is left after a divergence.
    """
    if not beats_chance(record):
        return 0.5
    area, seen = 0.0, 0
    for point in record.result.curve:
        area += max(0.0, (point.val_accuracy or 0) - 0.5) * (point.images - seen)
        seen = point.images
    return 0.5 + area / max(seen, record.settings.get("train_images", 1))


def architecture(settings: Settings) -> Hashable:
    """From the settings alone, since a user's model isn't in the catalog."""
    model = MODELS.get(settings["model"])
    return frozenset(without(settings, _TRAINING.union(model.mixes if model else ())).items())


class Pair(NamedTuple):
    plain: Record
    attended: Record

    @property
    def difference(self) -> float:
        return learning_score(self.attended) - learning_score(self.plain)


@dataclass(frozen=True)
class Comparison:
    group: Group
    # Every pair that was asked for, whether or not both of its runs have a result.
    planned: list[Pair]
    # Runs whose twin was never asked for, and follow-ups.
    unpaired: int = 0
    knows_whole: bool = False

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for pair in self.planned if pair.plain.result.done and pair.attended.result.done]

    @cached_property
    def coverage(self) -> Coverage:
        states = Coverage.of([record for pair in self.planned for record in pair])
        return replace(states, budget=Coverage.of([pair.plain for pair in self.pairs]).budget)

    @cached_property
    def architectures(self) -> list[Hashable]:
        return [architecture(pair.plain.settings) for pair in self.pairs]

    @cached_property
    def seeds(self) -> list[Hashable]:
        return [pair.plain.settings["seed"] for pair in self.pairs]

    @cached_property
    def scores(self) -> tuple[float, float] | None:
        """The mean learning score without pre-attention, and with it."""
        if not self.pairs:
            return None
        plain, attended = (statistics.fmean(map(learning_score, side)) for side in zip(*self.pairs, strict=True))
        return plain, attended

    @property
    def difference(self) -> float | None:
        return self.scores and self.scores[1] - self.scores[0]

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        return clustered_interval([pair.difference for pair in self.pairs], [self.architectures, self.seeds], 0.5)

    @cached_property
    def learning(self) -> list[Pair]:
        return [pair for pair in self.pairs if any(map(beats_chance, pair))]

    @property
    def verdict(self) -> str:
        if not self.learning:
            return NOTHING_LEARNS if self.pairs else NO_EVIDENCE
        low, high = self.interval or (0, 0)
        return HELPS if low > 0 else HURTS if high < 0 else UNDECIDED

    @cached_property
    def extent(self) -> str:
        is_version = self.group in (Group.SHORTENED, Group.EXTENDED)
        combinations = len({combination(pair.plain.settings) for pair in self.pairs}) if is_version else None
        return extent(len(self.pairs), len(self.planned), "pair", combinations, self.knows_whole)

    @property
    def account(self) -> str:
        """What the verdict rests on, in sentences."""
        if not self.planned:
            return "No run has a twin that differs from it only in pre-attention."
        if self.difference is None:
            return f"{self.extent}."
        if self.interval is None:
            span = "one architecture on one seed gives no interval"
        else:
            factors = {"architecture": self.architectures, "seed": self.seeds}
            alone = "".join(f", for one {name} only" for name, values in factors.items() if len(set(values)) == 1)
            span = f"95% interval {' to '.join(map(points, self.interval))}{alone}"
        change = f"Learning score: {points(self.difference)} points with pre-attention ({span})."
        return f"{change} {self.extent}. Budget: {self.coverage.budget}."

    def by_configuration(self) -> list["Comparison"]:
        """Pairs that differ only in their seed, where any of them learns."""
        wanted = {_key(pair.plain, "seed") for pair in self.learning}
        alike = defaultdict(list)
        for pair in self.planned if wanted else ():
            if (key := _key(pair.plain, "seed")) in wanted:
                alike[key].append(pair)
        return [Comparison(self.group, pairs) for pairs in alike.values()]


def points(share: float) -> str:
    """A difference of shares in percentage points. A small one keeps two digits, so that its sign shows."""
    text = f"{100 * share:+.2f}" if abs(share) >= 1e-3 or not share else f"{100 * share:+.2g}"
    return text.replace("-", "−")


def _key(record: Record, ignored: str) -> Hashable:
    return frozenset(without(record.settings, [ignored]).items())


def comparisons(evidence: Evidence) -> list[Comparison]:
    """One for each group that has a pair, or a result with pre-attention."""
    found = []
    for group in ON_TASK:
        plain, attended = (evidence.parts.get(Part(group, 3, side), []) for side in (False, True))
        # A follow-up's run was chosen for doing well on one side, which would tilt the comparison.
        fair = [[r for r in side if not r.link or group is Group.GRID] for side in (plain, attended)]
        twins = {_key(record, "pre_attention"): record for record in fair[0]}
        pairs = [Pair(twin, record) for record in fair[1] if (twin := twins.get(_key(record, "pre_attention")))]
        if pairs or any(record.result.done for record in attended):
            unpaired = len(plain) + len(attended) - 2 * len(pairs)
            found.append(Comparison(group, pairs, unpaired, evidence.knows_whole(plain + attended)))
    return found
