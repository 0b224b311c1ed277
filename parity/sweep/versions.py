"""Tells runs of a user's task, model or optimizer from those of its other versions, which have the same names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from parity.core.code import NAMED_BY
from parity.core.registry import MODELS, OPTIMIZERS, REGISTRIES, TASKS, known_specs
from parity.core.run import Run, without
from parity.core.specs import Settings, specs_of
from parity.store.ledger import Record


def versions(records: Iterable[Record]) -> dict[tuple[str, str], Counter[str]]:
    """For each kind and name, such as ("model", "mine"), the number of runs of each hash."""
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        for setting, kind in NAMED_BY.items():
            if setting in record.settings:
                found[kind, record.settings[kind]][record.settings[setting]] += 1
    return found


def edited(records: Iterable[Record]) -> set[tuple[str, str]]:
    """Returns the kind and name of each part of which these runs hold more than one version.

    One version may have several hashes, since the files or the data that it reads can depend on a run's settings.
    """
    hashes: dict[tuple[tuple[str, str], object], set[str]] = defaultdict(set)
    for record in records:
        for setting, code in codes(record):
            part = NAMED_BY[setting], record.settings[NAMED_BY[setting]]
            hashes[part, None].add(code.partition("+")[0])
            hashes[part, frozenset(without(record.settings, NAMED_BY).items())].add(code)
    return {part for (part, _), found in hashes.items() if len(found) > 1}


def current_code(kind: str, settings: Settings) -> str | None:
    """Returns the hash that a run with these settings would get now, or None unless a loaded script defines it."""
    part = REGISTRIES[kind].of(settings)
    if not (part and part.code):
        return None
    # Its other parts may come from a script that isn't loaded. Only a model's hash depends on one, which is its task.
    known = known_specs(settings)
    task, model = TASKS.of(settings), MODELS.of(settings)
    if kind == "model" and task is None:
        return None
    run = Run(settings, specs_of(task or known.task, model or known.model, OPTIMIZERS.of(settings)))
    # A setting that the script has gained since makes it another run in any case.
    return part.code.version(run) if all(setting.name in settings for setting in part.own) else ""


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
