"""Which runs go to a worker together, with how much of a machine, and in what order."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from parity.core.run import Run, packable
from parity.sweep.forecast import WORKER_BYTES, Device, memory

# Runs with different image streams share a pack only up to this size.
_LARGEST_PACK = 32
# Handing out a pack costs tens of milliseconds, so none is cut below this.
_LEAST_SECONDS = 1.5
# Packs that leave a GPU mostly idle share it, this many to a card.
_PACKS_PER_CARD = 4
# A pack whose step would take a GPU less than this spends its time launching kernels.
_LAUNCH_BOUND_SECONDS = 2e-3
# What a process holds on a GPU before any training.
_CONTEXT_BYTES = 1e9
# A run that was alone on a worker that died, this often with no progress between, has failed.
MOST_DEATHS = 3


@dataclass(frozen=True)
class Capacity:
    device: Device
    cpus: float
    gpus: float
    # Of the smallest node that trains.
    node_cpus: float
    node_memory: float

    @property
    def slots(self) -> int:
        return max(1, int(self.gpus or self.cpus))

    @property
    def memory_per_core(self) -> float:
        return self.node_memory / self.node_cpus


@dataclass(frozen=True)
class Job:
    """A pack, and the resources that it asks Ray for."""

    runs: list[Run]
    cpus: float
    gpus: float
    # Set when this pack has lost a worker before.
    retried: bool = False
    # Ids of runs that have left for another job.
    handed_on: set[str] = field(default_factory=set)


class PackQueue:
    """Longest first, and cut smaller as the work runs out, so that all devices finish at about one time."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self._waiting: list[tuple[float, int, float, list[Run] | Job]] = []
        self._order = itertools.count()
        self._seconds = 0.0
        self._deaths: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, runs: list[Run]) -> None:
        for group in packable(runs):
            each = self.capacity.device.seconds(group[0])
            for pack in _by_stream(group):
                self._push(each, pack)

    def take(self) -> Job:
        _, _, each, entry = heapq.heappop(self._waiting)
        if isinstance(entry, Job):
            return entry
        # Each part pays the pack's calls again, which must stay a small share of it.
        least = max(_LEAST_SECONDS, 3 * self.capacity.device.pack_seconds(entry[0]))
        fair = max(self._seconds / (2 * self.capacity.slots), least)
        # An SVM's runs share their whole cost, so cutting their pack would only repeat it.
        parts = 1 if entry[0].model_spec.fit else math.ceil(each * len(entry) / fair)
        size = math.ceil(len(entry) / max(parts, 1))
        self._seconds -= each * len(entry)
        if entry[size:]:
            self._push(each, entry[size:])
        return self._job(entry[:size], each)

    def retry_after_death(self, job: Job, unfinished: list[Run]) -> list[Run]:
        """Queues what a dead worker left, and returns the runs that are given up.

        A first death is put down to the machine. After that the pack is halved, to find a run that kills.
        """
        if len(unfinished) == 1:
            self._deaths[unfinished[0].id] += 1
            if self._deaths[unfinished[0].id] >= MOST_DEATHS:
                return unfinished
        half = len(unfinished) // 2 if job.retried else 0
        for runs in (unfinished[:half], unfinished[half:]):
            if runs:
                self._push_first(Job(runs, job.cpus, job.gpus, retried=True))
        return []

    def note_progress(self, run_id: str) -> None:
        """A run that gets further between deaths is unlucky, not at fault."""
        self._deaths.pop(run_id, None)

    def retry_on_whole_card(self, job: Job, run: Run) -> bool:
        """Queues a run that ran out of memory on a shared GPU. False if it had the card to itself."""
        if 0 < job.gpus < 1:
            job.handed_on.add(run.id)
            self._push_first(Job([run], job.cpus, 1))
        return 0 < job.gpus < 1

    def _push(self, each: float, runs: list[Run]) -> None:
        self._seconds += each * len(runs)
        # By the time of one run and not of the pack: a pack can be cut to fit at the end, and a run can't.
        heapq.heappush(self._waiting, (-each, next(self._order), each, runs))

    def _push_first(self, job: Job) -> None:
        heapq.heappush(self._waiting, (-math.inf, next(self._order), 0.0, job))

    def _job(self, runs: list[Run], each: float) -> Job:
        run, capacity = runs[0], self.capacity
        if capacity.gpus and run.optimizer_spec:
            room = 0.8 * capacity.device.gpu_memory / _PACKS_PER_CARD - _CONTEXT_BYTES
            small = memory(run) * len(runs) <= room and each / run.steps * len(runs) < _LAUNCH_BOUND_SECONDS
            # Ray fills one card before it starts on the next, so the last few packs each take a whole one.
            plenty = len(self._waiting) >= _PACKS_PER_CARD * capacity.gpus
            return Job(runs, 1, 1 / _PACKS_PER_CARD if small and plenty else 1)
        # Cores stand in for memory. Powers of two keep the kinds of request few, so that workers are reused.
        cores = (memory(run) + WORKER_BYTES) / capacity.memory_per_core
        return Job(runs, min(2 ** max(0, math.ceil(math.log2(cores))), capacity.node_cpus), 0)


def _by_stream(runs: list[Run]) -> list[list[Run]]:
    """Packs that keep the runs of an image stream together, and join streams that have few."""
    streams = defaultdict(list)
    for run in runs:
        streams[run.stream].append(run)
    packs: list[list[Run]] = [[]]
    for stream in streams.values():
        for start in range(0, len(stream), _LARGEST_PACK):
            part = stream[start : start + _LARGEST_PACK]
            if len(packs[-1]) + len(part) > _LARGEST_PACK:
                packs.append([])
            packs[-1] += part
    return packs
