"""Sweeps as they are declared: grids of settings, which expand to runs."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from parity.errors import UserError, suggest
from parity.runs.catalog import MODEL
from parity.runs.catalog import MODELS
from parity.runs.catalog import make_run
from parity.core.names import bare, find_name
from parity.core.run import Model, Run, without
from parity.core.settings import Setting, Value
from parity.sweep.matching import matching_values
from parity.sweep.typed import MAX_RUNS, each_value

Axes = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Grid:
    """One or more products of axes. `+` joins grids."""

    products: tuple[Axes, ...]

    def __add__(self, other: "Grid") -> "Grid":
        return Grid(self.products + other.products)

    def set(self, **settings: Any) -> "Grid":
        """The same grid with these settings replaced or added."""
        _refuse_repeats(settings)
        axes = {"model" if bare(name) == "model" else name: _axis(name, values) for name, values in settings.items()}
        # The new axes come last, so that they also replace those that were given under another spelling.
        return Grid(tuple(without(dict(product), axes) | axes for product in self.products))


def grid(**settings: Any) -> Grid:
    """Every combination of the given values. A list or a range is an axis, and the rest keep their defaults.

    >>> len(Sweep("two", grid(conv_layers=0, kernels=[8, 16], lr=[0.1, 0.01])).runs())
    2
    """
    return Grid(({},)).set(**settings)


def _refuse_repeats(names: Iterable[str]) -> None:
    """Refuses two spellings of one setting. Two settings of a user's model may be spelt almost alike."""
    for first, second in itertools.combinations(names, 2):
        if bare(first) == bare(second) and not {first, second} <= set(_setting_names(MODELS.values())):
            raise UserError(f"{first} and {second} are one setting, given twice: put its values in one list")


def _axis(name: str, values: Any) -> Sequence[Any]:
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


def _setting_names(models: Iterable[Model]) -> list[str]:
    return list(dict.fromkeys(["model", *(setting for model in models for setting in model.settings)]))


def by_setting(typed: Axes, resolve: Callable[[str], str]) -> dict[str, list[Any]]:
    """Returns options under their settings' proper names. Two spellings of one setting get the values of both."""
    axes: dict[str, list[Any]] = {}
    for name, values in typed.items():
        axes.setdefault(resolve(name), []).extend(_axis(name, values))
    return axes


def find_setting(name: str, models: Iterable[Model]) -> str:
    """The proper spelling of a setting that at least one of these models has."""
    known = _setting_names(models)
    if proper := find_name(name, known):
        return proper
    owners = [model.name for model in MODELS.values() if bare(name) in map(bare, model.settings)]
    if owners:
        raise UserError(f"no model in this sweep has the setting {name}; it belongs to {', '.join(owners[:4])}")
    raise UserError(f"there is no setting {name!r}: {suggest(name, known)}")


