"""The durable record of every run: files of JSON lines that are written once and never changed.

Each line is a run's whole record, and a run's lines combine in a way that never loses a result. So the order of
files doesn't matter, another store's files can be copied in at any time, a reader needs no lock, and a damaged line
costs at most one run.
"""

import logging
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from parity.core.result import Result
from parity.core.run import Run
from parity.errors import UserError
from parity.store.lock import has_driver
from parity.store.record import Link, Record, combine, from_line, substance, to_line
from parity.store.store import DAMAGED, MissingFile, Store

__all__ = ["Ledger", "Link", "Record"]

log = logging.getLogger(__name__)
_FOLDER = "ledger"
_FILE = re.compile(r"\w+/\d+-[0-9a-f]{8}\.jsonl")
# Once this many files are smaller than this, they are merged, which drops the lines that were superseded.
_MOST_SMALL_FILES = 32
_SMALL_BYTES = 2**21
# The files are compacted once they are this many times as large as the lines that count. A save and the compaction
# after it write each record at most once before they delete, so the peak stays below three times.
_MOST_BLOAT = 1.8
# Compaction rewrites the files that are this bloated. Being lower, it leaves room for many saves before the next.
_BLOATED = 1.3


class Ledger:
    """Every run's record, as read from a store. Only the holder of the store's lock may write."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.records: dict[str, Record] = {}
        # For each run, the file that holds the line that counts, and that line's length.
        self._home: dict[str, tuple[str, int]] = {}
        # For each file, the bytes of such lines, and its size when it was read.
        self._live: defaultdict[str, int] = defaultdict(int)
        self._sizes: dict[str, int] = {}
        self._damaged: dict[str, int] = {}
        self._unsaved: set[str] = set()
        self._clock, self._is_upgraded = 0, False
        store.identity()
        self.refresh()

    @staticmethod
    def view(store: Store) -> "Ledger":
        """The ledger for a reader. With no driver alive, nothing is running, whatever was last written."""
        ledger = Ledger(store)
        ledger._report_damage("`parity run` trains those runs again")
        running = [record for record in ledger.records.values() if record.result.state == "running"]
        if running and not has_driver(store):
            for record in running:
                record.result.state = "pending"
        return ledger

    def refresh(self) -> list[Record]:
        """Reads the files that are new or have grown, and returns the records that they changed."""
        changed: dict[str, Record] = {}
        # A listing that overlaps a merge can miss files, so this goes on until two in a row agree.
        while (sizes := self._list()) != self._sizes:
            self._damaged = {name: n for name, n in self._damaged.items() if sizes.get(name) == self._sizes.get(name)}
            for name, _ in sorted(sizes.items() - self._sizes.items(), reverse=True):
                self._read(name, changed)
            self._sizes = sizes
        return list(changed.values())

    def find(self, prefix: str) -> Record:
        prefix = prefix.strip().lower()
        found = [run_id for run_id in self.records if run_id.startswith(prefix)]
        if not found:
            raise UserError(f"no run in {self.store} has an id that starts with {prefix!r}: `parity status` shows ids")
        if len(found) > 1:
            raise UserError(f"{len(found):,} run ids start with {prefix!r}, such as {found[0]} and {found[1]}")
        return self.records[found[0]]

    def is_done(self, run: Run) -> bool:
        return run.id in self.records and self.records[run.id].result.done

    # Writing, for the holder of the store's lock

    def recover(self) -> None:
        """Tidies up after a driver that died: sets damaged files aside, and marks its runs as pending."""
        self._report_damage(f"the file is kept in {DAMAGED}/, and those runs are trained again")
        if self._damaged:
            self._merge(set(self._damaged))
        self.suspend()

    def enrol(self, sweep: str, runs: Iterable[Run], link: Link | None = None) -> None:
        for run in runs:
            record = self.records.get(run.id)
            if record is None:
                self._put(Record(run.id, run.name, run.settings, [sweep], Result(), link=link))
            elif record.started is None and record.sweeps[0] != sweep:
                record.sweeps = [sweep, *(name for name in record.sweeps if name != sweep)]
                self._put(record)
            elif sweep not in record.sweeps:
                record.sweeps.append(sweep)
                self._put(record)

    def report(self, run_id: str, result: Result) -> None:
        """Records a run's result so far, unless the ledger has one that holds more."""
        record = self.records[run_id]
        if substance(result) < substance(record.result):
            return
        record.result = result
        self._put(record)
        record.started = record.started or record.updated - round(1e6 * result.seconds)

    def suspend(self) -> None:
        """Marks every running run as pending, and saves."""
        for record in self.records.values():
            if record.result.state == "running":
                self.report(record.run_id, replace(record.result, state="pending"))
        self.save()

    def save(self) -> None:
        """Writes the records that have changed, and compacts the files if they are many or bloated."""
        self._write(set())
        sizes = {name: size for name, size in self._sizes.items() if not name.startswith(DAMAGED)}
        small = {name for name, size in sizes.items() if size < _SMALL_BYTES}
        spent = small if len(small) > _MOST_SMALL_FILES else set()
        # Every reader pays for a large file's stale lines, such as those of a large sweep's enrolment.
        spent |= {name for name in sizes.keys() - small if sizes[name] > _MOST_BLOAT * self._live[name]}
        if sum(sizes.values()) > _MOST_BLOAT * sum(self._live.values()):
            spent |= {name for name, size in sizes.items() if size > _BLOATED * self._live[name]}
        if spent:
            self._merge(spent)

    def _put(self, record: Record) -> None:
        record.updated = self._clock = max(self._clock + 1, time.time_ns() // 1000)
        self.records[record.run_id] = record
        self._unsaved.add(record.run_id)

    def _write(self, spent: set[str]) -> None:
        """Writes one file, with the unsaved records and those whose line is in a file that is about to go."""
        moving = [run_id for run_id, (home, _) in self._home.items() if home in spent] if spent else []
        records = sorted(map(self.records.__getitem__, {*self._unsaved, *moving}), key=lambda record: record.updated)
        if not records:
            return
        if not self._is_upgraded:
            self.store.upgrade()
            self._is_upgraded = True
        name, lines = f"{_FOLDER}/{self._clock}-{uuid.uuid4().hex[:8]}.jsonl", list(map(to_line, records))
        self.store.write(name, content := b"\n".join([*lines, b""]))
        self._sizes[name] = len(content)
        self._unsaved.clear()
        for record, line in zip(records, lines, strict=True):
            self._move_home(record.run_id, name, line)

    def _merge(self, names: set[str]) -> None:
        self._write(names)
        now = self.store.sizes(_FOLDER)
        for name in names:
            # A file that has changed was still being copied in when it was read. It stays for the next reader.
            if now.get(name) == self._sizes[name]:
                (self.store.set_aside if name in self._damaged else self.store.delete)(name)
            del self._sizes[name]
            self._live.pop(name, None)
            self._damaged.pop(name, None)

    def _move_home(self, run_id: str, name: str, line: bytes) -> None:
        if before := self._home.get(run_id):
            self._live[before[0]] -= before[1]
        self._home[run_id] = name, (length := len(line) + 1)
        self._live[name] += length

    def _list(self) -> dict[str, int]:
        # A file that was set aside is still read, because the copy that was writing it may have finished since.
        sizes = self.store.sizes(_FOLDER) | self.store.sizes(DAMAGED)
        return {name: size for name, size in sizes.items() if _FILE.fullmatch(name)}

    def _read(self, name: str, changed: dict[str, Record]) -> None:
        """Takes in a file's records, and notes in `changed` those that it altered."""
        try:
            content = self.store.read(name)
        except MissingFile:
            return
        lines = content.split(b"\n")
        for line in lines[:-1] if content.endswith(b"\n") else lines:
            if (found := from_line(line)) is None:
                if not name.startswith(DAMAGED):
                    self._damaged[name] = self._damaged.get(name, 0) + 1
                continue
            run_id, known = found.run_id, self.records.get(found.run_id)
            if found.updated > self._clock:
                self._clock = found.updated
            if (record := found if known is None else combine(known, found)) is known:
                continue
            changed[run_id] = self.records[run_id] = record
            if record is found and not name.startswith(DAMAGED):
                self._move_home(run_id, name, line)
            else:
                # No one line in the ledger's folder holds all of it, so the next save writes one that does.
                self._unsaved.add(run_id)

    def _report_damage(self, remedy: str) -> None:
        for name, count in self._damaged.items():
            log.warning("%s/%s has %d record(s) cut short or damaged; %s", self.store, name, count, remedy)
