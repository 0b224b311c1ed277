"""Every task, model and optimizer by name: the built-in ones, and those that a user's script has declared."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Generic, TypeVar

from parity.core.names import find_name
from parity.core.run import Run, without
from parity.core.settings import Setting, Value
from parity.core.specs import TAKEN, Model, Optimizer, Settings, Spec, Specs, Task, specs_of
from parity.core.training_settings import ANY_TASK
from parity.errors import UserError, suggest

Part = TypeVar("Part", bound=Spec)


class Registry(Mapping[str, Part], Generic[Part]):
    """As a mapping it gives the user's part where one has taken a built-in name."""

    def __init__(self, role: str, package: str) -> None:
        self.role, self._package = role, package
        self.users: dict[str, Part] = {}
        # Reads the setting that names a part.
        self.setting = Setting(role, self._name, None)

    @cached_property
    def built_in(self) -> dict[str, Part]:
        """The specs that the package, or any folder in it, lists as `SPECS`."""
        package = import_module(self._package)
        folders = [f"{self._package}.{each.name}" for each in pkgutil.iter_modules(package.__path__) if each.ispkg]
        homes = [package, *map(import_module, folders)]
        return {spec.name: spec for home in homes for spec in getattr(home, "SPECS", ())}

    def __getitem__(self, name: str) -> Part:
        return self.users.get(name) or self.built_in[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in | self.users)

    def __len__(self) -> int:
        return len(self.built_in | self.users)

    def find(self, value: Any) -> Part:
        """Returns the part that a name, a decorated function or a spec stands for."""
        return value if isinstance(value, Spec) else self[str(self.setting.parse(value))]  # type: ignore[return-value]

    def of(self, settings: Settings) -> Part | None:
        """Returns a stored run's part, or None if that is a user's and its script isn't loaded."""
        if f"{self.role}_code" in settings:
            return self.users.get(settings[self.role])
        return self.built_in.get(task_name(settings) if self.role == "task" else settings.get(self.role, ""))

    def _name(self, value: Any) -> str:
        if isinstance(value, Spec):
            return value.name
        if not callable(value):
            # A user's Adam comes before the built-in adam only when it is spelt exactly.
            if (found := find_name(str(value), self)) is None:
                raise ValueError(suggest(str(value), self))
            return found
        # By identity: a user's own class named Ranger must not be taken for ours.
        if found := next((name for name, spec in self.users.items() if spec.build is value), None):
            return found
        if getattr(value, "__name__", None) in self.users:
            raise ValueError("another of that name has been declared since, so make the grid again")
        raise ValueError(f"decorate it with @parity.{self.role}")


TASKS = Registry[Task]("task", "parity.tasks")
MODELS = Registry[Model]("model", "parity.models")
OPTIMIZERS = Registry[Optimizer]("optimizer", "parity.training.optimizers")
REGISTRIES: dict[str, Registry[Any]] = {"task": TASKS, "model": MODELS, "optimizer": OPTIMIZERS}


def task_name(settings: Settings) -> str:
    """Returns a stored run's task. Its settings name that only if it isn't the model's usual one."""
    if "task_code" in settings or settings.get("task") in TASKS.built_in:
        return str(settings["task"])
    model = None if "model_code" in settings else MODELS.built_in.get(settings["model"])
    return (model or Model).task


def make_run(settings: Settings) -> Run:
    """Returns the run with these settings, which must be complete and parsed, as a ledger record's are."""
    task, model = TASKS.of(settings), MODELS.of(settings)
    if task is None or model is None:
        role = "model" if task else "task"
        raise UserError(f"the {role} {settings.get(role)} is a user's own, and its script isn't loaded")
    return Run(settings, specs_of(task, model, OPTIMIZERS.of(settings)))


def known_specs(settings: Settings) -> Specs:
    """Returns a stored run's parts as far as the package knows them. Each of a user's stands in with no settings."""
    task = None if "task_code" in settings else task_name(settings)
    model, optimizer = (None if f"{role}_code" in settings else settings.get(role) for role in ("model", "optimizer"))
    return _known_specs(task, model, optimizer)


@cache
def _known_specs(task: str | None, model: str | None, optimizer: str | None) -> Specs:
    return Specs(
        TASKS.built_in.get(task or "") or Task("", None, overrides=ANY_TASK, is_users=True),
        MODELS.built_in.get(model or "") or Model("", None, is_users=True),
        OPTIMIZERS.built_in.get(optimizer or ""),
    )


def all_settings(settings: Settings) -> Settings:
    """Returns a stored run's settings with those that its id leaves out: its task, and any that are `implied`."""
    return settings | {name: value for name, value in implied_settings(settings).items() if name not in settings}


def implied_settings(settings: Settings) -> dict[str, Value]:
    """Returns the values that a stored run has for the settings that it doesn't list. The answer is shared."""
    return _implied(known_specs(settings))


@cache
def _implied(specs: Specs) -> dict[str, Any]:
    return {"task": specs.task.name} | {name: each.default for name, each in specs.settings.items() if each.implied}


def task_settings(settings: Settings) -> Settings:
    """Returns a stored run's settings as its built-in task read them: with defaults where a user has taken a name."""
    if TAKEN not in settings:
        return settings
    taken = [each for each in known_specs(settings).task.own if each.name in settings[TAKEN].split()]
    return without(settings, [each.name for each in taken]) | {s.name: s.default for s in taken if not s.implied}


def task_label(settings: Settings) -> str:
    """Names the problem that a stored run was set. Runs are ranked only against others with the same label."""
    task = known_specs(settings).task
    return task.label(task_settings(settings)) if task.label else f"The task {task_name(settings)}"


def built_in_settings() -> list[str]:
    """Returns the name of every setting that some built-in part has."""
    optimizers = OPTIMIZERS.built_in.values()
    combinations = [(TASKS.built_in[m.task], m, each) for m in MODELS.built_in.values() for each in optimizers]
    return list(dict.fromkeys(["task", "model", *(name for each in combinations for name in specs_of(*each).settings)]))
