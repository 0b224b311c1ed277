"""Loads the sweep that a user's script declares."""

import importlib.util
import linecache
import sys
import traceback
from pathlib import Path

from parity.errors import UserError, describe
from parity.sweep.declaration import Sweep


def load_script(path: Path) -> Sweep:
    """Runs the script as a module, and returns its variable `sweep`, or else its only Sweep."""
    path = path.resolve()
    spec = importlib.util.spec_from_file_location("parity_script", path)
    if not (path.is_file() and spec and spec.loader):
        raise UserError(f"there is no Python script at {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As `python script.py` would, so that it can import the files beside it.
    sys.path.insert(0, str(path.parent))
    # The hash of a user's code is taken from its source, which may have been read before an edit.
    linecache.clearcache()
    try:
        # From source each time: cached bytecode misses an edit of equal length made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise UserError(f"{path.name}{f', line {lines[-1]}' if lines else ''}: {describe(error)}") from error

    sweeps = {name: value for name, value in vars(module).items() if isinstance(value, Sweep)}
    if "sweep" in sweeps or len(sweeps) == 1:
        return sweeps.get("sweep") or sweeps.popitem()[1]
    raise UserError(f'{path.name} must set a variable `sweep`, as in sweep = parity.Sweep("mine", parity.grid(...))')
