"""The runs of a report that bear on the papers, beside those of the paper's grid that it lacks."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from parity.analysis.report.contents import Contents, absent
from parity.core.run import Run
from parity.papers import protocol
from parity.papers.report.groups import Part, is_papers, paper_grid, part_of, runs_of
from parity.store.ledger import Record
from parity.sweep.declaration import Sweep


class Evidence(Contents):
    """A report's contents, with the built-in sweeps known by name. The paper's grid is expanded only on demand."""

    def declaration(self, name: str, launched: list[Record]) -> Sweep | None:
        return protocol.SWEEPS.get(name) if any(map(is_papers, launched)) else None

    def runs_of(self, sweep: Sweep) -> list[Run]:
        return runs_of(sweep)

    @cached_property
    def parts(self) -> dict[Part, list[Record]]:
        """The runs of the papers' tasks. One that the paper's grid has and the report lacks stands in as pending."""
        lacking = (absent(run) for run in paper_grid().values() if run.id not in self.runs)
        parts = defaultdict(list)
        for record in (*filter(is_papers, self.runs.values()), *lacking):
            parts[part_of(record)].append(record)
        return {part: parts[part] for part in sorted(parts, key=lambda part: part.order)}

    @cached_property
    def results(self) -> dict[Part, list[Record]]:
        """The runs that have a result and a chance level, in the parts that have any."""
        scored = {
            part: [record for record in records if record.result.done and record.result.beats_chance is not None]
            for part, records in self.parts.items()
        }
        return {part: records for part, records in scored.items() if records}

    def knows_whole(self, records: Iterable[Record]) -> bool:
        """Returns False if any run is from a script that wasn't given, which may declare more than was launched."""
        return not any(record.run_id in self._undeclared for record in records)

    @cached_property
    def _undeclared(self) -> set[str]:
        planned = [(sweep.is_declared, record.run_id) for sweep in self.sweeps for record in sweep.planned]
        declared = {run_id for is_declared, run_id in planned if is_declared}.union(paper_grid())
        return {run_id for _, run_id in planned} - declared
