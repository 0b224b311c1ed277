"""What `Sweep.run` and `parity.load` do: the commands' work, from a script or a notebook."""

import numbers
import os
import signal
from pathlib import Path

from parity.analysis.results import Results
from parity.cli.lookup import empty_store, select_records
from parity.cli.options import DEFAULT_STORE
from parity.cli.progress import run_with_progress
from parity.cli.terminal import logging_to_stderr
from parity.errors import UserError
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.sweep.declaration import Choices, Sweep
from parity.sweep.driver import Options
from parity.sweep.script import load_script, refuse_while_loading
from parity.sweep.selection import Selection
from parity.sweep.stopping import Stopped

Location = str | os.PathLike[str] | None


def load(store: Location = None, sweep: str | None = None, *, script: Location = None) -> Results:
    """Returns the results in a store. It only reads, and runs none of the code that made them.

    Args:
        store: A folder or a URI. By default `PARITY_STORE`, or else ./mlruns.
        sweep: The name of one sweep. By default, every run in the store.
        script: A script to load, if `Results.model` needs a task or a model that this process hasn't declared.
    """
    ledger = Ledger.view(_store(store))
    if not ledger.records:
        raise empty_store(ledger)
    if script is not None:
        load_script(Path(script).expanduser())
    return Results(ledger, select_records(ledger, sweep, None, None, None, current=False)[1])


def run(
    sweep: Sweep,
    store: Location,
    tracking_uri: str | None,
    overrides: Choices | None,
    where: Choices | None,
    sample: int | None,
    follow_up_trials: int | None,
    checkpoint_seconds: float,
) -> Results:
    refuse_while_loading("Sweep.run")
    if not isinstance(checkpoint_seconds, numbers.Real) or not checkpoint_seconds >= 0.1:
        raise UserError(f"checkpoint_seconds takes a number from 0.1, not {checkpoint_seconds!r}")
    if follow_up_trials is not None:
        sweep = Sweep(sweep.name, sweep.grid, follow_up_trials)
    options = Options(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"), sweep.follow_up_trials, checkpoint_seconds)
    with logging_to_stderr():
        runs = Selection.parse(overrides or [], where or [], sample).runs(sweep)
        try:
            outcome = run_with_progress(sweep.name, sweep.name, runs, _store(store), options)
        except Stopped as stop:
            # Raised afresh, so that a notebook shows no traceback through Ray.
            raise KeyboardInterrupt if stop.signal == signal.SIGINT else SystemExit(128 + stop.signal) from None
    return Results(outcome.ledger, outcome.records)


def _store(location: Location) -> Store:
    return Store(os.environ.get("PARITY_STORE", DEFAULT_STORE) if location is None else os.fspath(location))
