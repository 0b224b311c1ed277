"""`parity diagnose`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from parity.cli.commands import app
from parity.cli.lookup import find_sweep, read_ledger
from parity.cli.options import DEFAULT_STORE, Out, RunId, StoreAt
from parity.cli.terminal import say
from parity.errors import UserError, describe

if TYPE_CHECKING:
    from parity.analysis.diagnosis.weights import Weights
    from parity.core.run import Run
    from parity.store.ledger import Record
    from parity.training.engine import Engine

Script = Annotated[
    str | None, typer.Option("--sweep", metavar="SCRIPT", help="The script that defines the run's model or optimizer.")
]
Images = Annotated[
    int | None,
    typer.Option(
        min=20, max=100_000, metavar="N", help="Parity images to examine: 2,048, or fewer for a large network."
    ),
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
    if images and not run.task_spec.classifies:
        raise UserError("--images is for parity runs: a surface is examined on all its training points")

    # After the checks, so that a mistake is answered at once.
    import torch

    from parity.analysis.diagnosis import examination, findings, page, weights
    from parity.training.engine import Engine

    engine = Engine.on("cuda" if torch.cuda.is_available() else "cpu")
    chosen = weights.kept(run, record.result, ledger.store) or _train_again(run, record, engine)
    say(page.provenance(record.result, chosen))
    # Weights that are about to overflow have gradients whose squares do. On a surface, float64 costs nothing.
    if chosen.moment == "last finite" or not run.task_spec.classifies:
        engine = replace(engine, dtype=torch.float64)
    with _failing_plainly(f"can't diagnose run {run.id[:8]}"):
        found = examination.examine(run, chosen.state, engine, images)
    finding = findings.finding(found, record.result)
    page.write(out, record, chosen, found, finding)
    say(f"\n{finding.outcome}\n{finding.headline} {finding.evidence}\nRemedy: {finding.remedy}\n\nWrote {out}")


def _train_again(run: "Run", record: "Record", engine: "Engine") -> "Weights":
    from rich.progress import Progress

    from parity.analysis.diagnosis import subject, weights
    from parity.cli import display
    from parity.sweep import forecast

    subject.check_optimizer(record)
    device, steps = forecast.local_device(), weights.steps_needed(run, record.result)
    with _failing_plainly(f"can't train run {run.id[:8]} again"):
        took = display.duration(max(1, weights.seconds_alone(run, engine, device.seconds(run)) * steps / run.steps))
        say(f"Training {run.name} again, for its weights: about {took} on one {device.name}.")
        with Progress(console=display.console, transient=True, disable=not display.console.is_interactive) as bar:
            task = bar.add_task("Training", total=steps)
            return weights.retrained(run, record.result, engine, lambda step: bar.update(task, completed=step))


@contextmanager
def _failing_plainly(what: str) -> Iterator[None]:
    """torch reports a lack of memory, and `parity.diagnose` a model that it can't treat, in these ways."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        raise UserError(f"{what}: {describe(error)[:400]}") from error
