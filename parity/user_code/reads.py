"""Notices the files and environment variables that a user's code reads, since its results depend on them too."""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from parity.core.run import digest
from parity.user_code.ownership import is_installed

# These describe the machine or the job. They differ between the driver and a worker, and choose no model.
_MACHINE_VARIABLES = (
    "CUDA_",
    "NVIDIA_",
    "RAY_",
    "SLURM_JOB",
    "SLURM_CPU",
    "SLURM_GPU",
    "SLURM_MEM",
    "SLURM_N",
    "SLURM_TMP",
    "SLURM_PROC",
    "SLURM_LOCAL",
    "OMP_",
    "MKL_",
    "XDG_",
    "SSH_",
    "LC_",
)
_MACHINE_NAMES = {"HOME", "PATH", "USER", "LOGNAME", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "TEMP", "TMP", "HOSTNAME", "_"}
# Libraries that read variables on the user's behalf. Any other library reads them for itself.
_CONFIG_LIBRARIES = ("omegaconf", "hydra", "dotenv", "decouple", "environs", "dynaconf")
# These read files for purposes of their own, such as compiling or importing.
_TOOLS = re.compile(r"(importlib|_frozen_importlib\w*|linecache|inspect|tempfile|ctypes|triton|parity)(\.|$)|torch\._")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")


@dataclass
class Reads:
    """What was read, by name, with a checksum of what it held. None stands for something that didn't exist."""

    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, str | None] = field(default_factory=dict)
    # Paths that the code only asked about, as with `os.path.exists`.
    looked_for: dict[str, str | None] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    # Whether any of those was written by the build itself.
    made: bool = False

    def add(self, kind: str, name: str) -> None:
        if kind in ("written", "made"):
            self.made |= kind == "made"
            self.written.add(name)
            # The code's own logs and scratch files are no input.
            self.files.pop(name, None)
            self.looked_for.pop(name, None)
        elif name not in self.written and name not in (held := getattr(self, kind)):
            held[name] = _CHECKS[kind](name)

    def changed(self, *kinds: str) -> list[str]:
        """Returns the names of those that hold something else now, of the given kinds or of all."""
        held = [(kind, *item) for kind in kinds or _CHECKS for item in getattr(self, kind).items()]
        return [name for kind, name, value in held if _CHECKS[kind](name) != value]

    def contents(self) -> list[object]:
        """Returns what counts towards a run's id. Paths don't, so that a project can be moved."""
        variables = sorted(item for item in self.variables.items() if item[1])
        files = [value for path, value in (self.looked_for | self.files).items() if value and path not in self.written]
        return [*variables, *files]


def checksum(path: str) -> str | None:
    """Returns a hash of a file's bytes or of a folder's listing."""
    try:
        if os.path.isdir(path):
            return digest(sorted(set(os.listdir(path)) - {"__pycache__"}))
        facts = os.stat(path)
        return _checksum(path, facts.st_ino, facts.st_size, facts.st_ctime_ns) if os.path.isfile(path) else None
    except OSError:
        return None


@functools.cache
def _checksum(path: str, *stamp: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


_CHECKS: dict[str, Callable[[str], str | None]] = {
    "variables": lambda name: digest(os.environ[name]) if name in os.environ else None,
    "files": checksum,
    "looked_for": lambda path: checksum(path) if os.path.isfile(path) else None,
}
# The functions here that stand between a read and the code that made it.
_SPIES = ("_libraries_between", "_note_path", "hook", "stat", "get")
_listeners: list[Callable[[str, str], None]] = []


@contextmanager
def watching(listener: Callable[[str, str], None]) -> Iterator[None]:
    """Calls `listener` with the arguments of `Reads.add` for each thing that the user's code touches in the block."""
    _install_hook()
    environ: Any = type(os.environ)
    plain_get, plain_stat = environ.__getitem__, os.stat

    def get(self: Any, name: str) -> str:
        if isinstance(name, str) and not (name in _MACHINE_NAMES or name.startswith(_MACHINE_VARIABLES)):
            libraries = _libraries_between()
            if libraries is not None and all(library.startswith(_CONFIG_LIBRARIES) for library in libraries):
                listener("variables", name)
        return plain_get(self, name)

    def stat(path: Any, **options: Any) -> os.stat_result:
        _note_path("looked_for", path)
        return plain_stat(path, **options)

    _listeners.append(listener)
    environ.__getitem__, os.stat = get, stat
    try:
        yield
    finally:
        environ.__getitem__, os.stat = plain_get, plain_stat
        _listeners.pop()


@functools.cache
def _install_hook() -> None:
    """Installs it once, since Python never removes an audit hook."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not _listeners:
            return
        if event == "open":
            _note_path("written" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "files", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            _note_path("files", arguments[0] or ".", is_listing=True)
        elif event == "os.rename":
            _note_path("written", arguments[1])

    sys.addaudithook(hook)


def _note_path(kind: str, path: Any, is_listing: bool = False) -> None:
    if not _listeners or not isinstance(path, str | os.PathLike) or _libraries_between() is None:
        return
    # A recursive `glob` tries to list every file, which reads none of them.
    if is_listing and os.path.isfile(path):
        return
    path = os.path.abspath(path)
    # Published weights count by their names, as libraries do.
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    hubs = [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")]
    if not (
        path.startswith((*_SYSTEM, f"{cache}/huggingface", f"{cache}/torch", *filter(None, hubs))) or is_installed(path)
    ):
        _listeners[-1](kind, path)


def _libraries_between() -> list[str] | None:
    """Returns the libraries through which the user's code made the call in hand, or None if it didn't make it."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is globals() and frame.f_code.co_name in _SPIES:
        frame = frame.f_back
    libraries: list[str] = []
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if _TOOLS.match(name):
            return None
        if name.partition(".")[0] not in sys.stdlib_module_names:
            file = frame.f_code.co_filename
            if "/site-packages" not in file and "/dist-packages" not in file:
                return libraries
            libraries.append(name)
        frame = frame.f_back
    return None
