"""Finds the runs that a report covers, those that its sweeps still lack, and those that it leaves out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from parity.core.code import NAMED_BY
from parity.core.result import Result
from parity.core.run import Run
from parity.core.specs import Settings
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Sweep
from parity.sweep.versions import codes, versions, with_parent

Key = frozenset[tuple[str, object]]


@dataclass(frozen=True)
class SweepRuns:
    name: str
    # What its declaration asks for. For a script that is known only by name: what was launched, follow-ups aside.
    planned: list[Record]
    is_declared: bool
    # Follow-ups, and runs that --set changed.
    others: list[Record]


class Contents:
    """The runs of some sweeps, or with no sweeps, of the whole store."""

    def __init__(self, ledger: Ledger, sweeps: Sequence[Sweep | str]) -> None:
        self.ledger = ledger
        launched: dict[str, list[Record]] = defaultdict(list)
        for record in ledger.records.values():
            for name in record.sweeps:
                launched[name].append(record)
        wanted = sweeps or [self.declaration(name, launched[name]) or name for name in sorted(launched)]
        by_name = {sweep if isinstance(sweep, str) else sweep.name: sweep for sweep in wanted}
        self.sweeps = [self._sweep_runs(sweep, launched[name]) for name, sweep in by_name.items()]
        # By id. A run that is declared and was never launched stands in as pending.
        self.runs = {record.run_id: record for sweep in self.sweeps for record in (*sweep.planned, *sweep.others)}
        # Those of them that the ledger holds.
        self.records = [record for record in ledger.records.values() if record.run_id in self.runs]
        self.left_out = [r for r in ledger.records.values() if r.run_id not in self.runs and r.result.done]

    def declaration(self, name: str, launched: list[Record]) -> Sweep | None:
        """Returns the sweep that launched these runs under this name, if it is known without a script."""
        return None

    def runs_of(self, sweep: Sweep) -> list[Run]:
        return sweep.runs()

    def _sweep_runs(self, sweep: Sweep | str, launched: list[Record]) -> SweepRuns:
        if isinstance(sweep, str):
            return SweepRuns(sweep, [r for r in launched if not r.link], False, [r for r in launched if r.link])
        known = self.ledger.records
        planned = {run.id: known.get(run.id) or absent(run) for run in self.runs_of(sweep)}
        # Another sweep that shares a run may be the one that followed it up.
        follow_ups = (r for r in known.values() if r.link and r.link.parent_id in planned)
        present = {part: set(map(source_hash, found)) for part, found in versions(planned.values()).items()}
        declared = {key_without(r.settings, *NAMED_BY) for r in planned.values()} if present else set()

        # What an earlier version of the script's code or data did says nothing of the present one.
        def is_earlier(record: Record) -> bool:
            if not present or record.run_id in planned:
                return False
            sources = [(present.get((NAMED_BY[n], record.settings[NAMED_BY[n]])), code) for n, code in codes(record)]
            is_edited = any(now and source_hash(code) not in now for now, code in sources)
            return is_edited or key_without(record.settings, *NAMED_BY) in declared

        extra = (r for r in (*launched, *follow_ups) if r.run_id not in planned)
        others = {r.run_id: r for r in extra if not any(map(is_earlier, with_parent(r, known)))}
        return SweepRuns(sweep.name, list(planned.values()), True, list(others.values()))


def absent(run: Run) -> Record:
    """Returns a pending record for a run that the ledger lacks."""
    return Record(run.id, "", run.settings, [], Result())


def source_hash(code: str) -> str:
    """Returns the hash of a user's code without that of the data that it reads, which may depend on the settings."""
    return code.partition("+")[0]


def key_without(settings: Settings, *ignored: str) -> Key:
    """Returns a key that is equal for runs that differ only in the ignored settings."""
    kept = settings.copy()
    for name in ignored:
        kept.pop(name, None)
    return frozenset(kept.items())
