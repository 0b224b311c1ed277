"""A table of plain values, which the page shows, and which comes as CSV and as LaTeX."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parity.analysis.export import write_csv
from parity.analysis.latex import tabular
from parity.analysis.pages import data_uri
from parity.analysis.phrases import percent
from parity.core.output import replacing

# How a column's values are shown. CSV holds the values themselves.
Format = Callable[[Any], str]
TEXT: Format = str
COUNT: Format = "{:,}".format
PERCENT: Format = percent
REAL: Format = "{:.3g}".format
RUN_ID: Format = "{:.8}".format
# With this, a page's size doesn't grow with the sweep. `parity export` has every run.
MOST_ROWS = 1000
# Rows on the page of a table that can be long.
FEW = 10
_FILE_KINDS = {".csv": ("CSV", "text/csv"), ".tex": ("LaTeX", "application/x-tex")}


def score_format(name: str) -> Format:
    return PERCENT if name in ("val_accuracy", "test_accuracy") else "{:.4g}".format


def numbered(name: str, place: int) -> str:
    """Names one of several tables of a kind: `name`, then `name_2`, and so on."""
    return f"{name}_{place + 1}" if place else name


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Format]
    all_rows: Sequence[Sequence[Any]]
    # Rows on the page.
    shown: int = 40
    # What the page and LaTeX show for None.
    missing: str = ""
    # A column of shares, which the page also draws as bars.
    bar: str | None = None
    # Further rows, which weren't worked out because no file would hold them.
    unlisted: int = 0

    @property
    def length(self) -> int:
        return len(self.all_rows) + self.unlisted

    @property
    def rows(self) -> Sequence[Sequence[Any]]:
        return self.all_rows[:MOST_ROWS]

    @property
    def numeric(self) -> list[bool]:
        return [form not in (TEXT, RUN_ID) for form in self.columns.values()]

    def cells(self, count: int) -> list[list[str]]:
        forms = self.columns.values()
        return [
            [self.missing if value is None else form(value) for form, value in zip(forms, row, strict=True)]
            for row in self.rows[:count]
        ]

    def write(self, folder: Path) -> list[Path]:
        as_csv, as_latex = folder / f"{self.name}.csv", folder / f"{self.name}.tex"
        with replacing(as_csv) as draft:
            write_csv({header: [row[place] for row in self.rows] for place, header in enumerate(self.columns)}, draft)
        with replacing(as_latex) as draft:
            draft.write_text(tabular(list(self.columns), self.cells(MOST_ROWS), self.numeric), encoding="utf-8")
        return [as_csv, as_latex]

    def downloads(self) -> list[tuple[str, str, str]]:
        """Returns for each file a label, its name, and an address that holds the file itself."""
        with tempfile.TemporaryDirectory() as folder:
            files = [(path, *_FILE_KINDS[path.suffix]) for path in self.write(Path(folder))]
            return [(label, path.name, data_uri(path.read_bytes(), kind)) for path, label, kind in files]
