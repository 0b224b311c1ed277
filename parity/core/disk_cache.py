"""Facts about this machine that are slow to find out, kept in the user's cache folder.

Nothing there is trusted: an entry that isn't as it was written is found out again.
"""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from parity.core.run import digest
from parity.errors import UserError

Fact = TypeVar("Fact")
# Raise this when a change to the fast paths outdates the timings that users have cached.
_GENERATION = 3


@cache
def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "parity-sweep"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise UserError(f"can't write to the cache folder {folder}: set XDG_CACHE_HOME to a folder of your own")
    return folder


def cache_subfolder(*names: str) -> Path:
    """Returns a folder below the cache folder, made if need be in the place of whatever else had its name."""
    folder = cache_folder()
    for name in names:
        if not (folder := folder / name).is_dir():
            folder.unlink(missing_ok=True)
            folder.mkdir(exist_ok=True)
    return folder


def cache_lock(name: str) -> FileLock:
    """Returns a lock that all of this user's processes share."""
    return FileLock(_cache_file(f"{name}.lock"))


def remembered(question: object, find: Callable[[], Fact]) -> Fact:
    """Returns `find()`, which is called once per machine and question. Both must survive a trip through JSON."""
    # The host is part of the key because a lab's hosts often share one home folder.
    name = f"{digest(_GENERATION, platform.node(), question)}.json"
    return json.loads(remembered_bytes(name, lambda: json.dumps(find()).encode()))


def remembered_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """Returns `make()`, which is called only if the cache has no sound file of this name."""

    def checksum(content: bytes) -> bytes:
        return hashlib.sha256(name.encode() + content).hexdigest().encode()

    with cache_lock(name):
        path = _cache_file(name)
        with suppress(FileNotFoundError):
            written, _, content = path.read_bytes().partition(b"\n")
            if written == checksum(content):
                return content
        content = make()
        # On a full disk the answer is still good for now.
        with suppress(OSError):
            path.write_bytes(checksum(content) + b"\n" + content)
    return content


def _cache_file(name: str) -> Path:
    """Returns a path in the cache folder, after removing anything there but a plain file that can be used."""
    path = cache_folder() / name
    if path.is_symlink() or (path.exists() and not (path.is_file() and os.access(path, os.R_OK | os.W_OK))):
        with suppress(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return path
