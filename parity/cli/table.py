"""`parity table`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from parity.analysis.phrases import plural
from parity.cli.commands import app
from parity.cli.lookup import empty_store, read_ledger, select_records
from parity.cli.options import DEFAULT_STORE, Current, OptionalSweep, Overrides, Sample, StoreAt, Where
from parity.cli.terminal import say
from parity.errors import UserError

_COLUMNS_HELP = "Settings and scores. By default, the settings that vary, the objective and beats_chance."


@app.command()
def table(
    name: OptionalSweep = None,
    columns: Annotated[list[str] | None, Option(metavar="A,B", help=_COLUMNS_HELP)] = None,
    across: Annotated[
        list[str] | None, Option(metavar="SETTING", help="Put this setting's values side by side.")
    ] = None,
    digits: Annotated[int | None, Option(metavar="N", min=0, max=15, help="Decimals in each score.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.tex", help="Write LaTeX, and don't print the table.")] = None,
    store: StoreAt = DEFAULT_STORE,
    where: Where = None,
    overrides: Overrides = None,
    sample: Sample = None,
    current: Current = False,
) -> None:
    """Average scores over seeds, as text or LaTeX."""
    from parity.analysis import latex
    from parity.analysis.over_seeds import over_seeds
    from parity.cli import display, leaderboard
    from parity.core.output import replacing

    if out and out.suffix.lower() != ".tex":
        raise UserError(f"the table is LaTeX, and {out} isn't named so: end its name in .tex, or use `parity export`")
    if across and len(set(across)) > 1:
        raise UserError(f"--across takes one setting, not {' and '.join(across)}: the others go in --columns")
    ledger = read_ledger(store)
    title, records = select_records(ledger, name, overrides, where, sample, current)
    if not records or not ledger.records:
        raise empty_store(ledger)
    chosen = [word.strip() for words in columns or [] for word in words.split(",") if word.strip()]
    found = over_seeds(records, chosen, across[0] if across else None, digits)
    if out:
        numeric = [place >= found.setting_columns for place in range(len(found.header))]
        notes = map(latex.comment, ["Needs \\usepackage{booktabs}.", *found.legend, *found.cautions])
        with replacing(out) as draft:
            draft.write_text("".join(notes) + latex.tabular(found.header, found.rows, numeric), encoding="utf-8")
        say(f"Wrote {plural(len(found.rows), 'row')} to {out}")
    else:
        display.whole_table(title or str(ledger.store), found.header, found.rows, found.setting_columns)
        say("\n".join(["", *found.legend]))
    for caution in found.cautions:
        say(caution, sys.stderr)
    leaderboard.mixed_versions(records)
