"""What a run that didn't beat chance looked like at its end. Each is a symptom, which `parity diagnose` examines."""

import math
from enum import StrEnum

from parity.analysis.criteria import CLEAR_SIGNAL, FITTED_LOSS
from parity.store.ledger import Record

_EXPLODED_LOSS, _FITTED_ACCURACY, _MOST_UNITS = 1.0, 0.6, 0.5
# On fewer patterns, live units pass for dead and noise for a signal.
_SMALLEST_PROBE = 32


class Cause(StrEnum):
    DIVERGED = "diverged"
    STOPPED = "solver stopped early"
    MEMORISED = "fits only its training set"
    EXPLODED = "loss far above chance"
    NO_GRADIENT = "no gradient"
    DEAD = "most units dead"
    NOISE = "gradient is noise"
    SIGNAL = "gradient above noise"
    UNKNOWN = "not diagnosed"


def summary_of(record: Record) -> dict[str, float]:
    """Nothing, if its probe was too small to trust."""
    summary = record.result.summary
    return summary if summary.get("probe_size", math.inf) >= _SMALLEST_PROBE else {}


def cause_of(record: Record) -> Cause:
    """The first that applies."""
    summary, final = summary_of(record), record.result.final
    if final is None:
        return Cause.DIVERGED
    if summary.get("converged") == 0:
        return Cause.STOPPED
    if "train_accuracy" in summary:
        return Cause.MEMORISED if summary["train_accuracy"] >= _FITTED_ACCURACY else Cause.UNKNOWN
    if record.settings["train_set"] != "unlimited" and final.train_loss <= FITTED_LOSS:
        return Cause.MEMORISED
    # The training loss is a mean since the evaluation before, which one early spike can lift.
    if min(final.train_loss, final.val_loss) >= _EXPLODED_LOSS:
        return Cause.EXPLODED
    signal = summary.get("gradient_signal", math.nan)
    if signal == 0:
        return Cause.NO_GRADIENT
    if summary.get("dead_units", 0) > _MOST_UNITS:
        return Cause.DEAD
    return Cause.UNKNOWN if math.isnan(signal) else Cause.NOISE if signal < CLEAR_SIGNAL else Cause.SIGNAL
