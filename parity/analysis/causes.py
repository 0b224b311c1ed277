"""Names what kept a run from learning, for the report and for the diagnosis page alike.

A cause is a symptom, and no proof. The thresholds are ours: neither paper gives any.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from parity.analysis.criteria import CLEAR_SIGNAL, SOLVED
from parity.core import chance
from parity.core.registry import known_specs, task_settings
from parity.core.result import Point
from parity.core.run import Run
from parity.core.specs import Task
from parity.store.ledger import Record

# Losses as multiples of the chance loss, which is that of the best constant output.
SOLVED_LOSS, _FITTED_LOSS, _UNFITTED_LOSS, _EXPLODED_LOSS = 0.01, 0.866, 0.95, 1.44
# A solver has fitted its training set if its accuracy there is this share of the way from chance to perfect.
_FITTED_GAIN = 0.2
# The share of the units that must be dead, or of the examples whose gradient must miss a layer.
MOST = 0.5
# On fewer examples, live units pass for dead and noise for a signal. A signal grows with the probe, so has a usual one.
_SMALLEST_PROBE, _USUAL_PROBE = 32, 128
# The last validation shows a fall if it is this far below the best, and Fisher's exact test agrees at this level.
_LEAST_FALL, _FALL_LEVEL = 0.01, 1e-3
_classes_by_task: dict[Task, int | None] = {}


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
    # Only a run that has been above chance gets one of these.
    COLLAPSED = "lost what it had learnt"
    LEARNT = "has learnt"


@dataclass(frozen=True)
class Evidence:
    """What an examination of a run's weights and data knows, and its record doesn't."""

    # As a record's summary. It stands in unless the record has one from as large a probe, or from a usual one.
    summary: dict[str, float] = field(default_factory=dict)
    # Whether that probe was the whole training set, whose mean gradient is exact.
    is_exact: bool = False
    has_finite_gradients: bool = True
    # The largest share of the examples whose gradient misses one layer.
    vanished: float = 0.0
    # The scores of these weights, on examples that say how well they do in general.
    accuracy: float | None = None
    loss: float | None = None
    # Their loss on the whole training set, which unlike the curve's is no mean over many steps.
    train_loss: float | None = None
    # The scores of the best constant output.
    chance_accuracy: float | None = None
    chance_loss: float | None = None
    validation_size: int | None = None
    # Whether training meets each example only once.
    has_fresh_data: bool = False


_NOTHING = Evidence()


def summary_of(record: Record, evidence: Evidence = _NOTHING) -> dict[str, float]:
    """Returns the record's summary, unless its probe was too small to trust or the evidence has a better one."""
    summary = record.result.summary
    recorded = summary.get("probe_size", math.inf)
    summary = summary if recorded >= _SMALLEST_PROBE else {}
    if not evidence.summary:
        return summary
    signal, size = evidence.summary["gradient_signal"], evidence.summary["probe_size"]
    if "gradient_signal" in summary and recorded >= min(size, _USUAL_PROBE):
        return summary
    # What a usual probe would be expected to show, so that the cause doesn't depend on how many were examined.
    if evidence.is_exact and signal > 0:
        signal = 1 + signal * _USUAL_PROBE / size
    elif size > _USUAL_PROBE and signal > 1:
        signal = 1 + (signal - 1) * _USUAL_PROBE / size
    return evidence.summary | {"gradient_signal": signal}


def cause_of(record: Record, evidence: Evidence = _NOTHING) -> Cause:
    """Returns the first cause that applies."""
    result, summary = record.result, summary_of(record, evidence)
    if result.state == "diverged" or not evidence.has_finite_gradients:
        return Cause.DIVERGED
    if fall_of(record, evidence) == "collapsed":
        return Cause.COLLAPSED
    if _is_solved(record, evidence):
        return Cause.LEARNT
    if summary.get("converged") == 0:
        return Cause.STOPPED
    if "train_accuracy" in summary:
        guess = _chance_accuracy(record, evidence)
        is_fitted = guess is not None and summary["train_accuracy"] >= guess + _FITTED_GAIN * (1 - guess)
        return Cause.MEMORISED if is_fitted else Cause.UNKNOWN
    if result.curve:
        last, level = result.curve[-1], chance_loss(record, evidence)
        if _has_memorised(record, evidence, last, level):
            return Cause.MEMORISED
        # The training loss is a mean since the evaluation before, which one early spike can lift.
        if level and min(last.train_loss, last.val_loss) >= _EXPLODED_LOSS * level:
            return Cause.EXPLODED
    signal = summary.get("gradient_signal", math.nan)
    if signal == 0 or evidence.vanished >= MOST:
        return Cause.NO_GRADIENT
    if summary.get("dead_units", 0) > MOST:
        return Cause.DEAD
    return Cause.UNKNOWN if math.isnan(signal) else Cause.NOISE if signal < CLEAR_SIGNAL else Cause.SIGNAL


