"""Chooses the records that commands such as `status` and `export` cover."""

from parity.core.names import find_name
from parity.core.registry import REGISTRIES, implied_settings, known_specs
from parity.core.result import Result
from parity.core.settings import Setting, Value, choice, setting_like
from parity.core.specs import Specs
from parity.errors import UserError
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Sweep
from parity.sweep.expansion import Axes, by_setting, every_setting, find_setting
from parity.sweep.matching import matching_values
from parity.sweep.selection import Selection


def records_in_scope(ledger: Ledger, sweep: Sweep | str | None, selection: Selection) -> list[Record]:
    """Returns all that was ever launched under a sweep's name, or with no sweep the whole store.

    `--set` and `--sample` name exact runs instead, as they do for `parity run`, and so does a sweep that was
    never launched. Those runs come with their follow-ups, and as pending where the ledger lacks them.
    """
    name = sweep.name if isinstance(sweep, Sweep) else sweep
    launched = [record for record in ledger.records.values() if name is None or name in record.sweeps]
    exact = bool(selection.overrides or selection.sample)
    if not isinstance(sweep, Sweep):
        if exact:
            raise UserError("--set and --sample need a built-in sweep or a script; --where filters any runs")
    elif exact or not launched:
        runs, known = selection.runs(sweep), ledger.records
        records = [known.get(run.id) or Record(run.id, run.name, run.settings, [sweep.name], Result()) for run in runs]
        ids = {run.id for run in runs}
        return records + [r for r in known.values() if r.link and r.link.parent_id in ids and r.run_id not in ids]
    return records_where(launched, selection.where)


def records_where(records: list[Record], where: Axes) -> list[Record]:
    """Returns the records that have one of the given values for each setting in `where`."""
    if not (records and where):
        return records
    parts = [known_specs(record.settings) for record in records]
    implied = {specs: implied_settings(one.settings) for specs, one in dict(zip(parts, records, strict=True)).items()}
    names = sorted({name for record in records for name in record.settings}.union(*implied.values()))
    rows = list(zip(parts, records, strict=True))
    for name, values in by_setting(
        where, lambda typed: find_name(typed, names) or find_setting(typed, every_setting())
    ).items():
        found = [record.settings.get(name, implied[specs].get(name)) for specs, record in rows]
        # The type is part of a key because True equals 1, and an edit may have changed a setting's type.
        keys = [(specs, type(value), value) for (specs, _), value in zip(rows, found, strict=True)]
        held: dict[tuple[Specs, type], list[Value]] = {}
        for specs, kind, value in dict.fromkeys(keys):
            if value is not None:
                held.setdefault((specs, kind), []).append(value)
        readers = _readers(name, held)
        present: dict[Setting, list[Value]] = {}
        for group, setting in readers.items():
            present.setdefault(setting, []).extend(held[group])
        # A store knows a decorated function by its name.
        kept = matching_values(name, [getattr(each, "__name__", each) for each in values], present)
        wanted = {(*group, value) for group, setting in readers.items() for value in kept[setting]}
        rows = [row for row, key in zip(rows, keys, strict=True) if key in wanted]
    return [record for _, record in rows]


def _readers(name: str, held: dict[tuple[Specs, type], list[Value]]) -> dict[tuple[Specs, type], Setting]:
    """Returns the setting that reads typed values, for each combination of parts and type of value in the ledger.

    A user's part or setting is known here only by what the ledger holds.
    """
    if name in REGISTRIES:
        known = {str(value) for values in held.values() for value in values}.union(REGISTRIES[name])
        return dict.fromkeys(held, Setting(name, choice(sorted(known)), None))
    readers = {}
    for (specs, kind), values in held.items():
        # In place of the unknown default: the text with the most commas, or else the smallest number.
        example = min(values, key=lambda value: -value.count(",") if isinstance(value, str) else abs(value))
        setting = specs.settings.get(name)
        # A user's setting may have taken the name of a built-in one, and then holds values that this one can't.
        readers[specs, kind] = setting if setting and all(map(setting.takes, values)) else setting_like(name, example)
    return readers
