"""Ends what a driver started, however the driver ends. Ray's agents outlive a driver that is killed outright."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil

_MARK = "PARITY_STARTED_BY"


@contextmanager
def janitor() -> Iterator[None]:
    """Processes started inside the block inherit a mark, and a watcher kills its bearers when its input closes."""
    mark = uuid.uuid4().hex
    command = [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.main({mark!r})"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True),
        # Unless told not to, Ray's processes overwrite their environment when they set their titles.
        patch.dict(os.environ, {_MARK: mark, "SPT_NOENV": "1"}),
    ):
        yield


def main(mark: str) -> None:
    sys.stdin.read()
    deadline = time.monotonic() + 10
    # Again and again, since one of them may have been starting another.
    while _kill_bearers(mark) and time.monotonic() < deadline:
        time.sleep(0.05)


def _kill_bearers(mark: str) -> bool:
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                found = True
                process.kill()
    return found
