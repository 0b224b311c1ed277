"""The records that `status` and `export` speak of."""

from parity.errors import UserError
from parity.runs.catalog import DESCENT
from parity.runs.catalog import IMAGES
from parity.runs.catalog import MODELS
from parity.runs.catalog import OPTIMIZERS
from parity.core.names import find_name
from parity.core.result import Result
from parity.core.settings import Setting, Value, choice, setting_like
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Axes, Sweep, by_setting, find_setting
from parity.sweep.matching import matching_values
from parity.sweep.selection import Selection


def records_in_scope(ledger: Ledger, sweep: Sweep | str | None, selection: Selection) -> list[Record]:
    """With no sweep, the whole store. With a sweep, all that was ever launched under its name.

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
    return _filtered(launched, selection.where)


def _filtered(records: list[Record], where: Axes) -> list[Record]:
    if not (records and where):
        return records
    names = sorted({name for record in records for name in record.settings})
    axes = by_setting(where, lambda typed: find_name(typed, names) or find_setting(typed, MODELS.values()))
    for name, values in axes.items():
        # The type is part of a key because True equals 1, and an edit may have changed a setting's type.
        keys = [(r.settings["model"], type(r.settings.get(name)), r.settings.get(name)) for r in records]
        held: dict[tuple[str, type], list[Value]] = {}
        for model, kind, value in dict.fromkeys(keys):
            if value is not None:
                held.setdefault((model, kind), []).append(value)
        readers = _readers(name, held)
        present: dict[Setting, list[Value]] = {}
        for group, setting in readers.items():
            present.setdefault(setting, []).extend(held[group])
        kept = matching_values(name, values, present)
        wanted = {(*group, value) for group, setting in readers.items() for value in kept[setting]}
        records = [record for record, key in zip(records, keys, strict=True) if key in wanted]
    return records


def _readers(name: str, held: dict[tuple[str, type], list[Value]]) -> dict[tuple[str, type], Setting]:
    """Returns the setting that reads typed values, for each model and type of value in the ledger.

    A user's model, optimizer or setting is known here only by what the ledger holds.
    """
    if name in ("model", "optimizer"):
        used = {str(value) for values in held.values() for value in values}
        known = used | set(MODELS if name == "model" else OPTIMIZERS)
        return dict.fromkeys(held, Setting(name, choice(sorted(known)), None))
    common = {setting.name: setting for setting in DESCENT + IMAGES}
    readers = {}
    for (model, kind), values in held.items():
        settings = MODELS[model].settings if model in MODELS and not MODELS[model].code else common
        # In place of the unknown default: the text with the most commas, or else the smallest number.
        example = min(values, key=lambda value: -value.count(",") if isinstance(value, str) else abs(value))
        readers[model, kind] = settings.get(name) or setting_like(name, example)
    return readers
