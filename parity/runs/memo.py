"""Facts about this machine that are slow to find out, kept in the user's cache folder."""

import json
import os
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from parity.runs.run import digest

Fact = TypeVar("Fact")
# Raise this when a change to the fast paths outdates the timings that users have cached.
_GENERATION = 1


@cache
def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "parity-sweep"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def remembered(question: object, find: Callable[[], Fact]) -> Fact:
    """`find()`, called once per machine and question. Both must survive a trip through JSON."""
    # The host is part of the key because a lab's hosts often share one home folder.
    path = cache_folder() / f"{digest(_GENERATION, platform.node(), question)}.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            draft = path.with_suffix(".tmp")
            draft.write_text(json.dumps(find()))
            draft.replace(path)
    return json.loads(path.read_text())
