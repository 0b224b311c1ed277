"""Runs a sweep with a progress bar on a terminal or in a notebook, or with a line now and then in a log file."""

import html
import sys
import time
from contextlib import suppress
from typing import Any

from rich import progress as bars

from parity.analysis.phrases import duration, plural
from parity.cli import display, leaderboard
from parity.cli.preflight import warn_of_mistakes
from parity.cli.terminal import say
from parity.core.run import Run
from parity.errors import StoreError, UserError
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.sweep.driver import Options, Outcome, Progress, run_sweep
from parity.sweep.forecast import Forecast
from parity.sweep.stopping import Stopped

_SECONDS_BETWEEN_LINES = 15.0
# The forecast counts for as much as this share of the work, really timed.
_TRUST_IN_FORECAST = 0.05


def time_left(expected: float, share: float, elapsed: float) -> float:
    """The forecast serves at first, and gives way to the pace so far."""
    return (1 - share) * (elapsed + _TRUST_IN_FORECAST * expected) / (share + _TRUST_IN_FORECAST)


def run_with_progress(typed: str, name: str, runs: list[Run], store: Store, options: Options) -> Outcome:
    """`typed` is the sweep as the user gave it. A stop by a signal is reported, and raised as `Stopped`."""
    try:
        warn_of_mistakes(name, runs, lambda: Ledger.view(store))
        with ProgressView(typed) as view:
            return run_sweep(name, runs, store, options, view)
    except Stopped as stop:
        # After a hang-up there is no terminal to print to.
        with suppress(OSError):
            print(f"Stopped by {stop.signal.name}. Results so far are safe; the same command resumes.", flush=True)
        raise
    except StoreError as error:
        raise UserError(f"{error}. Earlier results are safe; once that is mended, the same command resumes") from error


class ProgressView:
    def __init__(self, sweep: str) -> None:
        self.sweep = sweep
        columns = (bars.BarColumn(None), bars.TextColumn("{task.description}", markup=False))
        self.bar = bars.Progress(*columns, console=display.console, transient=True, auto_refresh=False, expand=True)
        self.task = self.bar.add_task("starting", total=1)
        self.expected = self.began = self.last_line = 0.0
        # The share of the work that was done at the last news, and the time that it had taken.
        self.known = (0.0, 0.0)
        # In a notebook, the output that is drawn again at each update.
        self.cell: Any = None

    def __enter__(self) -> "ProgressView":
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_bar()

    def starting(self, todo: int, expected: Forecast) -> None:
        self.expected = expected.seconds
        say(f"{plural(todo, 'run')} to train: {display.cost(expected)}.")
        display.warn_if_endless(self.sweep, expected)
        display.warn_if_too_large(expected)
        if display.console.is_jupyter:
            from IPython.display import display as show

            self.cell = show(_in_notebook(0, "starting"), raw=True, display_id=True)
        elif display.console.is_interactive:
            self.bar.start()

    def update(self, progress: Progress) -> None:
        now = time.monotonic()
        if not self.began:
            self.began = self.last_line = now
        share, elapsed = progress.work_done / (progress.work or 1), now - self.began
        if share != self.known[0]:
            self.known = (share, elapsed)
        left = time_left(self.expected, *self.known) - (elapsed - self.known[1])
        failed = f", {progress.failed:,} failed" if progress.failed else ""
        text = f"{progress.settled:,}/{progress.runs:,} runs{failed}, {share:.0%} of the work"
        text += f", {duration(elapsed)} so far, ETA {duration(max(left, 0))}"
        if self.cell:
            self.cell.update(_in_notebook(share, text), raw=True)
        elif self.bar.live.is_started:
            self.bar.update(self.task, completed=share, description=text, refresh=True)
        # Less often as the sweep goes on, so that a log of days stays short.
        elif now - self.last_line >= max(_SECONDS_BETWEEN_LINES, elapsed / 50):
            print(text, flush=True)
            self.last_line = now

    def finished(self, outcome: Outcome) -> None:
        self._stop_bar()
        # With nobody left to read this, the mirror must still finish. rich exits on a broken pipe.
        with suppress(OSError, SystemExit):
            if not outcome.trained:
                print(f"Nothing to do: all {len(outcome.records):,} runs are done.")
            leaderboard.summarise(outcome.sweep, outcome.records, outcome.ledger)
            sys.stdout.flush()

    def _stop_bar(self) -> None:
        if self.bar.live.is_started:
            with suppress(OSError):
                self.bar.stop()


def _in_notebook(share: float, text: str) -> dict[str, str]:
    """Returns a bar that needs no widgets."""
    return {"text/html": f'<progress value="{share:.4f}"></progress> {html.escape(text)}', "text/plain": text}
