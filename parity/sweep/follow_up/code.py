"""Ties a follow-up's runs to the user's code that they say something about."""

from collections.abc import Mapping

from parity.store.ledger import Record

# The settings that hold a hash of a user's code.
CODE_SETTINGS = ("model_code", "optimizer_code")


def codes(record: Record) -> set[tuple[str, str]]:
    """Returns each setting of the run that holds a hash of a user's code, with that hash."""
    return {(name, record.settings[name]) for name in CODE_SETTINGS if name in record.settings}


def with_parent(record: Record, records: Mapping[str, Record]) -> list[Record]:
    """Returns the record, and the one that it follows up if there is one.

    A trial may swap the user's optimizer for a built-in one, and is still part of that code's study.
    """
    parent = records.get(record.link.parent_id) if record.link else None
    return [record, parent] if parent else [record]
