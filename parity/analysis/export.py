"""One row per run, as CSV, Parquet or JSON."""

import csv
from collections.abc import Callable, Collection
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from parity.core.output import replacing
from parity.core.registry import built_in_settings
from parity.errors import UserError
from parity.printable import LONGEST_LINE, printable
from parity.store.ledger import Record
from parity.sweep.ranking import images_needed

Columns = dict[str, list[Any]]
# A spreadsheet's cell holds 32,767 characters.
_LONGEST_CELL = 30_000
# The columns that aren't settings. Those of the last two lines appear only once some run has a value for them.
_RESULTS = {
    *("run_id", "name", "state", "train_loss", "val_loss", "val_accuracy", "images_needed", "test_accuracy"),
    *("tested_at", "beats_chance", "diverged_at", "seconds", "error", "sweeps"),
    *("parent_id", "study", "trial", "repeats"),
    *("dead_units", "opposed_patterns", "gradient_signal", "probe_size", "converged", "train_accuracy"),
    *("code_version", "torch", "host", "device", "effective_precision", "method"),
}


def columns(records: list[Record]) -> Columns:
    """Every built-in setting has a column in every export, so that exports of different sweeps line up."""
    results = [record.result for record in records]
    finals, links = [result.final for result in results], [record.link for record in records]
    head: Columns = {
        "run_id": [record.run_id for record in records],
        "name": [record.name for record in records],
        "state": [result.state for result in results],
    }
    built_in = built_in_settings()
    settings = _spread([record.settings for record in records], built_in)
    tail: Columns = {
        name: [final and getattr(final, name) for final in finals]
        for name in ("train_loss", "val_loss", "val_accuracy")
    }
    tail |= {
        "images_needed": [images_needed(record) for record in records],
        "test_accuracy": [result.test_accuracy for result in results],
        "tested_at": [result.test and result.test.images for result in results],
        "beats_chance": [result.beats_chance for result in results],
        "diverged_at": [result.diverged_at for result in results],
        "seconds": [None if record.started is None else record.result.seconds for record in records],
        "error": [result.error for result in results],
        "sweeps": [", ".join(record.sweeps) for record in records],
    }
    for name in ("parent_id", "study", "trial", "repeats"):
        tail[name] = [link and getattr(link, name) for link in links]
    environment = _spread([result.environment for result in results], [])
    tail |= _spread([result.summary for result in results], []) | environment
    head |= {column: settings[name] for name, column in setting_columns(settings, tail).items()}
    table = head | tail
    # Scores are typed as numbers in the ledger, and searching them for text would slow a large export.
    for name in [*head, "error", "sweeps", "parent_id", "study", "repeats", *environment]:
        table[name] = _printable(table[name], LONGEST_LINE if name == "error" else _LONGEST_CELL)
    return {printable(name): column for name, column in table.items()}


def setting_columns(settings: Collection[str], results: Collection[str] = ()) -> dict[str, str]:
    """Returns the name of each setting's column, which is setting_NAME where a result has the same name.

    `results` adds the names of results that a later version recorded.
    """
    names = {}
    for name in settings:
        column = name
        while column in _RESULTS or column in results or (column != name and column in settings):
            column = f"setting_{column}"
        names[name] = column
    return names


def _spread(rows: list[dict[str, Any]], always: list[str]) -> Columns:
    names = dict.fromkeys(name for shape in dict.fromkeys(map(tuple, rows)) for name in shape)
    # Row by row, which visits each record's memory once. The union keeps the order of `names`, and its Nones.
    cells = list(chain.from_iterable((names | row).values() for row in rows))
    held = {name: cells[number :: len(names)] for number, name in enumerate(names)}
    return {name: held.get(name) or [None] * len(rows) for name in dict.fromkeys([*always, *names])}


def _printable(column: list[Any], limit: int) -> list[Any]:
    try:
        texts, joined = column, "".join(column)
    except TypeError:
        joined = "".join(texts := _texts(column))
    # Nearly every column is sound, which this finds without a call for each value.
    if joined.isprintable() and max(map(len, texts), default=0) <= limit:
        return column
    cleaned = {text: printable(text, limit) for text in set(texts)}
    return [cleaned.get(value, value) for value in column]


def _texts(column: list[Any]) -> list[str]:
    """Returns the distinct strings in a column."""
    # Scores are all distinct, so a set of their types is far quicker to build than a set of them.
    if column and isinstance(column[0], float) and str not in set(map(type, column)):
        return []
    return [value for value in set(column) if isinstance(value, str)]


def rows(table: Columns) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def write_csv(table: Columns, path: Path) -> None:
    """Writes a table whose text may hold anything."""
    _write_csv({printable(name): _printable(column, LONGEST_LINE) for name, column in table.items()}, path)


def _write_csv(table: Columns, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_as_text(list(table)))
        writer.writerows(zip(*map(_as_text, table.values()), strict=True))


def _as_text(column: list[Any]) -> list[Any]:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    risky = {text for text in _texts(column) if text.startswith(("=", "+", "-", "@", "\t", "\r"))}
    return [f"'{value}" if value in risky else value for value in column] if risky else column


def _write_parquet(table: Columns, path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    types = {bool: pyarrow.bool_(), int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}
    empty = pyarrow.nulls(len(table["run_id"]))

    def array(column: list[Any]) -> pyarrow.Array:
        # train_set holds sizes beside the word "unlimited", and two models may give one name to a flag and a number.
        kinds = set(map(type, column)) - {type(None)}
        mixed = len(kinds) > 1 and kinds != {int, float}
        if mixed:
            return pyarrow.array([value if value is None else str(value) for value in column])
        # Given the type, pyarrow needn't go over the values to find it.
        return pyarrow.array(column, types.get(kinds.pop()) if len(kinds) == 1 else None) if kinds else empty

    parquet.write_table(pyarrow.table({name: array(column) for name, column in table.items()}), path)


def _write_json(table: Columns, path: Path) -> None:
    path.write_bytes(msgspec.json.encode(rows(table)))


_WRITERS: dict[str, Callable[[Columns, Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".json": _write_json,
}


def export(records: list[Record], path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"can't tell the format of {path}: end its name in .csv, .parquet or .json")
    with replacing(path) as draft:
        _WRITERS[path.suffix.lower()](columns(records), draft)
