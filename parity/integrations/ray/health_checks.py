"""Notices what goes wrong on a cluster without raising an error, and would cost hours."""

import logging
import time

from ray.tune.experiment import Trial

from parity.core.result import Result
from parity.integrations.ray.nodes import Nodes
from parity.sweep import forecast
from parity.sweep.packing import Job

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 2.0


class HealthChecks:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._warned: set[str] = set()
        self._size = ""
        self._looked, self._idle_seconds = time.monotonic(), 0.0

    def check_devices(self, job: Job, results: dict[str, Result]) -> None:
        """Warns, once for each host, of a GPU that Ray counts and torch can't use."""
        for where in (result.environment for result in results.values() if job.gpus):
            if where.get("device", "").startswith("cpu") and where["host"] not in self._warned:
                self._warned.add(where["host"])
                log.warning(
                    "WARNING: %s declares a GPU that torch can't use, so it trains on its CPU, far more slowly. "
                    "Check `nvidia-smi` there, and that its driver is new enough for torch %s.",
                    where["host"],
                    where["torch"],
                )

    def check_activity(self, trials: list[Trial]) -> None:
        """Says when nodes come or go, and ends a sweep whose packs have had no worker for too long."""
        now = time.monotonic()
        if now - self._looked >= _SECONDS_BETWEEN_LOOKS:
            self._looked = now
            if forecast.cluster_address() and (size := self.nodes.size()) != self._size:
                self._size = size
                log.info("The cluster has %s.", size)
            # The newest first: those that run are near the end of a list of thousands.
            busy = any(trial.status == Trial.RUNNING for trial in reversed(trials))
            # By looks and not by the clock, which also runs while the driver sits out the store's outage.
            self._idle_seconds = 0.0 if busy else self._idle_seconds + _SECONDS_BETWEEN_LOOKS
            self.nodes.check_wait(self._idle_seconds)
