"""What a run that didn't beat chance looked like at its end. Each is a symptom, which `parity diagnose` examines."""

import math
from enum import StrEnum

from parity.store.ledger import Record

# Coin tosses cost ln 2, which is 0.693.
_FITTED_LOSS, _EXPLODED_LOSS = 0.6, 1.0
_FITTED_ACCURACY = 0.6
_MOST_UNITS = 0.5
# Noise gives about 1, but scatters like a χ² with as little as one degree of freedom, which passes 10 once in 640.
_CLEAR_SIGNAL = 10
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


def cause_of(record: Record) -> Cause:
    """The first that applies."""
    summary, final = record.result.summary, record.result.final
    if final is None:
        return Cause.DIVERGED
    if summary.get("converged") == 0:
        return Cause.STOPPED
    if "train_accuracy" in summary:
        return Cause.MEMORISED if summary["train_accuracy"] >= _FITTED_ACCURACY else Cause.UNKNOWN
    if record.settings["train_set"] != "unlimited" and final.train_loss <= _FITTED_LOSS:
        return Cause.MEMORISED
    if final.train_loss >= _EXPLODED_LOSS:
        return Cause.EXPLODED
    if summary.get("probe_size", math.inf) < _SMALLEST_PROBE:
        return Cause.UNKNOWN
    signal = summary.get("gradient_signal", math.nan)
    if signal == 0:
        return Cause.NO_GRADIENT
    if summary.get("dead_units", 0) > _MOST_UNITS:
        return Cause.DEAD
    return Cause.UNKNOWN if math.isnan(signal) else Cause.NOISE if signal < _CLEAR_SIGNAL else Cause.SIGNAL
