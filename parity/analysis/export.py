"""Tables of runs or of their curves, and their files in CSV, Parquet or JSON."""

import csv
from collections.abc import Callable, Collection, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from parity.analysis.summary import known_goal, on_test
from parity.core.code import NAMED_BY
from parity.core.output import replacing
from parity.core.registry import built_in_settings, implied_settings
from parity.core.result import Means, Point
from parity.errors import UserError
from parity.printable import LONGEST_LINE, printable
from parity.store.ledger import Record
from parity.sweep.ranking import images_needed

Columns = dict[str, list[Any]]
# A spreadsheet's cell holds 32,767 characters.
_LONGEST_CELL = 30_000
_POINT_FIELDS = {name: Point._fields.index(name) for name in ("train_loss", "val_loss", "val_accuracy")}
_NO_SCORES: Means = {}
# The columns that aren't settings. Those of the last two lines appear only once some run has a value for them.
_RESULTS = {
    *("run_id", "name", "state", "train_loss", "val_loss", "val_accuracy", "images_needed", "test_accuracy"),
    *("test_loss", "objective", "chance"),
    *("tested_at", "beats_chance", "diverged_at", "seconds", "error", "sweeps"),
    *("parent_id", "study", "trial", "repeats"),
    *("dead_units", "opposed_patterns", "gradient_signal", "probe_size", "converged", "train_accuracy"),
    *("code_version", "torch", "host", "device", "effective_precision", "method"),
}


def columns(records: list[Record]) -> Columns:
    """Returns a row for each run.

    Every built-in setting has a column in every export, so that exports of different sweeps line up.
    """
    results, links = [record.result for record in records], [record.link for record in records]
    head: Columns = {
        "run_id": [record.run_id for record in records],
        "name": [record.name for record in records],
        "state": [result.state for result in results],
    }
    settings, scores = setting_values(records, built_in_settings()), score_values(records)
    origin: Columns = {
        "objective": [goal.name if (goal := known_goal(result)) else None for result in results],
        "error": [result.error for result in results],
        "sweeps": [", ".join(record.sweeps) for record in records],
    }
    for name in ("parent_id", "study", "trial", "repeats"):
        origin[name] = [link and getattr(link, name) for link in links]
    origin |= _transposed([result.environment for result in results])
    head |= {column: settings[name] for name, column in setting_columns(settings, scores | origin).items()}
    table = head | scores | origin
    # Scores are typed as numbers in the ledger, and searching them for text would slow a large export.
    for name in head | origin:
        table[name] = _printable(table[name], LONGEST_LINE if name == "error" else _LONGEST_CELL)
    return {printable(name): column for name, column in table.items()}


def curve_columns(records: list[Record]) -> Columns:
    """Returns a row for each evaluation of each run, whatever the run's state."""
    points = [point for record in records for point in record.result.curve]
    return {
        "run_id": [record.run_id for record in records for _ in record.result.curve],
        "images": [point.images for point in points],
        **{printable(name): column for name, column in _point_scores(points).items()},
    }


def setting_values(records: list[Record], always: Collection[str] = ()) -> Columns:
    """Returns each setting's value in each run, with those that ids leave out. The names in `always` come first."""
    table = _transposed([record.settings for record in records], always)
    # What is implied depends on a run's parts alone, and a large sweep has few combinations of them.
    naming = [name for name in (*NAMED_BY, *NAMED_BY.values()) if name in table]
    parts = list(zip(*(table[name] for name in naming), strict=True))
    implied = {key: implied_settings(record.settings) for key, record in dict(zip(parts, records, strict=True)).items()}
    for name in dict.fromkeys(chain.from_iterable(implied.values())):
        values, held = {key: each.get(name) for key, each in implied.items()}, table.get(name, ())
        if held.count(None) == len(held) and len(distinct := set(values.values())) == 1:
            table[name] = list(distinct) * len(records)
        else:
            table[name] = [values[key] if value is None else value for key, value in zip_longest(parts, held)]
    return table


def score_values(records: list[Record]) -> Columns:
    """Returns the numbers that describe each run's result. Only a finished run has final scores."""
    results = [record.result for record in records]
    tests = [result.test for result in results]
    table = _point_scores([result.final for result in results])
    table["images_needed"] = [images_needed(record) for record in records]
    # A metric has both of its columns even if no run was tested.
    tested = [on_test(name) for name in table if name.startswith("val_")]
    table |= _transposed([test.scores if test else _NO_SCORES for test in tests], tested)
    return table | {
        "tested_at": [test and test.images for test in tests],
        "chance": [None if test is None or test.correct is None else test.chance for test in tests],
        "beats_chance": [result.beats_chance for result in results],
        "diverged_at": [result.diverged_at for result in results],
        "seconds": [None if record.started is None else record.result.seconds for record in records],
        **_transposed([result.summary for result in results]),
    }


def _point_scores(points: Sequence[Point | None]) -> Columns:
    """Returns `Point.scores` as columns, without the dictionary for each point that would slow a large export."""
    table = {name: [point and point[place] for point in points] for name, place in _POINT_FIELDS.items()}
    metrics = _transposed([(point and point.metrics) or _NO_SCORES for point in points])
    return table | {f"val_{name}": column for name, column in metrics.items()}


def setting_columns(settings: Collection[str], results: Collection[str] = ()) -> dict[str, str]:
    """Returns the name of each setting's column, which is setting_NAME where a result has the same name.

    `results` adds the names that not every export has, such as those of a task's own metrics.
    """
    names = {}
    for name in settings:
        column = name
        while column in _RESULTS or column in results or (column != name and column in settings):
            column = f"setting_{column}"
        names[name] = column
    return names


def _transposed(rows: list[dict[str, Any]], always: Collection[str] = ()) -> Columns:
    """Returns a column for each name in `always` or in any row, with None where a row lacks it."""
    names = dict.fromkeys(chain.from_iterable(dict.fromkeys(map(tuple, filter(None, rows)))))
    # Row by row, which visits each record's memory once. The union keeps the order of `names`, and its Nones.
    cells: list[Any] = []
    for row in rows if names else ():
        cells += (names | row).values() if row else names.values()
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
    # Most columns hold one value throughout, and counting that is several times quicker than building a set.
    if column and column[0] is column[-1] is column[len(column) // 2] and column.count(column[0]) == len(column):
        return column[:1] if isinstance(column[0], str) else []
    # Scores are all distinct, so a set of their types is far quicker to build than a set of them.
    if column and isinstance(column[0], float) and str not in set(map(type, column)):
        return []
    return [value for value in set(column) if isinstance(value, str)]


def rows(table: Columns) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def write_csv(table: Columns, path: Path) -> None:
    """Writes any table, and first makes its text printable."""
    _write_csv({printable(name): _printable(column, LONGEST_LINE) for name, column in table.items()}, path)


def _write_csv(table: Columns, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_as_text(list(table)))
        writer.writerows(zip(*map(_as_text, table.values()), strict=True))


def _as_text(column: list[Any]) -> list[Any]:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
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


def export(records: list[Record], path: Path, curves: bool = False) -> None:
    """Writes a row for each run, or with `curves` for each evaluation, in the format that the name ends in."""
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"can't tell the format of {path}: end its name in .csv, .parquet or .json")
    with replacing(path) as draft:
        _WRITERS[path.suffix.lower()](curve_columns(records) if curves else columns(records), draft)
