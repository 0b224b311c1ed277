"""What a worker process does with one pack."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from parity.core.files import Files
from parity.core.result import Result
from parity.sweep.packing import Job
from parity.training import allocator

# A report is a round trip to the driver, during which the device waits.
_SECONDS_BETWEEN_REPORTS = 2.0


@dataclass(frozen=True)
class Assignment:
    job: Job
    files: Files
    checkpoint_seconds: float
    memory_per_core: float


@dataclass(frozen=True)
class Report:
    results: dict[str, Result]
    last: bool


def reports(assignment: Assignment) -> Iterator[Report]:
    """Trains the pack, pausing now and then to hand over the results that have changed."""
    # Imported here because the driver imports this module too, and has no need of torch.
    import torch

    from parity.training.engine import Engine
    from parity.training.trainer import train

    job = assignment.job
    torch.set_num_threads(int(job.cpus))
    engine = Engine.on("cuda", job.gpus) if job.gpus and torch.cuda.is_available() else Engine.on("cpu")
    engine = replace(engine, host_memory=job.cpus * assignment.memory_per_core)
    changed: dict[str, Result] = {}
    due = time.monotonic() + _SECONDS_BETWEEN_REPORTS / 2
    for updates in train(job.runs, engine, assignment.files, assignment.checkpoint_seconds):
        changed |= updates
        # A run that took long is handed over at once, so that a kill can't cost it.
        precious = any(result.done and result.seconds > _SECONDS_BETWEEN_REPORTS for result in updates.values())
        if changed and (precious or time.monotonic() >= due):
            yield Report(changed, last=False)
            changed, due = {}, time.monotonic() + _SECONDS_BETWEEN_REPORTS
    allocator.release_freed_memory()
    if engine.device.type == "cuda":
        torch.cuda.empty_cache()
    yield Report(changed, last=True)
