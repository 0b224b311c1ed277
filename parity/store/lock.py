"""One driver at a time on a store, and a way for readers to tell whether there is one."""

import json
import logging
import os
import platform
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from parity.errors import StoreError, UserError
from parity.store.store import MissingFile, Store

log = logging.getLogger(__name__)
# An object store has no locks, so a driver there renews a lease. One that misses this many seconds is dead.
LEASE_SECONDS = 20.0
# For how long a driver and its workers sit out an object store's outage.
OUTAGE_SECONDS = 600.0
_FOLDER = "drivers"
# Names the lease of the driver that took the store last.
_OWNER = "owner"


class StoreInUse(UserError):
    def __init__(self, store: Store, holder: dict[str, Any]) -> None:
        who = "`{purpose}` (process {pid} on {host})".format(**holder) if holder else "another driver"
        super().__init__(f"the store {store} is in use by {who}: wait for it, stop it, or choose another --store")


@contextmanager
def claim(store: Store, purpose: str) -> Iterator[Callable[[], None]]:
    """Holds the store for writing. Yields a check, which raises if another driver has taken over since."""
    store.identity()
    mine = f"{_FOLDER}/{uuid.uuid4().hex}.json"
    with (_file_lock if store.path else _lease)(store, mine, purpose) as check:
        for name in set(_entries(store)) - {mine}:
            store.delete(name)
        store.create()
        yield check


def has_driver(store: Store) -> bool:
    holders = _holders(store)
    if not holders or not store.path:
        return any(time.time() - holder["time"] < LEASE_SECONDS for holder in holders.values())
    try:
        with FileLock(store.path / "driver.lock", timeout=0):
            return False
    # Someone who may only read the store can't try the lock, and takes the driver's word.
    except (Timeout, OSError):
        return True


def own_entry(store: Store) -> str:
    """The name of the file in which this process says that it holds the store."""
    me = (os.getpid(), platform.node())
    return next(name for name, holder in _holders(store).items() if (holder["pid"], holder["host"]) == me)


def _announce(store: Store, mine: str, purpose: str) -> None:
    holder = {"purpose": purpose, "pid": os.getpid(), "host": platform.node(), "time": time.time()}
    # Always one length: a reader asks an object store for the size first, and for that many bytes later.
    store.write(mine, json.dumps(holder).ljust(4096).encode())


def _entries(store: Store) -> list[str]:
    """Only our own names: a store may share its folder with a user's files."""
    return [name for name in store.names(_FOLDER) if re.fullmatch(rf"{_FOLDER}/[0-9a-f]{{32}}\.json", name)]


def _holders(store: Store) -> dict[str, dict[str, Any]]:
    holders = {}
    for name in _entries(store):
        with suppress(MissingFile, ValueError):
            holders[name] = json.loads(store.read(name))
    return holders


@contextmanager
def _file_lock(store: Store, mine: str, purpose: str) -> Iterator[Callable[[], None]]:
    """The kernel frees this lock when its holder dies, however it dies."""
    assert store.path is not None
    # The wait outlasts a reader's look at the lock.
    lock = FileLock(store.path / "driver.lock", timeout=2)
    try:
        lock.acquire()
    except Timeout:
        raise StoreInUse(store, next(iter(_holders(store).values()), {})) from None
    except OSError as error:
        raise StoreError(f"can't write to the store {store}: {error.strerror}") from error
    try:
        _announce(store, mine, purpose)
        yield lambda: None
    finally:
        with suppress(StoreError):
            store.delete(mine)
        lock.release()


@contextmanager
def _lease(store: Store, mine: str, purpose: str) -> Iterator[Callable[[], None]]:
    """Each driver writes its lease and then reads the others', so of two at once, at least one sees the other."""
    stop, held, lost = threading.Event(), threading.Event(), threading.Event()
    # It gives up at once, so a renewal that an outage held up is never sent after another driver took over.
    hasty = Store(store.location)

    def renew() -> None:
        while not stop.wait(LEASE_SECONDS / 8):
            with suppress(StoreError):
                if held.is_set() and hasty.read(_OWNER).decode() != mine:
                    return lost.set()
                _announce(hasty, mine, purpose)

    def check() -> None:
        if lost.is_set():
            raise StoreError(f"another driver took over the store {store} while this one couldn't reach it")

    _announce(store, mine, purpose)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        _outwait(store, mine)
        store.write(_OWNER, mine.encode())
        held.set()
        # Only now: a store that has never worked is more likely misspelt than down.
        store.patience = OUTAGE_SECONDS
        yield check
    finally:
        store.patience = 0
        stop.set()
        renewer.join()
        # A lease that stays only makes the next driver wait.
        with suppress(StoreError):
            store.delete(mine)


def _outwait(store: Store, mine: str) -> None:
    """Watches other leases for a sign of life. This compares no clocks, which differ between hosts."""
    before = {name: holder for name, holder in _holders(store).items() if name != mine}
    if before:
        log.info("Another driver left a lease on the store; waiting %.0f s to see if it is alive", LEASE_SECONDS)
    deadline = time.monotonic() + LEASE_SECONDS
    while before and time.monotonic() < deadline:
        time.sleep(LEASE_SECONDS / 20)
        now = _holders(store)
        before = {name: holder for name, holder in before.items() if name in now}
        for name, holder in before.items():
            if now[name] != holder:
                raise StoreInUse(store, holder)
