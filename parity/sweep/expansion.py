"""Expands a grid to runs: finds each one's task, model and optimizer, and reads the settings that those have."""

import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from parity.core.code import NAMED_BY
from parity.core.names import bare, find_name
from parity.core.registry import MODELS, OPTIMIZERS, REGISTRIES, TASKS, built_in_settings
from parity.core.run import Run, without
from parity.core.settings import Setting, Value
from parity.core.specs import TAKEN, Settings, Specs, specs_of
from parity.errors import UserError, suggest
from parity.sweep.matching import matching_values
from parity.sweep.typed import MAX_RUNS, each_value

Axes = Mapping[str, Sequence[Any]]
# A product in which every axis applies, so that its runs can be counted before any is made.
_Block = tuple[Specs, dict[str, list[Value]]]
_DEFAULT_MODEL = "cnn"


def as_axis(name: str, values: Any) -> Sequence[Any]:
    """Returns the values of one setting as a list. Anything that isn't a collection is a single value."""
    # An array or a tensor with no dimensions claims to be iterable, and isn't.
    if getattr(values, "ndim", None) == 0:
        return [values]
    if isinstance(values, str | bytes | Mapping | numbers.Number) or not isinstance(values, Iterable):
        return [values]
    axis = values if isinstance(values, range) else list(itertools.islice(values, MAX_RUNS + 1))
    if not axis:
        raise UserError(f"{name} has no values, which leaves no runs")
    if axis[MAX_RUNS:]:
        raise UserError(f"{name} has more than {MAX_RUNS:,} values, and a sweep holds at most that many runs")
    return axis


def by_setting(typed: Axes, resolve: Callable[[str], str]) -> dict[str, list[Any]]:
    """Returns options under their settings' proper names. Two spellings of one setting get the values of both."""
    axes: dict[str, list[Any]] = {}
    for name, values in typed.items():
        axes.setdefault(resolve(name), []).extend(as_axis(name, values))
    return axes


def every_setting() -> dict[str, list[str]]:
    """Returns the name of each setting that there is, with the parts whose own it is."""
    found: dict[str, list[str]] = {name: [] for name in built_in_settings()}
    for spec in (spec for registry in REGISTRIES.values() for spec in registry.values()):
        for setting in spec.own:
            found.setdefault(setting.name, []).append(spec.name)
    return found


def find_setting(name: str, known: Collection[str]) -> str:
    """Returns the proper spelling of one of the `known` settings."""
    if proper := find_name(name, known):
        return proper
    for other, owners in every_setting().items():
        if bare(other) == bare(name) and owners:
            raise UserError(f"no run in this sweep has the setting {name}; it belongs to {', '.join(owners[:4])}")
    raise UserError(f"there is no setting {name!r}: {suggest(name, known)}")


def expand(sweep: str, products: Sequence[Axes], overrides: Axes, where: Axes) -> list[Run]:
    """Returns the distinct runs of some products, after `overrides` replace settings and `where` keeps some values."""
    blocks = list(_blocks(sweep, products, overrides))
    used = dict.fromkeys(specs for specs, _ in blocks)
    for name, wanted in by_setting(where, lambda name: find_setting(name, _names(used))).items():
        blocks = _narrowed(blocks, name, wanted)
    count = sum(math.prod(map(len, axes.values())) for _, axes in blocks)
    if count > MAX_RUNS:
        raise UserError(f"this sweep has {count:,} runs and the limit is {MAX_RUNS:,}: narrow it with --where")
    for code in {code for specs in used for code in specs.codes.values()}:
        code.refresh()
    return list({run.id: run for block in blocks for run in _runs(*block)}.values())


def varied(run: Run, changes: Settings) -> Run:
    """Returns a run with some settings changed. Those that no longer apply are dropped, and new ones get defaults."""
    specs, given = run.specs, without(run.settings, {*NAMED_BY, TAKEN}) | changes
    if specs.optimizer and given["optimizer"] != specs.optimizer.name:
        specs = specs_of(specs.task, specs.model, OPTIMIZERS.find(given["optimizer"]))
    [axes] = _applicable(specs, {name: [value] for name, value in given.items()})
    return next(_runs(specs, axes))


def _names(used: Iterable[Specs]) -> list[str]:
    return list(dict.fromkeys(["task", "model", *(name for specs in used for name in specs.settings)]))


def _blocks(sweep: str, products: Sequence[Axes], overrides: Axes) -> Iterator[_Block]:
    chosen = by_setting({name: v for name, v in overrides.items() if bare(name) in REGISTRIES}, bare)
    declared = [list(_combinations(product)) for product in products]
    used = [list(_combinations({**product, **chosen})) for product in products] if chosen else declared
    if "task" not in chosen:
        for before, after in zip(declared, used, strict=True):
            _refuse_another_task(sweep, before, after)
    known = _names(itertools.chain(*used))
    changes = by_setting(overrides, lambda name: find_setting(name, known))
    # A product whose part was replaced may declare settings that the new one lacks.
    anywhere, seen = every_setting().keys() if chosen else known, set()
    for product, before, after in zip(products, declared, used, strict=True):
        own = _names(before)
        given = {find_name(name, own) or find_setting(name, anywhere): values for name, values in product.items()}
        for specs in after:
            for axes in _applicable(specs, given | changes):
                if (key := (specs, *((name, tuple(axis)) for name, axis in axes.items()))) not in seen:
                    seen.add(key)
                    yield specs, axes


