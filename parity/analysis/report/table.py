"""A table of plain values, which the page shows, and which comes as CSV and as LaTeX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parity.analysis.export import write_csv
from parity.analysis.latex import tabular
from parity.analysis.phrases import percent
from parity.core.output import replacing

# How a column's values are shown. CSV holds the values themselves.
Format = Callable[[Any], str]
TEXT: Format = str
COUNT: Format = "{:,}".format
PERCENT: Format = percent
REAL: Format = "{:.3g}".format
RUN_ID: Format = "{:.8}".format
# With these, a page's size doesn't grow with the sweep. `parity export` has every run.
MOST_ROWS = 1000


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Format]
    all_rows: Sequence[Sequence[Any]]
    # Rows on the page.
    shown: int = 40

    @property
    def rows(self) -> Sequence[Sequence[Any]]:
        return self.all_rows[:MOST_ROWS]

    @property
    def numeric(self) -> list[bool]:
        return [form not in (TEXT, RUN_ID) for form in self.columns.values()]

    def cells(self, count: int) -> list[list[str]]:
        forms = self.columns.values()
        return [
            ["" if value is None else form(value) for form, value in zip(forms, row, strict=True)]
            for row in self.rows[:count]
        ]

    def write(self, folder: Path) -> list[Path]:
        as_csv, as_latex = folder / f"{self.name}.csv", folder / f"{self.name}.tex"
        with replacing(as_csv) as draft:
            write_csv({header: [row[place] for row in self.rows] for place, header in enumerate(self.columns)}, draft)
        with replacing(as_latex) as draft:
            draft.write_text(tabular(list(self.columns), self.cells(MOST_ROWS), self.numeric), encoding="utf-8")
        return [as_csv, as_latex]
