"""From the words on a command line to sweeps, runs and records."""

import gc
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from parity.cli.options import DEFAULT_STORE, Overrides, Sample, Where
from parity.errors import UserError, suggest

if TYPE_CHECKING:
    from parity.core.run import Run
    from parity.store.ledger import Ledger, Record
    from parity.sweep.declaration import Sweep

log = logging.getLogger(__name__)
# Sweeps of scripts that are already running, by the script's path.
_declared: dict[str, "Sweep"] = {}


def declare(path: str, sweep: object) -> None:
    from parity.sweep.declaration import Sweep

    if not isinstance(sweep, Sweep):
        raise UserError('parity.main takes a sweep, as in parity.main(parity.Sweep("mine", parity.grid(...)))')
    _declared[path] = sweep


def find_sweep(name: str, ledger: "Ledger | None" = None) -> "Sweep | str":
    """A declared sweep. Given a ledger, a name that is only known there comes back as it is."""
    from parity.core.names import find_name
    from parity.protocol import SWEEPS
    from parity.sweep.script import load_script

    if name in _declared:
        return _declared[name]
    if name in SWEEPS:
        return SWEEPS[name]
    launched = {sweep for record in ledger.records.values() for sweep in record.sweeps} if ledger else set()
    if name in launched:
        return name
    if _is_path(name):
        return load_script(Path(name).expanduser())
    scripts = [f"{name}.py"] if os.path.isfile(f"{name}.py") else []
    # A script of exactly this name is likelier to be meant than a sweep that is spelt otherwise.
    if not scripts and (found := find_name(name, [*SWEEPS, *sorted(launched)])):
        return SWEEPS.get(found, found)
    advice = suggest(name, scripts or [*SWEEPS, *sorted(launched - SWEEPS.keys())])
    more = "" if advice.endswith("?") else ", or give the path of a script"
    raise UserError(f"there is no sweep {name!r}: {advice}{more}")


def _is_path(name: str) -> bool:
    return name.endswith(".py") or "/" in name


def select_runs(
    name: str, overrides: Overrides, where: Where, sample: Sample, store: str = DEFAULT_STORE
) -> tuple["Sweep", list["Run"]]:
    """Returns the sweep that `plan` or `run` was given, and the runs of it that the options keep."""
    from parity.protocol import SWEEPS
    from parity.sweep.selection import Selection

    selection = Selection.parse(overrides or [], where or [], sample)
    # Only the ledger knows whether Solve is a user's own sweep or a way to spell the built-in one.
    is_plain = name in SWEEPS or name in _declared or _is_path(name)
    sweep = find_sweep(name, None if is_plain else read_ledger(store))
    if isinstance(sweep, str):
        raise UserError(f"{sweep} is a sweep of your own, and the store doesn't hold its code: give its script's path")
    if SWEEPS.get(sweep.name, sweep) is not sweep:
        log.warning(
            "Warning: a built-in sweep is also named %s, and `status`, `export`, `report` and MLflow can't tell "
            "the two apart by name. Give yours another.",
            sweep.name,
        )
    return sweep, selection.runs(sweep)


def select_records(
    ledger: "Ledger", name: str | None, overrides: Overrides, where: Where, sample: Sample, current: bool
) -> tuple[str | None, list["Record"]]:
    from parity.analysis.scope import records_in_scope
    from parity.sweep.selection import Selection
    from parity.sweep.versions import is_current

    sweep = None if name is None else find_sweep(name, ledger)
    records = records_in_scope(ledger, sweep, Selection.parse(overrides or [], where or [], sample))
    if current:
        if sweep is None or isinstance(sweep, str):
            raise UserError("--current compares runs with a script's code: give the script's path as SWEEP")
        if not (records := [record for record in records if is_current(record, ledger.records)]):
            raise UserError(f"none of these runs has the code that {name} has now: `parity run` trains it")
    return sweep if sweep is None or isinstance(sweep, str) else sweep.name, records


def read_ledger(location: str) -> "Ledger":
    from parity.store.ledger import Ledger
    from parity.store.store import Store

    # Records hold no cycles, so the collector need never go over them.
    gc.disable()
    try:
        return Ledger.view(Store(location))
    finally:
        gc.freeze()
        gc.enable()


def empty_store(ledger: "Ledger") -> UserError:
    return UserError(f"the store {ledger.store} holds no runs: start with `parity run demo`, or give another --store")
