"""Resumable sweeps of the image parity task. A sweep script needs only the names listed here."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parity import diagnostics, protocol
    from parity.cli import main
    from parity.diagnostics import diagnose
    from parity.sweep.declaration import Sweep, grid
    from parity.user_code.decorators import model, optimizer

__all__ = ["Sweep", "diagnose", "diagnostics", "grid", "main", "model", "optimizer", "protocol"]
__version__ = "0.2.0"

_HOMES = {
    "Sweep": "parity.sweep.declaration",
    "diagnose": "parity.diagnostics",
    "grid": "parity.sweep.declaration",
    "main": "parity.cli",
    "model": "parity.user_code.decorators",
    "optimizer": "parity.user_code.decorators",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: torch and Ray take seconds to load, and most commands need neither.
    if name not in _HOMES:
        # Importing __main__ would run the command line.
        if name.isidentifier() and not name.startswith("_") and find_spec(f"parity.{name}"):
            return import_module(f"parity.{name}")

        from parity.errors import suggest

        raise AttributeError(f"module 'parity' has no attribute {name!r}: {suggest(name, __all__)}")
    if _HOMES[name].startswith(("parity.sweep", "parity.user_code")):
        import_module("parity.sweep.script").explain_uncaught_mistakes()
    return getattr(import_module(_HOMES[name]), name)
