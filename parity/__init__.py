"""Resumable sweeps over PyTorch tasks, models and optimizers. A sweep script needs only the names listed here."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parity import diagnostics, protocol
    from parity.analysis.results import Results
    from parity.api import load
    from parity.cli import main
    from parity.diagnostics import diagnose
    from parity.errors import UserError
    from parity.sweep.declaration import Sweep, grid
    from parity.tasks.data import Data, Indexed
    from parity.user_code.decorators import model, optimizer, task

__all__ = [
    "Data",
    "Indexed",
    "Results",
    "Sweep",
    "UserError",
    "diagnose",
    "diagnostics",
    "grid",
    "load",
    "main",
    "model",
    "optimizer",
    "protocol",
    "task",
]
__version__ = "0.2.0"

_HOMES = {
    "Data": "parity.tasks.data",
    "Indexed": "parity.tasks.data",
    "Results": "parity.analysis.results",
    "UserError": "parity.errors",
    "load": "parity.api",
    "task": "parity.user_code.decorators",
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
    return getattr(import_module(_HOMES[name]), name)
