"""From a ledger record to a run that can be diagnosed, or to the reason why it can't."""

from collections.abc import Mapping

from parity.core.registry import MODELS, OPTIMIZERS, make_run
from parity.core.run import Run
from parity.core.specs import Model, Optimizer
from parity.errors import UserError
from parity.store.ledger import Record
from parity.sweep.versions import current_code


def run_of(record: Record) -> Run:
    """A user's own model must be registered by now. Its optimizer is needed only to train it again."""
    short = record.run_id[:8]
    if record.result.state == "failed":
        raise UserError(f"run {short} failed, and left nothing to diagnose: `parity show {short}` has its error")
    _check_code(record, "model", MODELS)
    run = make_run(record.settings)
    if run.model_spec.fit:
        raise UserError(f"run {short} ({run.model}) is no network, and has no gradients: try `parity show {short}`")
    if run.id != record.run_id:
        raise UserError(f"run {short} comes from a version that trains differently: diagnose it with that version")
    return run


def check_optimizer(record: Record) -> None:
    _check_code(record, "optimizer", OPTIMIZERS)


def _check_code(record: Record, kind: str, known: Mapping[str, Model | Optimizer]) -> None:
    name, short = record.settings[kind], record.run_id[:8]
    if name not in known:
        raise UserError(f"run {short} needs the {kind} {name}: give the script that defines it, with --sweep SCRIPT")
    if current_code(kind, record.settings) != record.settings.get(f"{kind}_code"):
        raise UserError(
            f"the {kind} {name} has been edited since run {short}: give --sweep the script as it was then, "
            "or run the sweep again and diagnose the new run"
        )
