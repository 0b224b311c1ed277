"""The store, for a cluster's workers: directly where they reach it, and otherwise through the driver's node."""

import logging
import platform
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, TypeVar, cast

import ray
import tenacity
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parity.core.files import Files
from parity.errors import StoreError, describe
from parity.store import lock
from parity.store.store import Store

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")
# A checkpoint can have gigabytes, and Ray's object store holds no more of it than this.
CHUNK_BYTES = 2**23
# A transfer that has been silent for this long belongs to a worker that died. In the store's outage, a live
# worker's call can wait for a thread until the outage ends.
_ABANDONED_SECONDS = lock.OUTAGE_SECONDS + 300
# These span three minutes. By then Ray has given up a node that is cut off, and its packs go on elsewhere.
_MOST_TRIES = 16
_THREADS = 16


class Relay:
    """Runs on the driver's node, and dies with the driver. It holds files open while workers move their chunks."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._open: dict[str, tuple[AbstractContextManager[BinaryIO], BinaryIO]] = {}
        self._used: dict[str, float] = {}

    def names(self, folder: str) -> list[str]:
        return self.store.names(folder)

    def delete(self, name: str) -> None:
        self.store.delete(name)

    def open(self, name: str, to_write: bool) -> str:
        self.abandon(_ABANDONED_SECONDS)
        transfer, block = uuid.uuid4().hex, self.store.writing(name) if to_write else self.store.reading(name)
        self._open[transfer], self._used[transfer] = (block, block.__enter__()), time.monotonic()
        return transfer

    def read(self, transfer: str) -> bytes:
        with self._using(transfer) as file:
            return file.read(CHUNK_BYTES)

    def write(self, transfer: str, chunk: bytes) -> None:
        with self._using(transfer) as file:
            file.write(chunk)

    def close(self, transfer: str, error: Exception | None = None) -> None:
        """With an error, a file that was being written is dropped."""
        self._used.pop(transfer, None)
        block, _ = self._open.pop(transfer)
        block.__exit__(type(error) if error else None, error, None)

    def abandon(self, seconds: float) -> None:
        for transfer, used in list(self._used.items()):
            if time.monotonic() - used >= seconds:
                with suppress(KeyError, StoreError):
                    self.close(transfer, TimeoutError())

    @contextmanager
    def _using(self, transfer: str) -> Iterator[BinaryIO]:
        _, file = self._open[transfer]
        self._used[transfer] = time.monotonic()
        try:
            yield file
        except OSError as error:
            # The store turns this into a message that names itself.
            self.close(transfer, error)
            raise


class _Relayed:
    """`Files` by way of the relay. Files pass through this node's temporary folder, since torch must seek in them."""

    def __init__(self, relay: str) -> None:
        self.relay = relay

    def names(self, folder: str) -> list[str]:
        return _persistently(lambda: self._call("names", folder))

    def delete(self, name: str) -> None:
        _persistently(lambda: self._call("delete", name))

    @contextmanager
    def reading(self, name: str) -> Iterator[BinaryIO]:
        with _spool() as file:
            _persistently(lambda: self._download(name, file))
            file.seek(0)
            yield file

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        with _spool() as file:
            yield file
            _persistently(lambda: self._upload(file, name))

    def _download(self, name: str, file: BinaryIO) -> None:
        file.seek(0)
        file.truncate()
        transfer = self._call("open", name, False)
        while chunk := self._call("read", transfer):
            file.write(chunk)
        self._call("close", transfer)

    def _upload(self, file: BinaryIO, name: str) -> None:
        file.seek(0)
        transfer = self._call("open", name, True)
        while chunk := file.read(CHUNK_BYTES):
            self._call("write", transfer, chunk)
        self._call("close", transfer)

    def _call(self, method: str, *arguments: object) -> Any:
        return ray.get(getattr(_handle(self.relay), method).remote(*arguments))


def _persistently(exchange: Callable[[], Answer]) -> Answer:
    """If the connection breaks, all of it is repeated, since Ray can't say whether the last call ran."""
    broken = tenacity.retry_if_exception_type(ray.exceptions.ActorUnavailableError)
    stop, wait = tenacity.stop_after_attempt(_MOST_TRIES), tenacity.wait_exponential(multiplier=0.25, max=20)
    try:
        return tenacity.Retrying(retry=broken, stop=stop, wait=wait, reraise=True)(exchange)
    except (ray.exceptions.RayError, ValueError) as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, StoreError):
            raise cause from None
        # As any other error, it would count against the run.
        raise StoreError(f"{platform.node()} lost its way to the store: {describe(cause):.200}") from error


@cache
def _handle(relay: str) -> Any:
    return ray.get_actor(relay)


@contextmanager
def _spool() -> Iterator[BinaryIO]:
    try:
        with tempfile.TemporaryFile() as file:
            yield cast(BinaryIO, file)
    except OSError as error:
        place = f"{tempfile.gettempdir()} on {platform.node()}"
        raise StoreError(f"can't pass a checkpoint through {place}: {error.strerror}") from error


@dataclass(frozen=True)
class Route:
    """Sent to workers in place of `Files`. Unpickled there, it becomes the best way to the store."""

    location: str
    patience: float
    # The driver's own entry in the store. A copy of the store, at the same path on another node, lacks it.
    proof: str
    relay: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _choose, (self.location, self.patience, self.proof, self.relay)


@cache
def _choose(location: str, patience: float, proof: str, relay: str) -> Files:
    try:
        store = Store(location)
        if store.exists(proof):
            # It may be mounted, or granted, for reading only.
            trial = f"checkpoints/{uuid.uuid4().hex}.trial"
            store.write(trial, b"")
            store.delete(trial)
            store.patience = patience
            return store
        cause = "it finds other files there"
    except StoreError as error:
        cause = str(error)
    if "://" in location:
        log.warning("%s can't use the store, so its checkpoints go through the head. (%s)", platform.node(), cause)
    return _Relayed(relay)


@contextmanager
def relaying(store: Store) -> Iterator[Files]:
    """For the holder of the store's lock. What it yields works only in a worker that it is sent to."""
    name = f"relay-{uuid.uuid4().hex}"
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"name": name, "num_cpus": 0, "scheduling_strategy": here, "max_concurrency": _THREADS}
    relay: Any = ray.remote(Relay).options(**options).remote(store)
    yield cast(Files, Route(store.location, store.patience, lock.own_entry(store), name))
    with suppress(ray.exceptions.RayError):
        ray.get(relay.abandon.remote(0), timeout=10)
