"""Hypothesis 1: gradient descent on feedforward networks can't find a solution. One run can refute it."""

from dataclasses import dataclass

from parity.analysis.criteria import SOLVED, beats_chance, solves
from parity.analysis.phrases import percent, sentences
from parity.papers.report.coverage import Coverage, extent
from parity.papers.report.evidence import Evidence
from parity.papers.report.groups import JUDGED, Group, Part
from parity.store.ledger import Record

REFUTED, NOT_REFUTED, NO_EVIDENCE = "refuted by these runs", "not refuted within this budget", "no evidence"
NOT_JUDGED = "not judged"
_UNCHECKED = (
    "A run that solves the task refutes the hypothesis only if its network is feedforward, starts with no knowledge "
    "of parity and learns by gradient descent, which the report can't check."
)


@dataclass(frozen=True)
class Tally:
    part: Part
    coverage: Coverage
    extent: str
    # The runs that beat chance, best test first.
    learners: list[Record]
    solvers: int

    @staticmethod
    def of(part: Part, records: list[Record], knows_whole: bool) -> "Tally":
        learners = sorted(filter(beats_chance, records), key=lambda r: (-(r.result.test_accuracy or 0), r.run_id))
        reach = extent([r for r in records if r.result.done], len(records), "run", part.group, knows_whole)
        return Tally(part, Coverage.of(records), reach, learners, sum(map(solves, learners)))

    @property
    def best(self) -> float | None:
        return self.learners[0].result.test_accuracy if self.learners else None

    @property
    def verdict(self) -> str | None:
        """The verdict, or None for runs that don't bear on the hypothesis, such as those with pre-attention."""
        if self.part == Part(Group.USERS):
            return NOT_JUDGED
        if self.part.group not in JUDGED or self.part.pre_attention:
            return None
        return REFUTED if self.solvers else NOT_REFUTED if self.coverage.done else NO_EVIDENCE

    @property
    def account(self) -> str:
        """What the verdict rests on, in sentences."""
        best = "" if self.best is None else f", the best at {percent(self.best)}"
        scores = f"Beat chance: {len(self.learners):,}{best}. Solve the task: {self.solvers:,}."
        unproven = sum((record.result.test_accuracy or 0) >= SOLVED for record in self.learners) - self.solvers
        return sentences(
            scores if self.coverage.done else "",
            f"Reach {SOLVED:.0%} on too few test images to count: {unproven:,}." if unproven else "",
            f"{self.extent}.",
            self.coverage.account,
            _UNCHECKED if self.verdict == NOT_JUDGED else "",
        )


def tallies(evidence: Evidence) -> list[Tally]:
    return [Tally.of(part, records, evidence.knows_whole(records)) for part, records in evidence.parts.items()]
