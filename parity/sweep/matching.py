"""Decides which values `--where` keeps, for a declared sweep and for the ledger's records alike."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from parity.core.names import caseless, find_name
from parity.core.settings import Setting, Value, show
from parity.errors import UserError
from parity.sweep.typed import each_value

_MOST_LISTED = 12


def matching_values(
    name: str, wanted: Sequence[Any], present: Mapping[Setting, Collection[Value]]
) -> dict[Setting, set[Value]]:
    """Returns those of the `present` values that `wanted` asks for, and refuses a request that keeps none.

    Models can differ in what a setting of one name takes, so the values are kept apart by the setting that reads them.
    """
    texts = [str(value) for setting, held in present.items() if setting.is_text for value in held]
    kept: dict[Setting, set[Value]] = {}
    read, unread = set(), dict[str, UserError]()
    for setting, held in present.items():
        values: set[Value | None] = set()
        for word in each_value(setting, wanted):
            try:
                value = setting.parse(word)
            except UserError as error:
                unread.setdefault(str(word), error)
                continue
            read.add(str(word))
            values.add(find_name(str(value), texts, caseless) if setting.is_text else value)
        kept[setting] = {value for value in held if value in values}
    for word, problem in unread.items():
        if word not in read:
            raise problem
    if not any(kept.values()):
        shown = dict.fromkeys(show(value) for held in present.values() for value in held)
        listed = ", ".join(itertools.islice(shown, _MOST_LISTED))
        hint = f"the values here are {listed}, and --set adds others" if listed else "it applies to none of them"
        raise UserError(f"no run has {name}={','.join(map(str, wanted[:_MOST_LISTED]))}: {hint}")
    return kept
