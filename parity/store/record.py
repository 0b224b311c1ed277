"""A run's record: what it holds, how it is written as a line, and how two records of one run combine."""

import zlib
from typing import Any

import msgspec

from parity.core.result import DONE, Result


class Link(msgspec.Struct, frozen=True, omit_defaults=True):
    """Ties a follow-up's run to its study. It is a numbered trial, or it repeats a winner on a new seed."""

    study: str
    parent_id: str
    trial: int | None = None
    repeats: str | None = None


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """All that the ledger knows of one run."""

    run_id: str
    name: str
    settings: dict[str, Any]
    # Every sweep that asked for this run. The first is the one that trained it.
    sweeps: list[str]
    result: Result
    link: Link | None = None
    # Microseconds since 1970, and strictly increasing within a store.
    updated: int = 0
    # When it first began to train, in the same unit.
    started: int | None = None


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Record).decode
# A line ends in one more field, which those of format 1 lack.
_CHECKSUM_KEY = b',"crc":"'
_ENDING = _CHECKSUM_KEY + b'%08x"}'
_ENDING_BYTES = len(_ENDING % 0)


def to_line(record: Record) -> bytes:
    """Returns the record as a line of JSON that ends in a checksum, without a line break."""
    line = _encode(record)
    return line[:-1] + _ending(line)


def from_line(line: bytes) -> Record | None:
    """Returns the record that a line holds, or None if the line is cut short or damaged."""
    if line.startswith(_CHECKSUM_KEY, -_ENDING_BYTES) and not line.endswith(_ending(line)):
        return None
    try:
        return _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _ending(line: bytes) -> bytes:
    # The checksum stops at the two times, which come last and are no part of a result.
    return _ENDING % zlib.crc32(line[: line.rfind(b',"updated":')])


def substance(result: Result) -> tuple[int, ...]:
    """Orders results by how much they hold. Those of runs that aren't done are all equal, and below the rest."""
    if result.state not in DONE:
        return ()
    return result.state == "finished", len(result.curve), result.test is not None, len(result.summary)


def combine(one: Record, other: Record) -> Record:
    """Returns the record that holds more, or a copy of it if the lesser one adds a sweep or a link.

    The clock decides only between records that hold as much, because two stores' clocks have nothing in common.
    """
    kept, lesser = (one, other) if _rank(one) >= _rank(other) else (other, one)
    sweeps = [name for name in lesser.sweeps if name not in kept.sweeps]
    if sweeps or (lesser.link and not kept.link):
        return msgspec.structs.replace(kept, sweeps=kept.sweeps + sweeps, link=kept.link or lesser.link)
    return kept


def _rank(record: Record) -> tuple[tuple[int, ...], bool, int]:
    # A run that isn't done can rightly lose points or an error, when it goes back to a checkpoint or is tried again.
    return substance(record.result), record.started is not None, record.updated
