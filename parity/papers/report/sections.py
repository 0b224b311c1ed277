"""Adds the verdicts on the two hypotheses to the report, with the tables and figures that they rest on."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from parity.analysis.criteria import FEWEST_TEST_IMAGES, SOLVED, beats_chance, solves
from parity.analysis.report.sections import Sections
from parity.analysis.report.table import Table
from parity.analysis.summary import Finding
from parity.core import chance
from parity.core.registry import task_name
from parity.papers.report import coverage, figures, pairing, series, solving, tables
from parity.papers.report.evidence import Evidence
from parity.papers.report.groups import ON_TASK, Group, is_papers, part_of
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Sweep

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    hypothesis: int
    group: Group
    verdict: str
    account: str

    def __str__(self) -> str:
        return f"Hypothesis {self.hypothesis}. {self.group}: {self.verdict}. {self.account}"


class PaperSections(Sections):
    template = "parity.papers.report:papers.html.jinja"

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self.evidence = evidence
        self.tallies, self.comparisons = solving.tallies(evidence), pairing.comparisons(evidence)

    def verdicts(self) -> list[Verdict]:
        first = [Verdict(1, tally.part.group, tally.verdict, tally.account) for tally in self.tallies if tally.verdict]
        return first + [Verdict(2, each.group, each.verdict, each.account) for each in self.comparisons]

    def tables(self) -> list[Table]:
        return [
            *(make(self.tallies) for make in (tables.hypothesis_1, tables.other_runs, tables.learners)),
            *(make(self.comparisons) for make in (tables.hypothesis_2, tables.pair_counts, tables.configurations)),
        ]

    def context(self) -> dict[str, Any]:
        results = self.evidence.results
        levels = {"level": chance.TEST_LEVEL, "band": series.BAND_LEVEL}
        return {
            "rules": {"solved": SOLVED, "test_images": FEWEST_TEST_IMAGES, **levels},
            "examples": figures.example_images(),
            "paired_scores": figures.paired_scores(self.comparisons),
            "heat_maps": figures.heat_maps(results),
            "by_size": figures.accuracy_by_size(results),
            "curves": [src for part, records in results.items() if (src := figures.learning_curves(part, records))],
        }

    def left_out(self) -> str | None:
        """Also counts the papers' runs that have learnt, so that a choice of sweeps can't hide a counterexample."""
        sentence, runs = super().left_out(), list(filter(is_papers, self.contents.left_out))
        if not (sentence and runs):
            return sentence
        learners, solvers = sum(map(beats_chance, runs)), sum(map(solves, runs))
        sentence = f"{sentence.removesuffix('.')} (beat chance: {learners:,}; solve their task: {solvers:,})."
        # The verdicts are also read without the page.
        if learners:
            log.warning("%s", sentence)
        return sentence

    def group_of(self, record: Record) -> str:
        return part_of(record).label if is_papers(record) else super().group_of(record)

    def groups(self) -> dict[str, list[Record]]:
        groups: dict[str, list[Record]] = {}
        for part, records in self.evidence.parts.items():
            groups.setdefault(part.label, []).extend(record for record in records if record.result.done)
        return groups | self._grouped(record for record in self.contents.records if not is_papers(record))

    def has_own_curves(self, record: Record) -> bool:
        return is_papers(record) and task_name(record.settings) == "parity"

    def unit(self, records: Sequence[Record]) -> str:
        return coverage.unit(records) if all(map(is_papers, records)) else super().unit(records)

    def study_order(self, finding: Finding) -> tuple[Any, ...]:
        """Puts the paper's task before any control, where scores come cheap. Its tests are on fresh images."""
        parent = self.contents.ledger.records.get(finding.parent_id)
        if parent is None or not is_papers(parent):
            return 2, *super().study_order(finding)
        return part_of(parent).group not in ON_TASK, -(finding.test_accuracy or 0)


def paper_sections(ledger: Ledger, sweeps: Sequence[Sweep | str]) -> Sections:
    """Returns the papers' sections for a report that has runs of their tasks, and otherwise none."""
    evidence = Evidence(ledger, sweeps)
    return PaperSections(evidence) if any(map(is_papers, evidence.runs.values())) else Sections(evidence)
