"""Ends the processes that a command started, however the command ends.

Left alone, Ray's agents and MLflow's server outlive a parent that is killed outright.
"""

import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from parity.core import processes, temporary


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Marks each process that starts inside the block. A watcher kills them when the block or this process ends."""
    # The mark is a variable's name and not its value, so that a process inside two such blocks bears both.
    mark = f"PARITY_STARTED_BY_{uuid.uuid4().hex}"
    with (
        processes.start(
            f"{__name__}:main", mark, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        ),
        # Unless told not to, Ray's processes overwrite their environment when they set their titles.
        temporary.environment(**{mark: "1"}, SPT_NOENV="1"),
    ):
        yield


def main(mark: str) -> None:
    """Runs in the watcher's process."""
    sys.stdin.read()
    deadline = time.monotonic() + 10
    # Again and again, since one of them may have been starting another.
    while _kill_bearers(mark) and time.monotonic() < deadline:
        time.sleep(0.05)


def _kill_bearers(mark: str) -> bool:
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if mark in process.environ():
                found = True
                process.kill()
    return found
