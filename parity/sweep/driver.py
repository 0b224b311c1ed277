"""Runs a sweep: whatever the ledger lacks goes to the workers, and what they report goes to the ledger."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from parity.core import temporary
from parity.core.files import checkpoint_name, checkpoint_steps
from parity.core.process_cleanup import cleaning_up
from parity.core.result import Result
from parity.core.run import Run, packable
from parity.errors import StoreError
from parity.integrations.mlflow import mirroring
from parity.printable import printable
from parity.store.ledger import Ledger, Record
from parity.store.lock import claim
from parity.store.store import Store
from parity.sweep import forecast
from parity.sweep.follow_up import FollowUps
from parity.sweep.packing import MOST_DEATHS, Capacity, Job, PackQueue
from parity.sweep.stopping import Signals, stoppable

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SAVES = 1.0
_SECONDS_BETWEEN_CHORES = 10.0


@dataclass(frozen=True)
class Options:
    tracking_uri: str | None = None
    follow_up_trials: int | None = None
    checkpoint_seconds: float = 60.0


@dataclass
class Progress:
    """Of the runs that this call trains. Work is in forecast seconds, so large runs weigh more."""

    runs: int = 0
    settled: int = 0
    failed: int = 0
    work: float = 0.0
    work_done: float = 0.0


@dataclass(frozen=True)
class Outcome:
    sweep: str
    ledger: Ledger
    # Of the sweep's runs and their follow-ups.
    records: list[Record]
    trained: int


class View(Protocol):
    def starting(self, todo: int, expected: forecast.Forecast) -> None: ...

    def update(self, progress: Progress) -> None: ...

    def finished(self, outcome: Outcome) -> None:
        """Every result is saved, though MLflow may still be catching up."""


def run_sweep(name: str, runs: list[Run], store: Store, options: Options, view: View) -> Outcome:
    with (
        stoppable() as signals,
        # Ray's switches are set inside, and the caller's process may live on.
        temporary.environment(),
        claim(store, f"parity run {name}") as check_lock,
        # First, so that it loads MLflow while the ledger is read.
        mirroring(store, options.tracking_uri),
    ):
        ledger = Ledger(store)
        ledger.recover()
        ledger.enrol(name, runs)
        follow_ups = FollowUps(ledger, name, runs, options.follow_up_trials)
        todo = [run for run in runs if not ledger.is_done(run)] + follow_ups.start()
        ledger.save()
        _delete_spent_checkpoints(ledger)
        trained = _train(todo, ledger, follow_ups, options, view, signals, check_lock) if todo else 0
        run_ids = dict.fromkeys([run.id for run in runs] + follow_ups.run_ids())
        view.finished(outcome := Outcome(name, ledger, [ledger.records[run_id] for run_id in run_ids], trained))
        return outcome


def _train(
    todo: list[Run],
    ledger: Ledger,
    follow_ups: FollowUps,
    options: Options,
    view: View,
    signals: Signals,
    check_lock: Callable[[], None],
) -> int:
    if not forecast.cluster_address():
        view.starting(len(todo), forecast.forecast(todo, forecast.local_device()))
    # Ray takes a second to import, which a finished sweep shouldn't wait for.
    from parity.integrations.ray import cluster, downloads, tuning

    with cleaning_up(), cluster.connect(ledger.store, todo) as connection:
        signals.listen()
        driver = _Driver(ledger, follow_ups, connection.capacity, view, [signals.check, check_lock])
        if forecast.cluster_address():
            view.starting(len(todo), forecast.forecast(todo, connection.device, driver.queue.capacity.slots))
        downloads.fetch_weights(todo, connection)
        driver.add(todo)
        try:
            tuning.schedule(driver, connection, options.checkpoint_seconds)
        except BaseException:
            # If the store is the trouble, the first error says so, and a stop mustn't wait for it.
            ledger.store.patience = 0
            with suppress(StoreError):
                check_lock()
                ledger.suspend()
            raise
        ledger.save()
        view.update(driver.progress)
    _delete_spent_checkpoints(ledger)
    return driver.progress.settled


def _evals(run: Run) -> int:
    return len(run.eval_steps) if run.optimizer_spec else 1


def _delete_spent_checkpoints(ledger: Ledger) -> None:
    """Call right after a save: a checkpoint may go only once the result that replaces it is safe."""
    for run_id, steps in checkpoint_steps(ledger.store).items():
        done = run_id in ledger.records and ledger.records[run_id].result.done
        for step in steps if done else sorted(steps)[:-1]:
            ledger.store.delete(checkpoint_name(run_id, step))


class _Driver:
    def __init__(
        self,
        ledger: Ledger,
        follow_ups: FollowUps,
        capacity: Callable[[], Capacity],
        view: View,
        checks: list[Callable[[], None]],
    ) -> None:
        self.ledger, self.follow_ups, self.capacity, self.view, self.checks = ledger, follow_ups, capacity, view, checks
        self.queue, self.progress = PackQueue(capacity()), Progress()
        # For each unsettled run: the most evaluations that it has reported.
        self._reached: dict[str, int] = {}
        self._next_save = self._next_chores = 0.0

    def add(self, runs: list[Run]) -> None:
        for pack in packable(runs):
            seconds, evals = self.queue.capacity.device.seconds(pack[0]), _evals(pack[0])
            for run in pack:
                if self.ledger.records[run.id].result.state == "failed":
                    self.ledger.report(run.id, Result())
                # An interrupted run goes on from about where it had got to.
                self._reached[run.id] = reached = len(self.ledger.records[run.id].result.curve)
                self.progress.work += seconds * (1 - reached / evals)
        self.progress.runs += len(runs)
        self.queue.add(runs)

    def receive(self, job: Job, results: dict[str, Result]) -> None:
        for run in job.runs:
            if result := results.get(run.id):
                out_of_memory = (result.error or "").startswith("OutOfMemoryError")
                if not (out_of_memory and self.queue.retry_on_whole_card(job, run)):
                    self._record(run, result)

    def worker_died(self, job: Job, cause: str) -> None:
        unfinished = [run for run in job.runs if run.id in self._reached and run.id not in job.handed_on]
        log.warning("A worker died with %d run(s) unfinished: %.200s", len(unfinished), cause)
        for run in unfinished:
            if (result := self.ledger.records[run.id].result).state == "running":
                self.ledger.report(run.id, replace(result, state="pending"))
        for run in self.queue.retry_after_death(job, unfinished):
            self._record(
                run, Result("failed", error=printable(f"its worker died {MOST_DEATHS} times in a row: {cause}"))
            )

    def tick(self) -> None:
        for check in self.checks:
            check()
        now = time.monotonic()
        if now >= self._next_save:
            self._next_save = now + _SECONDS_BETWEEN_SAVES
            self.ledger.save()
            self.view.update(self.progress)
            if now >= self._next_chores:
                self._next_chores = now + _SECONDS_BETWEEN_CHORES
                _delete_spent_checkpoints(self.ledger)
                self.queue.capacity = self.capacity()

    def _record(self, run: Run, result: Result) -> None:
        self.ledger.report(run.id, result)
        evals, before = _evals(run), self._reached[run.id]
        reached = max(before, len(result.curve)) if result.state == "running" else evals
        self.progress.work_done += self.queue.capacity.device.seconds(run) * (reached - before) / evals
        self._reached[run.id] = reached
        if reached > before:
            self.queue.note_progress(run.id)
        if result.state != "running":
            del self._reached[run.id]
            self.progress.settled += 1
            self.progress.failed += result.state == "failed"
            self.add(self.follow_ups.after(run))
