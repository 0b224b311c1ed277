"""What runs will cost in time, memory and disk."""

import glob
import json
import logging
import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from parity.core import processes
from parity.core.disk_cache import processor, remembered
from parity.core.run import Run, packable
from parity.core.work import WIDTHS, Work, memory_need, most_in_cache, widths_up_to
from parity.errors import UserError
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


class _StepCost(NamedTuple):
    """A training step, in units of a device's rates. Fitted to 60 networks on a CPU, and only assumed for a GPU."""

    # For each multiply-add and each value of the forward pass, and for each layer.
    products: float
    activations: float
    calls: float


_FUSED, _PLAIN = _StepCost(4.2, 15, 44), _StepCost(3.5, 45, 100)
_PASSES_OVER_WEIGHTS, _OPTIMIZER_CALLS, _FORWARD_SHARE = 7.3, 18, 0.4
# A GPU's calls take several times as long, so the same Python is fewer of them. A graph saves most of a layer's.
_GPU_OPTIMIZER_CALLS, _GRAPH_CALLS = 4, 5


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
        if run.optimizer_spec is None:
            return work.fixed_multiply_adds / self.float32_rate
        fused, rate = _is_fused(run, work), self.mixed_rate if run.precision == "mixed" else self.float32_rate
        cost = _FUSED if fused else _PLAIN
        image = cost.products * (work.multiply_adds + work.idle_multiply_adds) / rate
        image += 4 * cost.activations * work.activations / self.bandwidth
        weights = 4 * _PASSES_OVER_WEIGHTS * (work.parameters + work.scratch) / self.bandwidth
        weights += work.fixed_multiply_adds / rate
        optimizer = (_GPU_OPTIMIZER_CALLS if self.gpus else _OPTIMIZER_CALLS) * self.call_seconds
        step = run.batch_size * image + weights + optimizer
        fits = WIDTHS[-1] if self.gpus else most_in_cache(work, run.batch_size)
        width = max(widths_up_to(fits)) if fused else 1
        evaluation = ((run.built_in("eval_images") or 10_000) * image + weights) * _FORWARD_SHARE
        setup = _SECONDS_PER_RUN + _SECONDS_PER_WEIGHT * work.parameters / width
        return run.steps * step + min(run.evals, run.steps) * evaluation + setup + self._calls(run, work) / width

    def pack_seconds(self, run: Run) -> float:
        """The time that a pack of such runs spends on calls that its members share."""
        return self._calls(run, work_of(run)) if _is_fused(run, work_of(run)) else 0.0

    def _calls(self, run: Run, work: Work) -> float:
        each = (_GRAPH_CALLS if self.gpus else _FUSED.calls) if _is_fused(run, work) else _PLAIN.calls
        return run.steps * each * (1 + work.layers) * self.call_seconds


def _is_fused(run: Run, work: Work) -> bool:
    return bool(work.fused and run.optimizer_spec and run.optimizer_spec.elementwise)


def memory(run: Run) -> float:
    return memory_need(work_of(run), run.settings.get("batch_size", 0))


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1


def local_memory() -> float:
    """Returns the bytes of memory that this machine has, or the limit of the container that this process is in."""
    limits = [psutil.virtual_memory().total]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        # A container without a limit has the word "max" there.
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


@cache
def local_device() -> Device:
    """Measured once, in another process, so that this one loads no torch and holds no GPU memory."""

    def calibrate() -> dict[str, Any]:
        child = processes.call("parity.training.calibration:main", capture_output=True, text=True)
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
class Shortage:
    """The number of runs that are forecast not to fit in memory, and the name and needs of the largest."""

    runs: int
    largest: str
    needed_bytes: float
    available_bytes: float
    on_gpu: bool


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
    shortage: Shortage | None = None


def forecast(runs: list[Run], device: Device, devices: int | None = None) -> Forecast:
    devices = devices or device.gpus or local_cores()
    total = longest = hungriest = heaviest = disk = 0.0
    packs = packable(runs)
    for pack in packs:
        run = pack[0]
        each = device.seconds(run)
        total, longest = total + each * len(pack), max(longest, each)
        hungriest, heaviest = max(hungriest, WORKER_BYTES + memory(run)), max(heaviest, work_of(run).parameters)
        disk += len(pack) * (_BYTES_PER_RUN + _BYTES_PER_EVAL * run.settings.get("evals", 1))
    seconds = max(total / devices, longest) + _START_SECONDS if runs else 0.0
    # Weights and three optimizer buffers, twice while a new checkpoint replaces the old.
    checkpoints = 2 * 16 * heaviest * min(devices, len(runs))
    return Forecast(device.name, devices, total, seconds, hungriest, disk, checkpoints, _shortage(packs, device))


def _shortage(packs: list[list[Run]], device: Device) -> Shortage | None:
    # This machine's memory says nothing about that of a cluster's nodes.
    host = math.inf if cluster_address() else local_memory()
    found = []
    for pack in packs:
        run = pack[0]
        on_gpu = bool(device.gpus and run.optimizer_spec)
        needed, available = (memory(run), device.gpu_memory) if on_gpu else (WORKER_BYTES + memory(run), host)
        if needed > available:
            found.append(Shortage(len(pack), run.name, needed, available, on_gpu))
    if not found:
        return None
    return replace(max(found, key=lambda one: one.needed_bytes), runs=sum(one.runs for one in found))


def cluster_address() -> str | None:
    """None when the sweep runs on this machine alone."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address