def _combinations(product: Axes) -> Iterator[Specs]:
    """Yields each task, model and optimizer that a product puts together. A default is always the built-in one."""

    def named(role: str) -> list[Any]:
        registry = REGISTRIES[role]
        return list(dict.fromkeys(map(registry.find, each_value(registry.setting, product.get(role, ())))))

    for model in named("model") or [MODELS.built_in[_DEFAULT_MODEL]]:
        tasks = [] if any(setting.name == "task" for setting in model.own) else named("task")
        for task in tasks or [TASKS.built_in[model.task]]:
            if model.only_that_task and (task.is_users or task.name != model.task):
                raise UserError(f"the model {model.name} trains only on the {model.task} task, and not on {task.name}")
            if model.fit:
                yield specs_of(task, model, None)
                continue
            usual = specs_of(task, model, None).settings["optimizer"].default
            for optimizer in named("optimizer") or [OPTIMIZERS.built_in[str(usual)]]:
                yield specs_of(task, model, optimizer)


def _refuse_another_task(sweep: str, before: list[Specs], after: list[Specs]) -> None:
    """Refuses a model that would put results on another task under this sweep's name."""
    for specs in after:
        if specs.task not in {other.task for other in before}:
            raise UserError(
                f"the model {specs.model.name} trains on the {specs.task.name} task, and can't replace "
                f"{before[0].model.name}, which {sweep} trains on the {before[0].task.name} task: "
                f"choose a model of that task, or add --set task={before[0].task.name}"
            )


def _applicable(specs: Specs, given: Axes) -> Iterator[dict[str, list[Value]]]:
    """Yields one product for each combination of the settings that others depend on."""
    names = {role: [part.name] for role, part in specs.by_role.items() if role not in specs.users}
    settings = without(specs.settings, names)
    _refuse_two_defaults(specs, given)
    axes = {
        name: list(dict.fromkeys(map(setting.parse, each_value(setting, given.get(name, [setting.default])))))
        for name, setting in settings.items()
        if name in given or setting.default is not None
    }
    gates = list(dict.fromkeys(setting.needs[0] for setting in settings.values() if setting.needs))
    order = [name for name in _names([specs]) if name in axes or name in names]
    for values in itertools.product(*(axes[gate] for gate in gates)):
        fixed = dict(zip(gates, values, strict=True))
        block: dict[str, list[Any]] = {}
        for name in order:
            needs = settings[name].needs if name in settings else None
            if needs is None or (needs[0] in block and needs[1](fixed[needs[0]])):
                block[name] = [fixed[name]] if name in fixed else names.get(name) or axes[name]
        yield block


def _refuse_two_defaults(specs: Specs, given: Axes) -> None:
    for role, part in specs.by_role.items():
        for setting in part.own if part.is_users else ():
            if setting.name not in given and (other := specs.users[setting.name].default) != setting.default:
                raise UserError(
                    f"the {role} {part.name} shares its setting {setting.name} with another part of the run, but their "
                    f"defaults are {setting.default} and {other}: give the grid a value for it, or rename one"
                )


def _runs(specs: Specs, axes: dict[str, list[Value]]) -> Iterator[Run]:
    implied = {name: setting.default for name, setting in specs.settings.items() if setting.implied}
    if "task" not in specs.users and not specs.task.is_users:
        implied["task"] = specs.model.task
    axes = {name: axis for name, axis in axes.items() if name not in implied or axis != [implied[name]]}
    droppable = {name: implied[name] for name in axes if name in implied}
    conflicts = [part.conflict for part in specs.by_role.values() if part.conflict]
    # A reader of the store has no script, and would take a user's patch_size for that of the images.
    if not specs.task.is_users and (taken := [each.name for each in specs.task.own if each.name in specs.users]):
        axes[TAKEN] = [" ".join(taken)]
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        for name, default in droppable.items():
            if settings[name] == default:
                del settings[name]
        run = Run(settings, specs).with_current_code()
        for conflict in conflicts:
            if problem := conflict(run):
                raise UserError(problem)
        yield run


def _narrowed(blocks: list[_Block], name: str, values: Sequence[Any]) -> list[_Block]:
    """Returns the blocks with only these values of one setting, and without those that have none of them."""

    def reader(specs: Specs) -> Setting:
        return REGISTRIES[name].setting if name in REGISTRIES and name not in specs.users else specs.settings[name]

    having = [(reader(specs), specs, axes) for specs, axes in blocks if name in axes]
    present: dict[Setting, list[Value]] = {}
    for setting, _, axes in having:
        present.setdefault(setting, []).extend(axes[name])
    kept = matching_values(name, values, present)
    return [
        (specs, {**axes, name: axis})
        for setting, specs, axes in having
        if (axis := [value for value in axes[name] if value in kept[setting]])
    ]
