"""How runs rank: by their task's objective at the end, and for an accuracy then by how soon they got there."""

import math
from collections.abc import Iterable

from parity.core.result import ACCURACY
from parity.store.ledger import Record

# New seeds on which a study's winner is trained again.
REPEATS = 5
# In a validation split whose size the settings don't give.
_MOST_EXAMPLES = 10**7


def images_needed(record: Record) -> int | None:
    final = record.result.final
    if final is None or final.val_accuracy is None:
        return None
    return next(point.images for point in record.result.curve if (point.val_accuracy or 0) >= final.val_accuracy)


def merit(record: Record) -> float:
    """Returns both criteria in one number, of which more is better. Speed takes off less than one example is worth."""
    goal, final, needed = record.result.goal, record.result.final, images_needed(record)
    if goal != ACCURACY:
        return goal.merit(final) if final else -math.inf
    if final is None or final.val_accuracy is None or needed is None:
        return 0.0
    budget = record.settings.get("train_images", needed)
    return final.val_accuracy - needed / (needed + budget) / record.settings.get("eval_images", _MOST_EXAMPLES)


def has_learnt(record: Record) -> bool:
    """Says whether a run is worth a search around it. A test set that other runs share has no say in that."""
    result = record.result
    if result.learnt is not None:
        return result.done and result.learnt
    return result.state == "finished" if result.beats_chance is None else result.beats_chance


def best(records: Iterable[Record]) -> Record:
    return max(records, key=lambda record: (merit(record), record.run_id))
