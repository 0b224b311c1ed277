"""The durable record of every run: files of JSON lines that are written once and never changed.

Each line is a run's whole record, and the line with the latest `updated` wins. So the order of files
doesn't matter, a reader needs no lock, and a damaged line costs at most one run.
"""

import logging
import re
import time
import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec

from parity.errors import UserError
from parity.runs.result import Result
from parity.runs.run import Run
from parity.store.lock import has_driver
from parity.store.store import MissingFile, Store

log = logging.getLogger(__name__)
_FOLDER = "ledger"
_FILE = re.compile(r"ledger/\d+-[0-9a-f]{8}\.jsonl")
DAMAGED = "damaged"
# Once this many files are smaller than this, they are merged, which drops the lines that were superseded.
_MOST_SMALL_FILES = 32
_SMALL_BYTES = 2**21


class Link(msgspec.Struct, frozen=True, omit_defaults=True):
    """Ties a follow-up's run to its study. It is a numbered trial, or it repeats a winner on a new seed."""

    study: str
    parent_id: str
    trial: int | None = None
    repeats: str | None = None


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    run_id: str
    name: str
    settings: dict[str, Any]
    # Every sweep that asked for this run. The first is the one that trained it.
    sweeps: list[str]
    result: Result
    # Microseconds since 1970, and strictly increasing within a store.
    updated: int = 0
    # When it first began to train, in the same unit.
    started: int | None = None
    link: Link | None = None


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.records: dict[str, Record] = {}
        self._home: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._damaged: dict[str, int] = {}
        self._unsaved: dict[str, Record] = {}
        self._clock = 0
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
        """Reads the files that are new, and returns the records that they changed."""
        changed: dict[str, Record] = {}
        # A listing that overlaps a merge can miss files, so this goes on until two in a row agree.
        while (sizes := self._list()) != self._sizes:
            for name in sorted(sizes.keys() - self._sizes.keys(), reverse=True):
                for record in self._read(name):
                    known = self.records.get(record.run_id)
                    if known is None or known.updated < record.updated:
                        changed[record.run_id] = self.records[record.run_id] = record
                        self._home[record.run_id] = name
                        self._clock = max(self._clock, record.updated)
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
        for name in self._damaged:
            self.store.write(name.replace(_FOLDER, DAMAGED, 1), self.store.read(name))
        if self._damaged:
            self._merge(set(self._damaged))
            self._damaged.clear()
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
        record = self.records[run_id]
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
        if self._unsaved:
            self._write(list(self._unsaved.values()))
            self._unsaved.clear()
            small = {name for name, size in self._sizes.items() if size < _SMALL_BYTES}
            if len(small) > _MOST_SMALL_FILES:
                self._merge(small)

    def _put(self, record: Record) -> None:
        record.updated = self._clock = max(self._clock + 1, time.time_ns() // 1000)
        self._unsaved[record.run_id] = self.records[record.run_id] = record

    def _write(self, records: list[Record]) -> None:
        name = f"{_FOLDER}/{self._clock}-{uuid.uuid4().hex[:8]}.jsonl"
        content = msgspec.json.Encoder().encode_lines(sorted(records, key=lambda record: record.updated))
        self.store.write(name, content)
        self._sizes[name] = len(content)
        self._home.update(dict.fromkeys((record.run_id for record in records), name))

    def _merge(self, names: set[str]) -> None:
        if records := [self.records[run_id] for run_id, home in self._home.items() if home in names]:
            self._write(records)
        for name in names:
            self.store.delete(name)
            del self._sizes[name]

    def _list(self) -> dict[str, int]:
        return {name: size for name, size in self.store.sizes(_FOLDER).items() if _FILE.fullmatch(name)}

    def _read(self, name: str) -> list[Record]:
        try:
            lines = self.store.read(name).splitlines()
        except MissingFile:
            return []
        records, decode = [], msgspec.json.Decoder(Record).decode
        for line in lines or [b""]:
            try:
                records.append(decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                self._damaged[name] = self._damaged.get(name, 0) + 1
        return records

    def _report_damage(self, remedy: str) -> None:
        for name, count in self._damaged.items():
            log.warning("%s/%s has %d record(s) cut short or damaged; %s", self.store, name, count, remedy)
