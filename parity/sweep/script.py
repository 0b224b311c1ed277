"""Loads the sweep that a user's script declares, and says where in the script a mistake lies."""

import linecache
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from parity.core.randomness import RandomState
from parity.errors import UserError, describe
from parity.sweep.declaration import Sweep
from parity.user_code import draws
from parity.user_code.ownership import is_users, location, place_of

_GUARD = 'put it under `if __name__ == "__main__":`'


class _Declared(BaseException):
    """Ends the second reading of a script at its call of `parity.main`. Its argument is the sweep."""


def load_script(path: Path) -> Sweep:
    """Runs the script as a module, and returns its variable `sweep`, or else its only Sweep."""
    path = path.resolve()
    if not path.is_file():
        raise UserError(f"there is no Python script at {path}")
    # As `python script.py` would, so that it can import the files beside it.
    sys.path.insert(0, str(path.parent))
    known, before = set(sys.modules), draws.positions()
    module = _execute(path, "parity_script")
    if draws.happened(before, loaded := [module.__name__, *(sys.modules.keys() - known)]):
        module = _execute_seeded(path, module.__name__, loaded)

    sweeps = {name: value for name, value in vars(module).items() if isinstance(value, Sweep)}
    if "sweep" in sweeps or len(sweeps) == 1:
        return sweeps.get("sweep") or sweeps.popitem()[1]
    raise UserError(f'{path.name} must set a variable `sweep`, as in sweep = parity.Sweep("mine", parity.grid(...))')


def repeatable(sweep: Sweep) -> Sweep:
    """For `parity.main`: returns the sweep of the running script, as `load_script` would have declared it."""
    if _is_running(_execute_seeded):
        raise _Declared(sweep)
    if (file := location(sys.modules["__main__"])) and draws.happened({}, loaded := list(sys.modules)):
        try:
            _execute_seeded(Path(file), "__main__", loaded)
        except _Declared as declared:
            return declared.args[0]
    return sweep


def _execute_seeded(path: Path, name: str, loaded: list[str]) -> ModuleType:
    """Reads a script again with the random generators seeded, so that what it draws is the same each time."""
    for other in loaded:
        if other != name and is_users(sys.modules.get(other)):
            del sys.modules[other]
    with RandomState(0).active():
        return _execute(path, name)


def _execute(path: Path, name: str) -> ModuleType:
    package = sys.modules[name].__package__ if name == "__main__" else None
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    # The hash of a user's code is taken from its source, which may have been read before an edit.
    linecache.clearcache()
    try:
        # From source each time: cached bytecode misses an edit of equal length made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SystemExit as error:
        raise UserError(f"{place_of(error)}this ends the program while the script is loaded: {_GUARD}") from error
    except SyntaxError as error:
        place = f"{Path(error.filename).name}, line {error.lineno}: " if error.filename else place_of(error)
        raise UserError(f"{place}{type(error).__name__}: {error.msg}") from error
    except Exception as error:
        raise UserError(f"{place_of(error)}{describe(error)}") from error
    return module


def _is_running(function: Callable[..., object]) -> bool:
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(None))


def refuse_while_loading(call: str) -> None:
    """Refuses a call that would take over whichever command is loading the script."""
    if _is_running(load_script):
        raise UserError(f"{call} runs whenever the script is loaded: {_GUARD}")
