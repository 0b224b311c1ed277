"""A cluster's nodes: which there are, which may still come, and waiting for the first that can train."""

import json
import logging
import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray

from parity.errors import UserError, describe
from parity.sweep import forecast
from parity.sweep.packing import Capacity

log = logging.getLogger(__name__)
# A new worker first installs torch, and its CUDA libraries.
_DEFAULT_WAIT_SECONDS = 1200
_ON_CPUS = "PARITY_CLUSTER_DEVICE=cpu trains on its CPUs"
_LOGS = "`ray monitor CLUSTER.yaml` shows why a worker doesn't join, and PARITY_CLUSTER_WAIT sets the wait in seconds"


@dataclass(frozen=True)
class Nodes:
    on_gpus: bool
    # How many nodes the cluster has at its fullest, if that is known.
    most: int | None = None
    # How long a sweep waits while no node can take a pack.
    wait_seconds: float = math.inf

    def capacity(self, device: forecast.Device) -> Capacity:
        """Counts the nodes that may still come, so that packs are cut for them and an autoscaler is asked for them."""
        alive = _alive()
        nodes = [node for node in alive if node.get("CPU")]
        absent = max(0, (self.most or 0) - len(alive))

        def total(resource: str) -> float:
            amounts = [node[resource] for node in nodes if node.get(resource)]
            # Never 0: while every GPU is away, packs must wait for one, and not settle for a CPU.
            return sum(amounts) + absent * min(amounts, default=1) or 1

        return Capacity(
            device,
            cpus=total("CPU"),
            gpus=total("GPU") if self.on_gpus else 0,
            node_cpus=min((node["CPU"] for node in nodes), default=1),
            node_memory=min((node.get("memory", 1e9) for node in nodes), default=1e9),
        )

    def size(self) -> str:
        alive = _alive()
        devices = sum(node.get(self.resource, 0) for node in alive)
        return (
            f"{len(alive)}{f' of {self.most}' if self.most else ''} node(s) up, with {devices:.0f} {self.resource}(s)"
        )

    def training_ids(self) -> list[str]:
        """Ray's ids of the nodes that can take a pack now."""
        return [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(self.resource)]

    def measure(self) -> forecast.Device:
        """The device of a node that will train. Asking for one is also what makes an autoscaler start the first."""
        task = ray.remote(_local_device).options(num_gpus=int(self.on_gpus)).remote()
        began, told = time.monotonic(), False
        while not ray.wait([task], timeout=0.5)[0]:
            alive, waited = _alive(), time.monotonic() - began
            if not any(node.get(self.resource) for node in alive):
                if self.most and len(alive) >= self.most:
                    advice = f"check `nvidia-smi` on them; {_ON_CPUS}" if self.on_gpus else "give one some"
                    raise UserError(f"all {len(alive)} node(s) are up, and none has a {self.resource}: {advice}")
                if not told:
                    log.info("Waiting up to %.0f s for a node with a %s.", self.wait_seconds, self.resource)
                told = True
            self.check_wait(waited)
        try:
            return ray.get(task)
        except ray.exceptions.RayError as error:
            raise UserError(f"a worker can't start: {describe(getattr(error, 'cause', None) or error):.500}") from error

    def check_wait(self, seconds: float) -> None:
        """Gives up once nothing has trained for too long."""
        if seconds > self.wait_seconds:
            has_one = any(node.get(self.resource) for node in _alive())
            trouble = f"no {self.resource} came free" if has_one else f"no node with a {self.resource} joined"
            raise UserError(f"{trouble} in {self.wait_seconds:.0f} s. The same command resumes. {_LOGS}")

    @property
    def resource(self) -> str:
        return "GPU" if self.on_gpus else "CPU"


def survey() -> Nodes:
    """Of the cluster that this process has joined."""
    wanted = os.environ.get("PARITY_CLUSTER_DEVICE", "").strip().lower()
    if wanted not in ("", "gpu", "cpu"):
        raise UserError(f"PARITY_CLUSTER_DEVICE must be gpu or cpu, not {wanted!r}")
    wait = os.environ.get("PARITY_CLUSTER_WAIT", "").strip() or str(_DEFAULT_WAIT_SECONDS)
    if not wait.isdecimal():
        raise UserError(f"PARITY_CLUSTER_WAIT must be a whole number of seconds, not {wait!r}")
    on_gpus = wanted == "gpu" if wanted else any(node.get("GPU") for node in _alive())
    if not (on_gpus or wanted):
        log.warning("No node has a GPU, so this sweep trains on CPUs. PARITY_CLUSTER_DEVICE=gpu waits for one.")
    return Nodes(on_gpus, _most_nodes(), int(wait))


def _local_device() -> forecast.Device:
    """Ray takes only a plain function, and not a cached one."""
    return forecast.local_device()


def _alive() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _most_nodes() -> int | None:
    """From the settings that `ray up` leaves on its head. Despite the name, they are JSON."""
    with suppress(OSError, ValueError, KeyError):
        return 1 + int(json.loads((Path.home() / "ray_bootstrap_config.yaml").read_text())["max_workers"])
    return None
