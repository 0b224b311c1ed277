"""Hypothesis 2: pre-attention simplifies the task. Each run is compared with its twin, which saw the same patches."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from parity.analysis.criteria import beats_chance
from parity.analysis.phrases import points, sentences
from parity.analysis.report.contents import key_without
from parity.papers.report.coverage import Coverage, extent
from parity.papers.report.evidence import Evidence
from parity.papers.report.groups import ON_TASK, Group, Part, architecture
from parity.papers.report.interval import clustered_interval
from parity.papers.report.solving import NO_EVIDENCE
from parity.store.ledger import Record

HELPS, HURTS = "pre-attention helps", "pre-attention hurts"
UNDECIDED, NOTHING_LEARNS = "inconclusive", "neither side learns within this budget"


def learning_score(record: Record) -> float:
    """Returns validation accuracy averaged over the budget, which learning sooner and learning more both raise.

    A run that never beats chance scores exactly one half, as does the budget that is left after a divergence.
    """
    if not beats_chance(record):
        return 0.5
    area, seen = 0.0, 0
    for point in record.result.curve:
        area += max(0.0, (point.val_accuracy or 0) - 0.5) * (point.images - seen)
        seen = point.images
    return 0.5 + area / max(seen, record.settings.get("train_images", 1))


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
    unpaired: Sequence[Record] = ()
    knows_whole: bool = False

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for pair in self.planned if pair.plain.result.done and pair.attended.result.done]

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of([record for pair in self.planned for record in pair], [pair.plain for pair in self.pairs])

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

    @cached_property
    def learners_left_out(self) -> int:
        """The number of runs that beat chance and have no twin with a result."""
        learners = sum(beats_chance(record) for runs in (*self.planned, self.unpaired) for record in runs)
        return learners - sum(beats_chance(record) for pair in self.learning for record in pair)

    @property
    def verdict(self) -> str:
        if not self.pairs:
            return NO_EVIDENCE
        if not (self.learning or self.learners_left_out):
            return NOTHING_LEARNS
        low, high = self.interval or (0, 0)
        return HELPS if low > 0 else HURTS if high < 0 else UNDECIDED

    @cached_property
    def extent(self) -> str:
        done, twinless = [pair.plain for pair in self.pairs], sum(not record.link for record in self.unpaired)
        return extent(done, len(self.planned), "pair", self.group, self.knows_whole, twinless)

    @property
    def account(self) -> str:
        """What the verdict rests on, in sentences."""
        models = {pair.plain.settings["model"] for pair in self.pairs} if self.group is Group.ORTHOGONAL else set()
        return sentences(
            self._effect(),
            f"Every pair has model={min(models)}." if len(models) == 1 else "",
            f"Beat chance outside these pairs: {self.learners_left_out:,}." if self.learners_left_out else "",
            f"{self.extent}." if self.planned else "No run has a twin that differs from it only in pre-attention.",
            self.coverage.account,
        )

    def _effect(self) -> str:
        if self.difference is None:
            return ""
        if self.interval is None:
            span = "one architecture on one seed gives no interval"
        else:
            factors = {"architecture": self.architectures, "seed": self.seeds}
            alone = "".join(f", for one {name} only" for name, values in factors.items() if len(set(values)) == 1)
            span = f"95% interval {' to '.join(map(points, self.interval))}{alone}"
        return f"Learning score: {points(self.difference)} points with pre-attention ({span})."

    def by_configuration(self) -> list["Comparison"]:
        """Returns a comparison for each set of pairs that differ only in their seed, if any of them learns."""
        wanted = {key_without(pair.plain.settings, "seed") for pair in self.learning}
        alike = defaultdict(list)
        for pair in self.planned if wanted else ():
            if (key := key_without(pair.plain.settings, "seed")) in wanted:
                alike[key].append(pair)
        return [Comparison(self.group, pairs) for pairs in alike.values()]


def comparisons(evidence: Evidence) -> list[Comparison]:
    """Returns a comparison for each group that has a pair, or a result with pre-attention."""
    found = []
    for group in ON_TASK:
        plain, attended = (evidence.parts.get(Part(group, 3, side), []) for side in (False, True))
        # A follow-up's run was chosen for doing well on one side, which would tilt the comparison.
        fair = [[r for r in side if not r.link or group is Group.GRID] for side in (plain, attended)]
        twins = {key_without(record.settings, "pre_attention"): record for record in fair[0]}
        pairs = [Pair(twin, r) for r in fair[1] if (twin := twins.get(key_without(r.settings, "pre_attention")))]
        if pairs or any(record.result.done for record in attended):
            paired = {record.run_id for pair in pairs for record in pair}
            unpaired = [record for record in plain + attended if record.run_id not in paired]
            found.append(Comparison(group, pairs, unpaired, evidence.knows_whole(plain + attended)))
    return found
