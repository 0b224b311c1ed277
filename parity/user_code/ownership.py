"""Tells a user's own files from installed libraries."""

import functools
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

import parity

_INSTALLED = tuple(f"{os.path.realpath(folder)}/" for folder in (sysconfig.get_path("stdlib"), *parity.__path__))


@functools.cache
def is_installed(file: str) -> bool:
    """Says whether a file belongs to Python, to this package or to an installed library."""
    # Module systems on clusters put other environments' libraries on the path.
    return "/site-packages" in file or "/dist-packages" in file or f"{os.path.realpath(file)}/".startswith(_INSTALLED)


def location(module: object) -> str | None:
    """Returns a module's file, or the folder of a package that has no `__init__.py`."""
    # Not by `getattr`, which makes a lazy module import things.
    namespace = vars(module) if issubclass(type(module), ModuleType) else {}
    found = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    # Some libraries give their virtual modules a bare file name.
    return found if isinstance(found, str) and os.path.isabs(found) else None


def is_users(module: object) -> bool:
    """Says whether a module is the user's script or notebook, or Python source that isn't installed."""
    if module is sys.modules.get("__main__"):
        return True
    place = location(module)
    return place is not None and not place.endswith((".so", ".pyd")) and not is_installed(place)


def place_of(error: BaseException) -> str:
    """Returns the start of a message: the last line of the user's own code on the way to `error`, if there is one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.line and not frame.filename.startswith("<") and not is_installed(frame.filename):
            return f"{Path(frame.filename).name}, line {frame.lineno}: "
    return ""
