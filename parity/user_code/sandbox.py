"""A process of its own for dry runs, so that code which exits, crashes or hangs leaves the driver as it was."""

import atexit
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, NamedTuple

import psutil

from parity.core import blobs, processes
from parity.core.run import Run
from parity.core.settings import Setting, positive
from parity.errors import UserError

# Code hangs if it neither computes nor reads for this many seconds, or computes for a few times as long.
_PATIENCE = Setting("PARITY_PATIENCE", positive, 60.0)
_TIMES_WHILE_COMPUTING = 3
# The process ends when it has had nothing to do for this long, and gives back its memory.
IDLE_SECONDS = 40.0
# The phase in which data is made, which may compute for as long as it likes.
LOADING = "loading its data"


class Outcome(NamedTuple):
    problem: str | None = None
    hangs: bool = False


class _Sandbox:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            # It ends when its input closes, which happens however this process ends.
            self.process = processes.start(
                "parity.user_code.trials:serve",
                str(theirs.fileno()),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.last_used = time.monotonic()
        self._sent: set[str] = set()

    def call(self, trial: str, run: Run, hear: Callable[[str, Any], None]) -> Outcome:
        patience = float(_PATIENCE.parse(os.environ.get(_PATIENCE.name) or _PATIENCE.default))
        most_memory = psutil.virtual_memory().available / 2
        self.connection.send((os.getcwd(), dict(os.environ), blobs.dumps((trial, run), self._send)))
        phase, began, moved, seen = "starting", time.monotonic(), time.monotonic(), (0.0, 0)
        while True:
            if self.connection.poll(0.2):
                kind, value = self.connection.recv()
                if kind == "done":
                    self.last_used = time.monotonic()
                    return Outcome(value)
                if kind == "phase":
                    phase, began, moved = value, time.monotonic(), time.monotonic()
                else:
                    hear(kind, value)
                continue
            now, (seconds, traffic, memory) = time.monotonic(), self._usage()
            if traffic != seen[1] or phase == "starting":
                began = moved = now
            elif seconds - seen[0] > 0.01:
                moved, began = now, now if phase == LOADING else began
            seen = seconds, traffic
            if memory > most_memory:
                raise _GivenUp(Outcome("it is too large to be tried in this machine's memory"))
            if now - moved > patience or now - began > _TIMES_WHILE_COMPUTING * patience:
                advice = f"If it only needs longer, set {_PATIENCE.name} to more than {patience:g} seconds"
                # A step that is still computing may be quick on a GPU.
                hangs = phase == "being built" or now - moved > patience
                raise _GivenUp(
                    Outcome(f"it hangs while {phase}. {advice}" if hangs else "a step is too slow to try", hangs)
                )

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.connection.close()

    def _send(self, blob: blobs.Blob) -> tuple[Any, ...]:
        if blob.key not in self._sent:
            self._sent.add(blob.key)
            self.connection.send(blob.key)
            self.connection.send_bytes(blob.content)
        return _received, (blob.key,)

    def _usage(self) -> tuple[float, int, int]:
        """Returns the CPU seconds, the bytes moved and the memory of the process and its children."""
        seconds, traffic, memory = 0.0, 0, 0
        for process in (head := psutil.Process(self.process.pid), *head.children(recursive=True)):
            with suppress(psutil.Error):
                seconds, memory = seconds + sum(process.cpu_times()[:2]), memory + process.memory_info().rss
                # In megabytes, so that a loop which prints or polls doesn't pass for a download.
                traffic += sum(process.io_counters()[2:]) >> 20 if hasattr(process, "io_counters") else 0
        return seconds, traffic, memory


class _GivenUp(Exception):
    """Its argument is the Outcome."""


# In the sandbox's own process, the blobs that it has been sent.
received: dict[str, blobs.Blob] = {}


def _received(key: str) -> blobs.Blob:
    return received[key]


_open: list[_Sandbox] = []


def call(trial: str, run: Run, hear: Callable[[str, Any], None] = lambda *_: None) -> Outcome:
    """Calls a function of `trials` with `run`. `hear` gets whatever that tells on its way."""
    if _open and time.monotonic() - _open[0].last_used > IDLE_SECONDS / 2:
        close()
    if not _open:
        _open.append(_Sandbox())
    process = _open[0].process
    try:
        return _open[0].call(trial, run, hear)
    except _GivenUp as error:
        close()
        return error.args[0]
    except (EOFError, ConnectionError):
        code = process.wait()
        close()
        return Outcome(f"its process ended with {f'exit code {code}' if code >= 0 else signal.Signals(-code).name}")
    except (KeyboardInterrupt, UserError):
        close()
        raise


@atexit.register
def close() -> None:
    while _open:
        _open.pop().close()
