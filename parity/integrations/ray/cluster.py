"""A connection to Ray: the cluster named by RAY_ADDRESS, or else a private one on this machine."""

import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock, Timeout

import parity
from parity.core import temporary
from parity.core.files import Files
from parity.core.run import Run
from parity.core.version import code_version
from parity.errors import UserError, describe
from parity.integrations.ray import set_switches, workarounds
from parity.integrations.ray.nodes import Nodes, survey
from parity.integrations.ray.relay import relaying
from parity.store.store import ENDPOINT_VARIABLES, Store
from parity.sweep import forecast
from parity.sweep.packing import Capacity

log = logging.getLogger(__name__)
# Where S3 is. Keys are never sent: a worker that has none goes through the relay.
_S3_VARIABLES = (*ENDPOINT_VARIABLES, "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED")
# One for the process, since Ray keeps the first that it reads.
_TOKEN = secrets.token_hex(32)
_SCRATCH_PREFIX = "parity-"
# Ray puts sockets about 65 characters below its folder, and a socket's path may have 103.
_LONGEST_TEMP_FOLDER = 18


@dataclass
class Cluster:
    nodes: Nodes
    device: forecast.Device
    # The store, as workers reach it.
    files: Files
    # Deleted when the connection ends.
    scratch: Path
    # Variables that workers set before they train.
    environment: dict[str, str]

    def capacity(self) -> Capacity:
        """As it is now: nodes come and go."""
        return self.nodes.capacity(self.device)


@contextmanager
def connect(store: Store, runs: Iterable[Run] = ()) -> Iterator[Cluster]:
    address = forecast.cluster_address()
    if ray.is_initialized():
        raise UserError(
            "this process already uses Ray, and a sweep makes its own connection: call ray.shutdown() first"
        )
    set_switches()
    # Ray puts in a hook of its own.
    hook = temporary.attribute(sys, "excepthook", sys.excepthook)
    with _scratch() as scratch, hook, nullcontext() if address else workarounds.on_loopback():
        try:
            with _join(address, store, scratch) if address else nullcontext(_start(store, scratch, runs)) as cluster:
                yield cluster
        finally:
            ray.shutdown()


def _init(**options: Any) -> None:
    ray.init(logging_level=logging.ERROR, **options)
    # Tune logs a dead worker with its traceback. The driver says it in a line, and the ledger has the rest.
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)


@contextmanager
def _join(address: str, store: Store, scratch: Path) -> Iterator[Cluster]:
    # Workers run this process's copy of the package, whichever was installed on their nodes.
    package = {"py_modules": [str(Path(parity.__file__).parent)], "excludes": ["__pycache__"]}
    shared = {name: os.environ[name] for name in _S3_VARIABLES if name in os.environ}
    try:
        _knock(address)
        _init(address=address, runtime_env={**package, "env_vars": shared})
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(
            f"can't join the Ray cluster at RAY_ADDRESS={address} ({describe(error):.300}): `ray up` starts it"
        ) from error
    log.info("Joined Ray at %s. Every node runs parity-sweep %s.", address, code_version())
    nodes = survey()
    with relaying(store) as files:
        yield Cluster(nodes, nodes.measure(), files, scratch, {})


def _knock(address: str) -> None:
    """Ray would try a head that is down for many minutes."""
    if "://" in address:
        raise UserError("the driver must run on a node of the cluster: use `ray submit`, or give HOST:PORT")
    host, _, port = address.rpartition(":")
    if port.isdecimal():
        socket.create_connection((host.strip("[]"), int(port)), timeout=20).close()


def _start(store: Store, scratch: Path, runs: Iterable[Run]) -> Cluster:
    shipments = {id(run.shipment): run.shipment for run in runs if run.shipment}.values()
    blobs = {blob.key: len(blob.content) for shipment in shipments for blob in shipment.blobs}
    device = forecast.local_device()
    home = str(Path.home())
    # A token of its own keeps other users of the machine out, and Ray from writing one into the real HOME.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_TOKEN)
    with workarounds.private_head(scratch):
        _init(
            address="local",
            # Ray counts a container's quota, but not the cores that `taskset` or Slurm leave to a process.
            num_cpus=forecast.local_cores() if forecast.local_cores() != os.cpu_count() else None,
            num_gpus=device.gpus,
            include_dashboard=False,
            # Only settings and results pass through it, and what a user's script holds.
            object_store_memory=100 * 2**20 + int(1.1 * sum(blobs.values())),
            # Ray opens its own folder to every user, so that folder lies inside the private one.
            _temp_dir=str(scratch / "ray"),
        )
    return Cluster(Nodes(on_gpus=device.gpus > 0), device, store, scratch, {"HOME": home})


@contextmanager
def _scratch() -> Iterator[Path]:
    """A private folder for Ray's logs and Tune's files. Also removes those that killed drivers left."""
    parent = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER else "/tmp")
    for marker in parent.glob(f"{_SCRATCH_PREFIX}*/parity-driver"):
        with suppress(Timeout, OSError):
            if marker.stat().st_uid == os.getuid():
                with FileLock(marker.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(marker.parent, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    try:
        with FileLock(folder / "parity-driver.lock"):
            (folder / "parity-driver").touch()
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