@dataclass(frozen=True)
class Sweep:
    """A named set of runs."""

    name: str
    grid: Grid
    # Trials in the search around a run that beats chance, unless the command line says otherwise.
    follow_up_trials: int = 20

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or len(self.name) > 200:
            raise UserError("a sweep needs a name of 1 to 200 characters")
        if self.name.encode(errors="replace").decode() != self.name:
            raise UserError(f"the sweep's name {self.name!r} holds bytes that aren't UTF-8")
        if not isinstance(self.grid, Grid):
            raise UserError('a sweep takes a grid, as in Sweep("mine", grid(lr=[0.1, 0.01]))')
        if not isinstance(self.follow_up_trials, numbers.Integral) or self.follow_up_trials < 0:
            raise UserError(f"follow_up_trials takes a whole number from 0, not {self.follow_up_trials!r}")

    def runs(self, overrides: Axes | None = None, where: Axes | None = None) -> list[Run]:
        """The distinct runs, after `overrides` replace settings and `where` keeps only some values."""
        blocks = list(self._blocks(overrides or {}))
        models = {model for model, _ in blocks}
        for name, wanted in by_setting(where or {}, lambda name: find_setting(name, models)).items():
            blocks = _narrowed(blocks, name, wanted)
        count = sum(math.prod(map(len, axes.values())) for _, axes in blocks)
        if count > MAX_RUNS:
            raise UserError(f"this sweep has {count:,} runs and the limit is {MAX_RUNS:,}: narrow it with --where")

        runs: dict[str, Run] = {}
        for model, axes in blocks:
            for values in itertools.product(*axes.values()):
                run = make_run(dict(zip(axes, values, strict=True)))
                if model.conflict and (problem := model.conflict(run)):
                    raise UserError(problem)
                run = run.with_current_code()
                runs.setdefault(run.id, run)
        return list(runs.values())

    def _blocks(self, overrides: Axes) -> Iterator[tuple[Model, dict[str, list[Value]]]]:
        """Products in which every axis applies, so that runs can be counted before any is made."""
        chosen = [value for name, values in overrides.items() if bare(name) == "model" for value in _axis(name, values)]
        declared = [_models(product.get("model", [MODEL.default])) for product in self.grid.products]
        models = [self._replaced(own, _models(chosen)) for own in declared] if chosen else declared
        everyone = list(itertools.chain(*models))
        changes = by_setting(overrides, lambda name: find_setting(name, everyone))
        # A product whose model was replaced may declare settings that the new model lacks.
        owners = list(MODELS.values()) if chosen else everyone
        seen = set()
        for product, own, used in zip(self.grid.products, declared, models, strict=True):
            known = _setting_names(own)
            given = {find_name(name, known) or find_setting(name, owners): values for name, values in product.items()}
            given |= changes
            for model in used:
                for axes in _applicable(model, given):
                    if (key := tuple((name, tuple(axis)) for name, axis in axes.items())) not in seen:
                        seen.add(key)
                        yield model, axes

    def _replaced(self, declared: list[Model], chosen: list[Model]) -> list[Model]:
        """Returns the `chosen` models, unless one would put results on another task under this sweep's name."""
        for model in chosen:
            if model.task.name not in {other.task.name for other in declared}:
                raise UserError(
                    f"the model {model.name} trains on the {model.task.name} task, and can't replace "
                    f"{declared[0].name}, which {self.name} trains on the {declared[0].task.name} task: "
                    "choose a model of that task, or another sweep"
                )
        return chosen


def _models(values: Sequence[Any]) -> list[Model]:
    return [MODELS[str(name)] for name in _parsed(MODEL, values)]


def _parsed(setting: Setting, values: Sequence[Any]) -> list[Value]:
    return list(dict.fromkeys(map(setting.parse, each_value(setting, values))))


def _applicable(model: Model, given: Axes) -> Iterator[dict[str, list[Value]]]:
    """One product for each combination of the settings that others depend on."""
    axes = {
        name: _parsed(setting, given.get(name, [setting.default]))
        for name, setting in model.settings.items()
        if name in given or setting.default is not None
    }
    gates = list(dict.fromkeys(setting.needs[0] for setting in model.settings.values() if setting.needs))
    for values in itertools.product(*(axes[gate] for gate in gates)):
        fixed = dict(zip(gates, values, strict=True))
        block: dict[str, list[Value]] = {"model": [model.name]}
        for name, axis in axes.items():
            needs = model.settings[name].needs
            if needs is None or (needs[0] in block and needs[1](fixed[needs[0]])):
                block[name] = [fixed[name]] if name in fixed else axis
        yield block


def _narrowed(
    blocks: list[tuple[Model, dict[str, list[Value]]]], name: str, values: Sequence[Any]
) -> list[tuple[Model, dict[str, list[Value]]]]:
    """Returns the blocks with only these values of one setting, and without those that have none of them."""
    having = [(model.settings.get(name, MODEL), model, axes) for model, axes in blocks if name in axes]
    present: dict[Setting, list[Value]] = {}
    for setting, _, axes in having:
        present.setdefault(setting, []).extend(axes[name])
    kept = matching_values(name, values, present)
    return [
        (model, {**axes, name: axis})
        for setting, model, axes in having
        if (axis := [value for value in axes[name] if value in kept[setting]])
    ]
