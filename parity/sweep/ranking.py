"""How runs rank: by validation accuracy at the end, then by the images that they needed to get there."""

from collections.abc import Iterable

from parity.store.ledger import Record

# New seeds on which a study's winner is trained again.
REPEATS = 5


def images_needed(record: Record) -> int | None:
    final = record.result.final
    if final is None or final.val_accuracy is None:
        return None
    return next(point.images for point in record.result.curve if (point.val_accuracy or 0) >= final.val_accuracy)


def merit(record: Record) -> float:
    """Both criteria in one number. Speed takes off less than one validation image is worth."""
    final, needed = record.result.final, images_needed(record)
    if final is None or final.val_accuracy is None or needed is None:
        return 0.0
    budget = record.settings.get("train_images", needed)
    return final.val_accuracy - needed / (needed + budget) / record.settings["eval_images"]


def best(records: Iterable[Record]) -> Record:
    return max(records, key=lambda record: (merit(record), record.run_id))
