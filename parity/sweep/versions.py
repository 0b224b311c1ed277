"""Tells runs of a user's model or optimizer from those of its other versions, which have the same names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from parity.runs.catalog import MODELS
from parity.runs.catalog import OPTIMIZERS
from parity.runs.catalog import make_run
from parity.core.code import NAMED_BY
from parity.core.run import Settings
from parity.store.ledger import Record


def versions(records: Iterable[Record]) -> dict[tuple[str, str], Counter[str]]:
    """For each kind and name, such as ("model", "mine"), the number of runs of each hash."""
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        for setting, kind in NAMED_BY.items():
            if setting in record.settings:
                found[kind, record.settings[kind]][record.settings[setting]] += 1
    return found


def current_code(kind: str, settings: Settings) -> str | None:
    """Returns the hash that a run with these settings would get now, or None unless a loaded script defines it."""
    part = (MODELS if kind == "model" else OPTIMIZERS).get(settings[kind])
    if not (part and part.code):
        return None
    # An optimizer's hash doesn't depend on the model, which may come from another script.
    return part.code.version(make_run(settings if settings["model"] in MODELS else settings | {"model": "cnn"}))


def codes(record: Record) -> set[tuple[str, str]]:
    """Returns each setting of the run that holds a hash of a user's code, with that hash."""
    return {(name, record.settings[name]) for name in NAMED_BY if name in record.settings}


def with_parent(record: Record, records: Mapping[str, Record]) -> list[Record]:
    """Returns the record, and the one that it follows up if there is one.

    A trial may swap the user's optimizer for a built-in one, and is still part of that code's study.
    """
    parent = records.get(record.link.parent_id) if record.link else None
    return [record, parent] if parent else [record]


def is_current(record: Record, records: Mapping[str, Record]) -> bool:
    """Says whether a run, and the run that it follows up, come from the user's code as it is loaded now."""
    return all(
        code == current_code(NAMED_BY[setting], each.settings)
        for each in with_parent(record, records)
        for setting, code in codes(each)
    )
