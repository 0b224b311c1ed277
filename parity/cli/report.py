"""`parity report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from parity.cli.commands import app
from parity.cli.lookup import empty_store, find_sweep, read_ledger
from parity.cli.options import DEFAULT_STORE, Out, StoreAt, TrackingUri
from parity.cli.terminal import say


@app.command()
def report(
    out: Out,
    names: Annotated[
        list[str] | None,
        Argument(metavar="SWEEP", help="Sweeps by name, or the paths of scripts. By default, the whole store."),
    ] = None,
    store: StoreAt = DEFAULT_STORE,
    tracking_uri: TrackingUri = None,
    tables: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write every table here, as .csv and .tex.")
    ] = None,
    mlflow: Annotated[bool, Option(help="Log the page to MLflow.")] = True,
) -> None:
    """Write leaderboards, curves and any verdicts as one HTML page."""
    from parity.core.output import check_writable

    check_writable(out)
    ledger = read_ledger(store)
    sweeps = [find_sweep(name, ledger) for name in names or []]
    if not ledger.records:
        raise empty_store(ledger)

    from parity.analysis.report import write_report
    from parity.papers.report import paper_sections

    verdicts = write_report(
        ledger, sweeps, out, tracking_uri, tables_folder=tables, mlflow=mlflow, sections=paper_sections
    )
    for verdict in verdicts:
        say(str(verdict))
    say(f"Wrote {out}" + (f", and its tables to {tables}" if tables else ""))
