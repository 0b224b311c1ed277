"""Turns a ledger record into a run whose network can be built, or says why that isn't possible."""

from parity.core.registry import REGISTRIES, make_run
from parity.core.run import Run
from parity.errors import UserError
from parity.store.ledger import Record
from parity.sweep.versions import current_code


def run_of(record: Record) -> Run:
    """Returns the record's run. A user's task and model must be loaded, and unedited since."""
    short = record.run_id[:8]
    if record.result.state == "failed":
        raise UserError(f"run {short} failed, and left nothing to diagnose: `parity show {short}` has its error")
    _check_code(record, "task")
    _check_code(record, "model")
    run = make_run(record.settings)
    if run.model_spec.fit:
        raise UserError(f"run {short} ({run.model}) is no network, and has no gradients: try `parity show {short}`")
    if run.id != record.run_id:
        raise UserError(f"run {short} comes from a version that trains differently: diagnose it with that version")
    return run


def check_optimizer(record: Record) -> None:
    """Raises a `UserError` unless the run's optimizer is as it was. Only training it again needs that."""
    _check_code(record, "optimizer")


def _check_code(record: Record, role: str) -> None:
    if f"{role}_code" not in record.settings:
        return
    name, short = record.settings[role], record.run_id[:8]
    if REGISTRIES[role].of(record.settings) is None:
        raise UserError(f"run {short} needs the {role} {name}: give the script that defines it, with --sweep SCRIPT")
    if current_code(role, record.settings) != record.settings[f"{role}_code"]:
        raise UserError(
            f"the {role} {name} has been edited since run {short}: give --sweep the script as it was then, "
            "or run the sweep again and diagnose the new run"
        )
