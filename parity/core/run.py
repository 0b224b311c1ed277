"""A run: one fully resolved set of settings, whose hash is its id."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from parity.core.code import NAMED_BY, Shipment
from parity.core.settings import Value, show
from parity.core.specs import DataShape, Model, Optimizer, Settings, Specs, Task
from parity.errors import UserError

# Raise this only when the same settings would give a different result; every run then gets a new id.
SEMANTICS = 1

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: object) -> str:
    """Returns 80 bits of a hash. Among two million runs, the chance of any collision is below 1e-11."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:20]


class Run:
    """Settings read as attributes, such as `run.lr`. One that doesn't apply is None.

    Unless a setting has that name, `run.input_shape` is the shape of one example's input, and `run.outputs` is the
    number of classes, or of values in a target.
    """

    __slots__ = ("_shipment", "id", "settings", "specs")

    def __init__(self, settings: Settings, specs: Specs, shipment: Shipment | None = None) -> None:
        self.settings, self.specs, self._shipment = settings, specs, shipment
        self.id = digest(SEMANTICS, settings)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__slots__ and not name.startswith("_"):
            if (value := self.settings.get(name)) is not None:
                return value
            if setting := self.specs.settings.get(name):
                return setting.default if setting.implied else None
            if name in ("input_shape", "outputs"):
                return self.data_shape[name == "outputs"]
            if name == "task":
                return self.specs.task.name
        raise AttributeError(f"this run has no setting {name!r}", name=name, obj=self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.settings, self.specs, self.shipment)

    def __repr__(self) -> str:
        return f"<run {self.id}: {self.name}>"

    def built_in(self, name: str) -> Any:
        """Returns the value of one of the package's settings, which is its default if a user has taken its name."""
        if name not in self.specs.users:
            return getattr(self, name, None)
        return self.specs.built_in[name].default if name in self.specs.built_in else None

    @property
    def task_spec(self) -> Task:
        return self.specs.task

    @property
    def model_spec(self) -> Model:
        return self.specs.model

    @property
    def optimizer_spec(self) -> Optimizer | None:
        return self.specs.optimizer

    @property
    def shipment(self) -> Shipment | None:
        """The user's code that this run needs, or None if all of it is built in."""
        if self._shipment is None and (codes := self.specs.codes):
            current = self.with_current_code()
            for role in codes:
                if self.settings.get(f"{role}_code") != current.settings[f"{role}_code"]:
                    raise UserError(f"the {role} {self.settings[role]} has been edited since run {self.id[:8]}")
            self._shipment = current._shipment
        return self._shipment

    def with_current_code(self) -> "Run":
        """Returns the run that has these settings and the user's code as it is loaded now."""
        if not (codes := self.specs.codes):
            return self
        bare = Run(without(self.settings, NAMED_BY), self.specs)
        hashes = {f"{role}_code": code.version(bare) for role, code in codes.items()}
        return Run(bare.settings | hashes, self.specs, next(iter(codes.values())).shipment(bare))

    @property
    def data_shape(self) -> DataShape:
        if self.specs.task.shape:
            return self.specs.task.shape(self)
        assert self.shipment is not None and self.shipment.shape is not None
        return self.shipment.shape

    @property
    def channels(self) -> int:
        """The size of the first axis of one example's input."""
        return (self.data_shape.inputs or (1,))[0]

    @property
    def steps(self) -> int:
        """The budget is rounded up to whole batches."""
        return -(-self.train_images // self.batch_size)

    @property
    def eval_steps(self) -> list[int]:
        evals = min(self.evals, self.steps)
        return [-(-self.steps * number // evals) for number in range(1, evals + 1)]

    @property
    def architecture(self) -> tuple[Value | None, ...]:
        return (self.settings["model"], *(self.settings.get(setting.name) for setting in self.specs.model.own))

    @property
    def stream(self) -> tuple[Value, ...]:
        """Equal for those runs of a pack that see the same examples."""
        # A user's task may read any setting, so only its dry run can tell.
        source = self.shipment.data_key if self.specs.task.is_users and self.shipment else ""
        return (*(self.settings[name] for name in self.specs.task.stream), source)

    @property
    def pack_key(self) -> tuple[object, ...]:
        """Equal for runs that can train together."""
        specs = self.specs
        free = specs.mixes.union(specs.task.stream, NAMED_BY)
        elementwise = specs.optimizer is not None and specs.optimizer.elementwise
        return (elementwise, specs.task, specs.model, *without(self.settings, free).items())

    @property
    def name(self) -> str:
        """The architecture and the optimizer, then whatever else isn't at its default, budgets aside."""
        task, model, optimizer = self.specs.task, self.specs.model, self.specs.optimizer
        words = [task.name] if task.is_users or task.name != model.task else []
        words.append(model.label(self) if model.label else model.name)
        if optimizer:
            words += [optimizer.name, f"lr={self.lr:g}"]
        of_model = self.specs.of_model
        for name, setting in self.specs.settings.items():
            value = self.settings.get(name)
            if value is None or name in (*model.mixes, "train_images", "eval_images", "evals"):
                continue
            if not model.label if name in of_model else value != setting.default or name in self.specs.users:
                words.append(name if value is True else f"{name}={show(value)}")
        return " ".join(words)


def packable(runs: Iterable[Run]) -> list[list[Run]]:
    """Returns the groups of runs that can train together."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.pack_key].append(run)
    return list(groups.values())


def without(settings: Settings, names: Collection[str]) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}
