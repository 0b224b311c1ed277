"""A progress bar on a terminal, and a line now and then in a log file."""

import sys
import time
from contextlib import suppress

from rich import progress as bars

from parity.analysis.phrases import plural
from parity.cli import display, leaderboard
from parity.cli.terminal import say
from parity.sweep.driver import Outcome, Progress
from parity.sweep.forecast import Forecast

_SECONDS_BETWEEN_LINES = 15.0
# The forecast counts for as much as this share of the work, really timed.
_TRUST_IN_FORECAST = 0.05


def time_left(expected: float, share: float, elapsed: float) -> float:
    """The forecast serves at first, and gives way to the pace so far."""
    return (1 - share) * (elapsed + _TRUST_IN_FORECAST * expected) / (share + _TRUST_IN_FORECAST)


class ProgressView:
    def __init__(self, sweep: str) -> None:
        self.sweep = sweep
        columns = (bars.BarColumn(None), bars.TextColumn("{task.description}", markup=False))
        self.bar = bars.Progress(*columns, console=display.console, transient=True, auto_refresh=False, expand=True)
        self.task = self.bar.add_task("starting", total=1)
        self.expected = self.began = self.last_line = 0.0
        # The share of the work that was done at the last news, and the time that it had taken.
        self.known = (0.0, 0.0)

    def __enter__(self) -> "ProgressView":
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_bar()

    def starting(self, todo: int, expected: Forecast) -> None:
        self.expected = expected.seconds
        say(f"{plural(todo, 'run')} to train: {display.cost(expected)}.")
        display.warn_if_endless(self.sweep, expected)
        display.warn_if_too_large(expected)
        if display.console.is_interactive:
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
        text += f", {display.duration(elapsed)} so far, ETA {display.duration(max(left, 0))}"
        if self.bar.live.is_started:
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
