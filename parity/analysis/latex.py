"""Text as a LaTeX table."""

from collections.abc import Iterable, Sequence

from parity.printable import printable

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # At the start of a row, these would be read as options of the line break before it.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$", "−": "$-$", "±": r"$\pm$", "–": "--"}
)


def tabular(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]) -> str:
    """Returns a `tabular` for the booktabs package. Every cell is taken as plain text."""
    sides = "".join("r" if is_number else "l" for is_number in numeric)
    head = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", _row(header), r"\midrule"]
    return "\n".join([*head, *map(_row, rows), r"\bottomrule", r"\end{tabular}", ""])


def comment(text: str) -> str:
    return f"% {_one_line(text)}\n"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(_one_line(cell).translate(_ESCAPES) for cell in cells) + r" \\"


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
