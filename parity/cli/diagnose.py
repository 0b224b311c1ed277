"""`parity diagnose`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from parity.cli.commands import app
from parity.cli.lookup import find_sweep, read_ledger
from parity.cli.options import DEFAULT_STORE, Out, RunId, StoreAt
from parity.cli.terminal import say
from parity.errors import UserError, describe

if TYPE_CHECKING:
    from parity.analysis.retraining import Recovered
    from parity.core.run import Run
    from parity.store.ledger import Record
    from parity.training.engine import Engine

Script = Annotated[
    str | None,
    typer.Option("--sweep", metavar="SCRIPT", help="The script that defines the run's task, model or optimizer."),
]
Images = Annotated[
    int | None,
    typer.Option(min=20, max=100_000, metavar="N", help="Examples to examine: 2,048, or fewer for a large network."),
]


@app.command()
def diagnose(
    run_id: RunId, out: Out, store: StoreAt = DEFAULT_STORE, script: Script = None, images: Images = None
) -> None:
    """Write a page on why a run did or didn't learn. Trains it again if its weights weren't kept."""
    from parity.analysis import pages
    from parity.analysis.diagnosis.subject import run_of
    from parity.core.output import check_writable

    pages.check_page_name(out)
    check_writable(out)
    ledger = read_ledger(store)
    record = ledger.find(run_id)
    if script and isinstance(find_sweep(script, ledger), str):
        raise UserError(f"--sweep takes the path of the script that declares {script}, not the sweep's name")
    run = run_of(record)

    # After the checks, so that a mistake is answered at once.
    import torch

    from parity.analysis import retraining
    from parity.analysis.diagnosis import page
    from parity.analysis.diagnosis.examination import examination_of
    from parity.analysis.diagnosis.explanation import explain
    from parity.analysis.diagnosis.sample import check_count
    from parity.analysis.diagnosis.task_pictures import pictures_of
    from parity.training.engine import Engine

    check_count(pictures_of(run), images)
    engine = Engine.on("cuda" if torch.cuda.is_available() else "cpu")
    recovered = retraining.kept(run, record.result, ledger.store) or _train_again(run, record, engine)
    say(page.provenance(record.result, recovered))
    with _failing_plainly(f"can't diagnose run {run.id[:8]}"):
        found = examination_of(run, recovered, engine, images)
    told = explain(found, record)
    page.write(out, record, found, told)
    say(f"\n{told.outcome}\n{told.headline} {told.evidence}\nRemedy: {told.remedy}\n\nWrote {out}")


def _train_again(run: "Run", record: "Record", engine: "Engine") -> "Recovered":
    from rich.progress import Progress

    from parity.analysis import retraining
    from parity.analysis.diagnosis import subject
    from parity.analysis.phrases import duration
    from parity.cli import display
    from parity.sweep import forecast

    subject.check_optimizer(record)
    device, steps = forecast.local_device(), retraining.steps_needed(run, record.result)
    with _failing_plainly(f"can't train run {run.id[:8]} again"):
        took = duration(max(1, retraining.seconds_to_retrain(run, record.result, engine)))
        say(f"Training {run.name} again, for its weights: about {took} on one {device.name}.")
        with Progress(console=display.console, transient=True, disable=not display.console.is_interactive) as bar:
            task = bar.add_task("Training", total=steps)
            return retraining.retrained(run, record.result, engine, lambda step: bar.update(task, completed=step))


@contextmanager
def _failing_plainly(what: str) -> Iterator[None]:
    """Turns a lack of memory, or a model that the diagnostics can't treat, into an error without a traceback."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        raise UserError(f"{what}: {describe(error)[:400]}") from error