def chance_loss(record: Record, evidence: Evidence = _NOTHING) -> float | None:
    """Returns the loss of the best constant output, or a bound above it. None if nothing shows it."""
    result = record.result
    if classes := _classes(record):
        return math.log(classes)
    bounds = [evidence.chance_loss] if evidence.chance_loss else []
    # A network that was never above chance did no better on validation than a constant does.
    if not bounds and result.learnt is not True and result.beats_chance is False:
        bounds = [point.val_loss for point in result.curve]
    return min(bounds) if bounds and min(bounds) > 0 else None


def fall_of(record: Record, evidence: Evidence = _NOTHING) -> Literal["collapsed", "fell back"] | None:
    """Says whether a run that was above chance ended well below its best, and if so whether it ended at chance."""
    result = record.result
    if not (result.beats_chance or result.learnt) or not (final := result.final) or final.val_accuracy is None:
        return None
    test, guess = result.test, _chance_accuracy(record, evidence)
    size = evidence.validation_size or record.settings.get("eval_images") or (test.count if test else None)
    if size is None or guess is None:
        return None
    if test and test.correct is not None:
        images, correct, count = test.images, test.correct, test.count
    else:
        best = max(result.curve, key=lambda point: point.val_accuracy or 0)
        images, correct, count = best.images, round((best.val_accuracy or 0) * size), size
    if images == final.images or correct / count - final.val_accuracy < _LEAST_FALL:
        return None
    # It is slow to import, and few runs get this far.
    from scipy.stats import fisher_exact

    # A weak learner can miss the screen at its last validation by luck alone, having lost nothing.
    right = round(final.val_accuracy * size)
    if fisher_exact([[right, size - right], [correct, count - correct]], "less").pvalue > _FALL_LEVEL:
        return None
    return "fell back" if chance.passes_screen(final.val_accuracy, size, guess) else "collapsed"


def _is_solved(record: Record, evidence: Evidence) -> bool:
    # A test has more examples than an examination, and it is what the report goes by.
    accuracy = record.result.test_accuracy if record.result.beats_chance else evidence.accuracy
    if accuracy is not None:
        # Where nearly all examples have one label, a constant guess is that accurate too.
        return accuracy >= SOLVED and accuracy > (_chance_accuracy(record, evidence) or 0)
    return evidence.loss is not None and evidence.loss < SOLVED_LOSS * (evidence.chance_loss or -math.inf)


def _has_memorised(record: Record, evidence: Evidence, last: Point, level: float | None) -> bool:
    if evidence.has_fresh_data or task_settings(record.settings).get("train_set") == "unlimited":
        return False
    train = last.train_loss if evidence.train_loss is None else evidence.train_loss
    has_gap = 0 <= train < last.val_loss / 2
    if level is None:
        return has_gap
    return train <= _FITTED_LOSS * level and (has_gap or last.val_loss >= _UNFITTED_LOSS * level)


def _chance_accuracy(record: Record, evidence: Evidence) -> float | None:
    if (test := record.result.test) and test.correct is not None:
        return test.chance
    return 1 / classes if (classes := _classes(record)) else evidence.chance_accuracy


def _classes(record: Record) -> int | None:
    """Returns the number of classes of a built-in task, whose classes are equally common. None for any other task."""
    if not record.result.curve or record.result.curve[0].val_accuracy is None:
        return None
    specs = known_specs(record.settings)
    # Once for each task, since making a run of each record would slow a large report.
    if specs.task not in _classes_by_task:
        _classes_by_task[specs.task] = specs.task.shape and specs.task.shape(Run(record.settings, specs)).outputs
    return _classes_by_task[specs.task]
