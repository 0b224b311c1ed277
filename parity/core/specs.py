"""The three parts of a run: a task, a model and an optimizer. A spec describes one without importing its code."""

import inspect
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from parity.core.code import Code
from parity.core.settings import Setting
from parity.core.training_settings import ADJUSTMENTS, TRAINING
from parity.core.work import Work

if TYPE_CHECKING:
    from parity.core.run import Run

Settings = dict[str, Any]
# In a run's settings, this lists those of its built-in task whose names a user's model or optimizer has taken.
TAKEN = "taken_names"
# Built-in code is named as "module:function", so that declaring a sweep doesn't import torch.
Reference = str | Callable[..., Any]


def load(reference: Reference | None) -> Any:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


class DataShape(NamedTuple):
    """What a model must know of a task's data to be built."""

    # Of one example's input. None if that is several tensors.
    inputs: tuple[int, ...] | None
    # The number of classes, or of values in one example's target.
    outputs: int


@dataclass(frozen=True, eq=False)
class Spec:
    name: str
    build: Reference | None
    # Its own settings.
    own: tuple[Setting, ...] = ()
    # Its versions of other parts' settings, such as one with another default.
    overrides: tuple[Setting, ...] = ()
    # Says what is wrong with settings that are each fine but don't go together.
    conflict: Callable[["Run"], str | None] | None = None
    # Set for a user's part.
    code: Code | None = None
    is_users: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """A user's code travels to a worker in its run's shipment, and in no other way."""
        return vars(self) | ({"build": None, "code": None} if self.is_users else {})


@dataclass(frozen=True, eq=False)
class Task(Spec):
    """Its `build` is a function from a run to a `parity.Data`."""

    # A user's task has none, since its dry run finds the shape.
    shape: Callable[["Run"], DataShape] | None = None
    # Names the problem that a run's settings pose. Runs are ranked only against others with the same label.
    label: Callable[[Settings], str] | None = None
    # The settings that choose the data without changing its shape. Runs may differ in them within a pack.
    stream: tuple[str, ...] = ("seed",)
    # Keep the weights of every run, if they are small, and not only of those that beat chance.
    keeps_weights: bool = True
    # (run, inputs) -> inputs, for a task whose files hold examples in another form than its models see.
    encode: Reference | None = None
    # The module that adds the task's own examples and figures to the diagnosis page.
    pictures: Reference | None = None


@dataclass(frozen=True, eq=False)
class Model(Spec):
    """Its `build` is a function from a run to an `nn.Module`, which takes its random numbers from torch."""

    # The task that it trains on unless a sweep names another, and whether it can train on no other.
    task: str = "parity"
    only_that_task: bool = False
    # (runs, inputs, targets) -> parity.models.Fitted for each, where a solver takes the place of gradient descent.
    fit: Reference | None = None
    # The settings in which runs may differ within a pack.
    mixes: tuple[str, ...] = ("optimizer", "lr")
    # Without this, the work is found by tracing the module.
    work: Callable[["Run"], Work] | None = None
    label: Callable[["Run"], str] | None = None
    feedforward: bool = True
    # Names the published weights that a run starts from, if any, so that they can be fetched before training.
    weights: Callable[["Run"], str | None] | None = None


@dataclass(frozen=True, eq=False)
class Optimizer(Spec):
    """Its `build` takes the parameters, and by name the rate and its own settings."""

    # Values kept per weight, for memory forecasts.
    state_size: int = 2
    # True if it treats each weight on its own, so that it can step a whole network as one flat vector.
    elementwise: bool = False
    # What takes the place of a built-in `build` beside a user's code, whose weights and gradients may be of any kind.
    general: Reference | None = None


@dataclass(frozen=True, eq=False)
class Specs:
    """The parts of one run. A model that a solver fits has no optimizer."""

    task: Task
    model: Model
    optimizer: Optimizer | None

    @cached_property
    def by_role(self) -> dict[str, Spec]:
        parts = {"task": self.task, "model": self.model, "optimizer": self.optimizer}
        return {role: part for role, part in parts.items() if part}

    @cached_property
    def codes(self) -> dict[str, Code]:
        """The user's own parts, by role."""
        return {role: part.code for role, part in self.by_role.items() if part.code}

    @cached_property
    def built_in(self) -> dict[str, Setting]:
        """The settings that the package defines for these parts, including any whose name a user has taken."""
        parts = self.by_role.values()
        own = {role: () if part.is_users else part.own for role, part in self.by_role.items()}
        found = [*own["model"], *(() if self.model.fit else TRAINING), *own.get("optimizer", ()), *own["task"]]
        # A user's task has built-in settings too, such as the seed.
        return {setting.name: setting for setting in (*found, *(each for part in parts for each in part.overrides))}

    @cached_property
    def users(self) -> dict[str, Setting]:
        """The settings that a user has declared. Parts that declare the same name share that setting."""
        return {s.name: s for part in self.by_role.values() if part.is_users for s in part.own}

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """Every setting of these parts, with the model's first."""
        return {setting.name: setting for setting in self.model.own} | self.built_in | self.users

    @cached_property
    def of_model(self) -> frozenset[str]:
        """The names of the settings that are the model's own."""
        return frozenset(name for name, setting in self.settings.items() if setting in self.model.own)

    @cached_property
    def mixes(self) -> frozenset[str]:
        """The settings that say how a network is trained, in which the runs of a pack or of a study may differ."""
        adjustments = {setting.name for setting in ADJUSTMENTS} - self.users.keys()
        elsewhere = {setting.name for part in (self.task, self.model) for setting in part.own}
        own = {setting.name for setting in (self.optimizer.own if self.optimizer else ())} - elsewhere
        return frozenset({*self.model.mixes, *adjustments, *own})

    def __reduce__(self) -> tuple[Any, ...]:
        return Specs, (self.task, self.model, self.optimizer)


# One object for each combination, so that what it derives is worked out once.
specs_of = lru_cache(4096)(Specs)


def with_defaults(settings: tuple[Setting, ...], **defaults: Any) -> tuple[Setting, ...]:
    """Returns the named settings with other defaults, for a spec's `overrides`."""
    return tuple(replace(setting, default=defaults[setting.name]) for setting in settings if setting.name in defaults)


def optimizer_arguments(build: Callable[..., Any], own: Collection[str], has_decay: bool) -> tuple[bool, list[str]]:
    """Says how an optimizer's function is called: whether the rate follows the parameters, and what it gets by name."""
    try:
        _, *arguments = inspect.signature(build, follow_wrapped=False).parameters.values()
    except ValueError:
        return True, list(own)
    by_name = {each.name: each for each in arguments if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments)
    named = [name for name in own if name in by_name or takes_any] + [name for name in ("lr", "run") if name in by_name]
    decay = by_name.get("weight_decay")
    if decay and "weight_decay" not in own and (has_decay or decay.default is decay.empty):
        named.append("weight_decay")
    # The rate may have any name, if it comes second.
    second = next(iter(arguments), None)
    is_free = second is not None and second.name not in named and second.kind < second.KEYWORD_ONLY
    takes_all = any(
        each.kind is each.VAR_POSITIONAL for each in inspect.signature(build, follow_wrapped=False).parameters.values()
    )
    positional = "lr" not in named and (is_free or takes_all)
    return positional, named + ["lr"] * (takes_any and not positional and "lr" not in named)
