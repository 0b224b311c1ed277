"""Ray Tune as the scheduler: each trial is one pack, asked for only when a worker will soon be free."""

import os
import shutil
import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy
import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from parity.core import blobs
from parity.core.result import Result
from parity.errors import StoreError
from parity.integrations.ray import workarounds
from parity.integrations.ray.cluster import Cluster
from parity.integrations.ray.health_checks import HealthChecks
from parity.sweep import forecast, worker
from parity.sweep.packing import Job, PackQueue
from parity.training import allocator

_LEAST_STORED_BYTES = 2**16


class Coordinator(Protocol):
    """The driver, as the scheduler sees it. It may add to the queue in any of these calls."""

    queue: PackQueue

    def receive(self, job: Job, results: dict[str, Result]) -> None: ...

    def worker_died(self, job: Job, cause: str) -> None: ...

    def tick(self) -> None:
        """Called many times a second."""


class _Sealed:
    """A value that Tune passes on without copying it, flattening it or writing it into a trial's name."""

    def __init__(self, value: object, send: Callable[[blobs.Blob], tuple[Any, ...]] = blobs.Blob.__reduce__) -> None:
        self.content = blobs.dumps(value, send, cloudpickle.CloudPickler)

    def open(self) -> Any:
        content, self.content = self.content, b""
        return cloudpickle.loads(content)

    def __deepcopy__(self, memo: object) -> "_Sealed":
        return self

    def __repr__(self) -> str:
        return "sealed"


def _fetched(key: str, reference: Any) -> blobs.Blob:
    return blobs.Blob(key, ray.get(reference))


class PackTrainable(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config.get("cpus", 1), "GPU": config.get("gpus", 0)}])

    def setup(self, config: dict[str, Any]) -> None:
        self._reports: Iterator[worker.Report] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        # Ray's handler raises wherever the process happens to be as it exits, which prints a traceback.
        with suppress(ValueError):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def step(self) -> dict[str, Any]:
        if self._reports is None:
            # Before the assignment is opened, since a user's model imports torch.
            os.environ.update(self.config["environment"].open())
            allocator.keep_freed_memory()
            self._reports = worker.reports(self.config["assignment"].open())
        try:
            report = next(self._reports)
        except StoreError as error:
            return {"report": _Sealed(StoreError(str(error))), "done": True}
        if report.last:
            # Tune makes a folder for each trial on its worker's node, and never removes it.
            shutil.rmtree(self.logdir, ignore_errors=True)
        return {"report": _Sealed(report), "done": report.last}


class _Packs(Searcher):
    """Feeds Tune from the queue."""

    def __init__(self, coordinator: Coordinator, cluster: Cluster, checkpoint_seconds: float) -> None:
        super().__init__()
        self.coordinator, self.cluster, self.checkpoint_seconds = coordinator, cluster, checkpoint_seconds
        self.jobs: dict[str, Job] = {}
        self._stored: dict[str, Any] = {}

    def suggest(self, trial_id: str) -> Any:
        if not self.coordinator.queue:
            # A pack that is still out may come back unfinished, or start a follow-up.
            return None if self.jobs else Searcher.FINISHED
        job = self.jobs[trial_id] = self.coordinator.queue.take()
        memory = self.coordinator.queue.capacity.memory_per_core
        assignment = worker.Assignment(job, self.cluster.files, self.checkpoint_seconds, memory)
        sealed = {"assignment": _Sealed(assignment, self._send), "environment": _Sealed(self.cluster.environment)}
        return {"cpus": job.cpus, "gpus": job.gpus, **sealed}

    def _send(self, blob: blobs.Blob) -> tuple[Any, ...]:
        """Puts a large blob in Ray's object store, from which each node fetches it once for all its workers."""
        if len(blob.content) < _LEAST_STORED_BYTES:
            return blob.__reduce__()
        if blob.key not in self._stored:
            self._stored[blob.key] = ray.put(numpy.frombuffer(blob.content, numpy.uint8))
        return _fetched, (blob.key, self._stored[blob.key])

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Left to `_Listener`, which is told more."""


class _Listener(tune.Callback):
    """Feeds the coordinator from Tune."""

    def __init__(self, packs: _Packs) -> None:
        self.jobs, self.coordinator = packs.jobs, packs.coordinator
        self.health = HealthChecks(packs.cluster.nodes)
        self.error: Exception | None = None

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        report = result["report"].open()
        if isinstance(report, StoreError):
            self.error = report
            return
        self.health.check_devices(self.jobs[trial.trial_id], report.results)
        self._call(self.coordinator.receive, self.jobs[trial.trial_id], report.results)
        if report.last:
            del self.jobs[trial.trial_id]
            # Tune keeps every trial's settings and last result to the end.
            trial.config["assignment"].content = b""
            _remove_folder(trial)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # The trial's folder stays to the end: for a worker that died between packs, Tune writes the error twice.
        if job := self.jobs.pop(trial.trial_id, None):
            self._call(self.coordinator.worker_died, job, _cause_of_death(trial))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self.error:
            raise self.error
        self.coordinator.tick()
        self.health.check_activity(trials)

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        # A cluster outlives the sweep, and so would Tune's last snapshot.
        if trials:
            shutil.rmtree(trials[0].local_experiment_path, ignore_errors=True)

    def _call(self, action: Callable[..., None], *arguments: Any) -> None:
        """Tune would wrap an error from these callbacks in its own, so it waits for the end of the step."""
        try:
            action(*arguments)
        except Exception as error:
            self.error = error


class _InOrder(FIFOScheduler):
    """Tune's own FIFO scheduler looks through every trial there has ever been, at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: deque[Trial] = deque()

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.waiting.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        while self.waiting and self.waiting[0].status != Trial.PENDING:
            self.waiting.popleft()
        return self.waiting[0] if self.waiting else None


def schedule(coordinator: Coordinator, cluster: Cluster, checkpoint_seconds: float) -> None:
    """Returns when the queue is empty and every pack has come back."""
    # Tune keeps a worker only if a pack is already waiting for it, and an autoscaler sees only those that wait.
    least = 8 if forecast.cluster_address() else 2
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(min(max(coordinator.queue.capacity.slots, least), 64))
    packs = _Packs(coordinator, cluster, checkpoint_seconds)
    with workarounds.as_trial_errors():
        tune.run(
            PackTrainable,
            name="packs",
            num_samples=-1,
            search_alg=packs,
            scheduler=_InOrder(),
            callbacks=[_Listener(packs)],
            reuse_actors=True,
            storage_path=str(cluster.scratch / "tune"),
            trial_dirname_creator=_folder_name,
            raise_on_failed_trial=False,
            verbose=0,
        )


def _folder_name(trial: Trial) -> str:
    return trial.trial_id


def _cause_of_death(trial: Trial) -> str:
    # Not `trial.get_error()`, which looks for a copy of this file that Tune makes only with its snapshots.
    try:
        lines = Path(trial.error_file or "").read_text().strip().splitlines()
    except OSError:
        return "no cause was given"
    # Ray explains a kill for memory first, and any other death last.
    return next((line for line in lines if "low on memory" in line), lines[-1]).strip()[:500]


def _remove_folder(trial: Trial) -> None:
    """Tune makes one for each trial on the driver's node too."""
    if trial.local_path:
        shutil.rmtree(trial.local_path, ignore_errors=True)
