"""What runs will cost in time, memory and disk."""

import glob
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import psutil

from parity.errors import UserError
from parity.runs.memo import processor, remembered
from parity.runs.run import Run, packable
from parity.runs.work import CACHED_VALUES, memory_need, values_touched
from parity.training.tracing import work_of

log = logging.getLogger(__name__)
# Python, torch and Ray, before any training.
WORKER_BYTES = 0.7e9
# Starting Ray and the workers, and stopping them.
_START_SECONDS = 9.0
# What a run leaves in the ledger and in MLflow's database, and the core time that writing it takes.
_BYTES_PER_RUN, _BYTES_PER_EVAL, _SECONDS_PER_RUN = 9_000, 1_400, 0.02
# Drawing a starting weight, finding memory for it, and the diagnostic summary. A pack on a GPU shares most of it.
_SECONDS_PER_WEIGHT = 6e-8


@dataclass(frozen=True)
class Device:
    """One CPU core, or one GPU. Rates are in multiply-adds and bytes a second."""

    name: str
    gpus: int
    gpu_memory: float
    float32_rate: float
    mixed_rate: float
    bandwidth: float
    call_seconds: float

    def seconds(self, run: Run) -> float:
        """The time that `run` takes as one of a full pack."""
        work = work_of(run)
        if run.method is None:
            return work.fixed_multiply_adds / self.float32_rate
        rate = self.mixed_rate if run.precision == "mixed" else self.float32_rate
        image = work.multiply_adds / rate / 0.8 + 4 * 6 * work.activations / self.bandwidth
        weights = 4 * (8 * work.parameters + 4 * work.scratch) / self.bandwidth + work.fixed_multiply_adds / rate / 2
        step = 3 * run.batch_size * image + weights + 4 * self.call_seconds
        width = 18 if self.gpus else max(1, min(18, CACHED_VALUES / values_touched(work, run.batch_size)))
        evaluation = run.eval_images * image + weights / 3
        setup = _SECONDS_PER_RUN + _SECONDS_PER_WEIGHT * work.parameters / width
        return run.steps * step + min(run.evals, run.steps) * evaluation + setup + self.pack_seconds(run) / width

    def pack_seconds(self, run: Run) -> float:
        """The time that a pack of such runs spends on calls, however few its members. A GPU's graph saves most."""
        calls = (5 if self.gpus else 50) * (1 + work_of(run).layers)
        return run.steps * calls * self.call_seconds if run.method else 0.0


def memory(run: Run) -> float:
    return memory_need(work_of(run), run.settings.get("batch_size", 0))


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1


@cache
def local_device() -> Device:
    """Measured once, in another process, so that this one loads no torch and holds no GPU memory."""

    def calibrate() -> dict[str, Any]:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "parity.training.calibration"], capture_output=True, text=True
        )
        if child.returncode:
            cause = child.stderr.strip().rpartition("\n")[2] or f"exit code {child.returncode}"
            raise UserError(f"torch can't compute on this machine: {cause}")
        return json.loads(child.stdout.splitlines()[-1])

    cards = (sorted(glob.glob("/dev/nvidia[0-9]*")), os.environ.get("CUDA_VISIBLE_DEVICES"))
    rates: dict[str, Any] = remembered(("device", processor(), cards, version("torch")), calibrate)
    # A GPU that torch couldn't use then may have been mended since.
    if cards[0] and cards[1] not in ("", "-1") and not rates["gpus"] and not (rates := calibrate())["gpus"]:
        log.warning("This machine has a GPU that torch can't use, so runs train on its CPUs. Check its driver.")
    return Device(**rates)


@dataclass(frozen=True)
class Forecast:
    device: str
    devices: int
    device_seconds: float
    seconds: float
    # Of a worker that trains the hungriest run.
    memory_bytes: float
    # What stays in the store, and what checkpoints add at most while the sweep runs.
    disk_bytes: float
    checkpoint_bytes: float


def forecast(runs: list[Run], device: Device, devices: int | None = None) -> Forecast:
    devices = devices or device.gpus or local_cores()
    total = longest = hungriest = heaviest = disk = 0.0
    for pack in packable(runs):
        run = pack[0]
        each = device.seconds(run)
        total, longest = total + each * len(pack), max(longest, each)
        hungriest, heaviest = max(hungriest, WORKER_BYTES + memory(run)), max(heaviest, work_of(run).parameters)
        disk += len(pack) * (_BYTES_PER_RUN + _BYTES_PER_EVAL * run.settings.get("evals", 1))
    seconds = max(total / devices, longest) + _START_SECONDS if runs else 0.0
    # Weights and three optimizer buffers, twice while a new checkpoint replaces the old.
    return Forecast(device.name, devices, total, seconds, hungriest, disk, 2 * 16 * heaviest * min(devices, len(runs)))


def cluster_address() -> str | None:
    """None when the sweep runs on this machine alone."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address
