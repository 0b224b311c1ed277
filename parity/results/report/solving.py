"""Hypothesis 1: gradient descent on feedforward networks can't find a solution. One run can refute it."""

from dataclasses import dataclass

from parity.results.report.evidence import Coverage, Evidence, beats_chance, percent, plural, solves
from parity.results.report.groups import JUDGED, Group, Part, combination, grid_size
from parity.store.ledger import Record

REFUTED, NOT_REFUTED, NO_EVIDENCE = "refuted by these runs", "not refuted within this budget", "no evidence"


@dataclass(frozen=True)
class Tally:
    part: Part
    coverage: Coverage
    # The runs that beat chance, best test first.
    learners: list[Record]
    solvers: int
    # For a version of the grid: how many of the grid's combinations have a result in it.
    combinations: int | None
    knows_whole: bool

    @staticmethod
    def of(part: Part, records: list[Record], knows_whole: bool) -> "Tally":
        learners = sorted(filter(beats_chance, records), key=lambda r: (-(r.result.test_accuracy or 0), r.run_id))
        is_version = part.group in (Group.SHORTENED, Group.EXTENDED)
        combinations = len({combination(r.settings) for r in records if r.result.done}) if is_version else None
        return Tally(part, Coverage.of(records), learners, sum(map(solves, learners)), combinations, knows_whole)

    @property
    def best(self) -> float | None:
        return self.learners[0].result.test_accuracy if self.learners else None

    @property
    def verdict(self) -> str | None:
        """None for runs that don't bear on the hypothesis. Pre-attention changes the task."""
        if self.part.group not in JUDGED or self.part.pre_attention:
            return None
        return REFUTED if self.solvers else NOT_REFUTED if self.coverage.done else NO_EVIDENCE

    @property
    def extent(self) -> str:
        return extent(self.coverage.done, self.coverage.total, "run", self.combinations, self.knows_whole)

    @property
    def account(self) -> str:
        """What the verdict rests on, in sentences."""
        if not self.coverage.done:
            return f"{self.extent}."
        best = "" if self.best is None else f", the best at {percent(self.best)}"
        scores = f"Beat chance: {len(self.learners):,}{best}. Solve the task: {self.solvers:,}."
        return f"{scores} {self.extent}. Budget: {self.coverage.budget}."


def extent(done: int, total: int, noun: str, combinations: int | None, knows_whole: bool) -> str:
    share = f"a result for {done:,} of {plural(total, noun)}"
    if combinations is not None and combinations < grid_size():
        return f"Partial: {share}, in {combinations:,} of the grid's {grid_size():,} combinations"
    if done and done == total:
        return f"{'Complete' if knows_whole else 'All that was launched'}: {share}"
    return f"{'Partial' if done else 'Empty'}: {share}"


def tallies(evidence: Evidence) -> list[Tally]:
    return [Tally.of(part, records, evidence.knows_whole(records)) for part, records in evidence.parts.items()]
