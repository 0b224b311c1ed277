"""A run: one fully resolved set of settings, whose hash is its id."""

import hashlib
import json
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from parity.core.code import NAMED_BY, Code, Shipment
from parity.core.settings import Setting, Value, show
from parity.core.work import Work

# Raise this only when the same settings would give a different result; every run then gets a new id.
SEMANTICS = 1

Settings = dict[str, Any]
# Built-in parts are named as "module:function", so that declaring a sweep doesn't import torch.
Reference = str | Callable[..., Any]

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: object) -> str:
    """80 bits: among two million runs, the chance of any collision is below 1e-11."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:20]


def load(reference: Reference) -> Any:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    # (run, device) -> parity.tasks.Data
    data: Reference
    # Names the problem that a run's settings pose. Runs are ranked only against others with the same label.
    label: Callable[[Settings], str]
    # The settings that choose the data without changing its shape. Runs may differ in them within a pack.
    stream: tuple[str, ...] = ("seed",)
    # False for regression, which has neither accuracy nor a chance level.
    classifies: bool = True
    # Keep every finished run's final weights, and not only those that beat chance.
    keeps_weights: bool = False


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    task: Task
    # (run) -> nn.Module. Its random numbers come from torch's global generator, which the trainer seeds.
    build: Reference | None
    # The settings that make the architecture, then all the others that apply to it.
    own: tuple[Setting, ...]
    common: tuple[Setting, ...]
    # (runs, inputs, targets) -> parity.models.Fitted for each, where a solver takes the place of gradient descent.
    fit: Reference | None = None
    # The settings in which runs may differ within a pack.
    mixes: tuple[str, ...] = ("optimizer", "lr")
    # Without this, the work is found by tracing the module.
    work: Callable[["Run"], Work] | None = None
    label: Callable[["Run"], str] | None = None
    # Says what is wrong with settings that are each fine but don't go together.
    conflict: Callable[["Run"], str | None] | None = None
    feedforward: bool = True
    # Set for a user's model.
    code: Code | None = None
    # Names the published weights that a run starts from, if any, so that they can be fetched before training.
    weights: Callable[["Run"], str | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Workers get settings that are already parsed. Parsers would drag in every model that they can name."""
        bare = {part: tuple(Setting(s.name, str, s.default) for s in getattr(self, part)) for part in ("own", "common")}
        return without(vars(self), ["settings"]) | bare | _without_code(self)

    @cached_property
    def settings(self) -> dict[str, Setting]:
        return {setting.name: setting for setting in self.own + self.common}


@dataclass(frozen=True, eq=False)
class Optimizer:
    name: str
    # (parameters, lr) -> an object with step, state_dict and load_state_dict
    build: Reference
    # Values kept per weight, for memory forecasts.
    state_size: int = 2
    # True if it treats each weight on its own, so that it can step a whole network as one flat vector.
    elementwise: bool = False
    # Set for a user's optimizer.
    code: Code | None = None
    # What takes the place of a built-in `build` on a user's module, whose weights and gradients may be of any kind.
    general: Reference | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | _without_code(self)


def _without_code(part: Model | Optimizer) -> dict[str, None]:
    """A user's code travels in its run's shipment, and in no other way."""
    return {"build": None, "code": None} if part.code else {}


class Run:
    """Settings read as attributes: `run.lr`, `run.kernels`. One that doesn't apply is None."""

    __slots__ = ("_shipment", "definition", "id", "method", "settings")

    def __init__(
        self, settings: Settings, definition: Model, method: Optimizer | None, shipment: Shipment | None = None
    ) -> None:
        self._shipment = shipment
        self.settings = settings
        self.model_spec = definition
        self.method = method
        self.id = digest(SEMANTICS, settings)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__slots__ and not name.startswith("_"):
            if name in self.settings:
                return self.settings[name]
            if name in self.model_spec.settings:
                return None
        raise AttributeError(f"this run has no setting {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.settings, self.model_spec, self.method, self.shipment)

    def __repr__(self) -> str:
        return f"<run {self.id}: {self.name}>"

    @property
    def codes(self) -> dict[str, Code]:
        """The user's own parts of this run, by role."""
        parts = {"model": self.model_spec, "optimizer": self.method}
        return {role: part.code for role, part in parts.items() if part and part.code}

    @property
    def shipment(self) -> Shipment | None:
        """The user's code that this run needs, or None if all of it is built in."""
        if self._shipment is None and (codes := self.codes):
            self._shipment = next(iter(codes.values())).shipment(self)
        return self._shipment

    def with_current_code(self) -> "Run":
        """Returns the run that has these settings and the user's code as it is loaded now."""
        if not self.codes and NAMED_BY.keys().isdisjoint(self.settings):
            return self
        bare = Run(without(self.settings, NAMED_BY), self.model_spec, self.method)
        hashes = {f"{role}_code": code.version(bare) for role, code in self.codes.items()}
        return Run(bare.settings | hashes, self.model_spec, self.method)

    @property
    def channels(self) -> int:
        return 3 if self.settings.get("pre_attention") else 1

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
        return (self.settings["model"], *(self.settings.get(setting.name) for setting in self.model_spec.own))

    @property
    def stream(self) -> tuple[Value, ...]:
        return tuple(self.settings[name] for name in self.task_spec.stream)

    @property
    def pack_key(self) -> tuple[object, ...]:
        """Equal for runs that can train together."""
        free = (*self.model_spec.mixes, *self.task_spec.stream, *NAMED_BY)
        return (self.method is not None and self.method.elementwise, *without(self.settings, free).items())

    @property
    def name(self) -> str:
        """The architecture and the optimizer, then whatever else isn't at its default, budgets aside."""
        model = self.model_spec
        words = [model.label(self) if model.label else model.name]
        if self.method:
            words += [self.method.name, f"lr={self.lr:g}"]
        for setting in model.common if model.label else model.settings.values():
            value = self.settings.get(setting.name)
            if value is None or setting.name in (*model.mixes, "train_images", "eval_images", "evals"):
                continue
            if value != setting.default or setting in model.own:
                words.append(setting.name if value is True else f"{setting.name}={show(value)}")
        return " ".join(words)


def packable(runs: Iterable[Run]) -> list[list[Run]]:
    """Groups of runs that can train together."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.pack_key].append(run)
    return list(groups.values())


def without(settings: Settings, names: Collection[str]) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}
