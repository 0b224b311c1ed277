"""The runs that a report speaks of, and those that it lacks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from parity import protocol
from parity.analysis.report.groups import Part, paper_grid, part_of, runs_of
from parity.core.result import Result
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Sweep
from parity.sweep.versions import versions


@dataclass(frozen=True)
class SweepRuns:
    name: str
    # What its declaration asks for. For a script that is known only by name: what was launched, follow-ups aside.
    planned: list[Record]
    is_declared: bool
    # Follow-ups, and runs that --set changed.
    others: list[Record]


class Evidence:
    """With no sweeps, the whole store. A run that a sweep or the paper's grid lacks stands in as pending."""

    def __init__(self, ledger: Ledger, sweeps: Sequence[Sweep | str]) -> None:
        self.ledger = ledger
        launched: dict[str, list[Record]] = defaultdict(list)
        for record in ledger.records.values():
            for name in record.sweeps:
                launched[name].append(record)
        wanted = sweeps or [protocol.SWEEPS.get(name, name) for name in sorted(launched)]
        by_name = {sweep if isinstance(sweep, str) else sweep.name: sweep for sweep in wanted}
        self.sweeps = [self._sweep_runs(sweep, launched[name]) for name, sweep in by_name.items()]

        scope = {record.run_id: record for sweep in self.sweeps for record in (*sweep.planned, *sweep.others)}
        self.records = [record for record in ledger.records.values() if record.run_id in scope]
        self.left_out = [r for r in ledger.records.values() if r.run_id not in scope and r.result.done]
        lacking = (_absent(run.id, run.settings) for run in paper_grid().values() if run.id not in scope)
        self.parts = _by_part([*scope.values(), *lacking])
        planned = [(sweep.is_declared, record.run_id) for sweep in self.sweeps for record in sweep.planned]
        declared = {run_id for is_declared, run_id in planned if is_declared}.union(paper_grid())
        self._undeclared = {run_id for _, run_id in planned} - declared

    def _sweep_runs(self, sweep: Sweep | str, launched: list[Record]) -> SweepRuns:
        if isinstance(sweep, str):
            return SweepRuns(sweep, [r for r in launched if not r.link], False, [r for r in launched if r.link])
        known = self.ledger.records
        planned = {run.id: known.get(run.id) or _absent(run.id, run.settings) for run in runs_of(sweep)}
        # Another sweep that shares a run may be the one that followed it up.
        follow_ups = (r for r in known.values() if r.link and r.link.parent_id in planned)
        present = versions(planned.values())

        # What an earlier version of the script's model or optimizer did says nothing of the present one.
        def is_earlier(record: Record) -> bool:
            return any(part in present and not present[part] & codes for part, codes in versions([record]).items())

        others = {r.run_id: r for r in (*launched, *follow_ups) if r.run_id not in planned and not is_earlier(r)}
        return SweepRuns(sweep.name, list(planned.values()), True, list(others.values()))

    def knows_whole(self, records: Iterable[Record]) -> bool:
        """False if any of these runs is from a script that wasn't given, which may declare more than was launched."""
        return not any(record.run_id in self._undeclared for record in records)

    @cached_property
    def results(self) -> dict[Part, list[Record]]:
        """The runs that have a result and a chance level, in the parts that have any."""
        scored = {
            part: [record for record in records if record.result.done and record.result.beats_chance is not None]
            for part, records in self.parts.items()
        }
        return {part: records for part, records in scored.items() if records}


def _absent(run_id: str, settings: dict[str, object]) -> Record:
    return Record(run_id, "", settings, [], Result())


def _by_part(records: Iterable[Record]) -> dict[Part, list[Record]]:
    parts = defaultdict(list)
    for record in records:
        parts[part_of(record)].append(record)
    return {part: parts[part] for part in sorted(parts, key=lambda part: part.order)}
