"""Decorators that let a script add its own model or optimizer to a sweep."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from parity.errors import UserError, describe
from parity.runs import catalog, settings
from parity.runs.run import Model, Optimizer, Run
from parity.runs.settings import Setting, Value
from parity.sweep.fingerprint import Fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
# The user's modules that these functions need. They travel to the workers with each pack.
users_modules: set[ModuleType] = set()
# Columns of an export, which a setting of the same name would overwrite.
RESERVED = {
    *("model", "model_code", "optimizer_code", "run_id", "name", "state", "sweeps", "seconds", "error", "diverged_at"),
    *("train_loss", "val_loss", "val_accuracy", "images_needed", "test_accuracy", "tested_at", "beats_chance"),
    *("parent_id", "study", "trial", "repeats", "dead_units", "opposed_patterns", "gradient_signal", "probe_size"),
    *("code_version", "torch", "host", "device", "effective_precision", "method"),
}


@overload
def model(build: Function, /) -> Function: ...
@overload
def model(**defaults: Value) -> Callable[[Function], Function]: ...
def model(build: Function | None = None, /, **defaults: Value) -> Any:
    """Adds `build(run) -> nn.Module` as a model, under the function's name.

    The module maps images (batch, run.channels, 14, 14) to two logits each. The keywords are the model's
    own settings and their defaults. A follow-up tries half and twice each one that is a whole number.
    """

    def register(build: Function) -> Function:
        name, common = _free_name(build, catalog.MODELS), catalog.DESCENT + catalog.IMAGES
        for word in defaults:
            if word in RESERVED or hasattr(Run, word) or any(word == setting.name for setting in common):
                raise UserError(f"the model {name} can't have a setting named {word}: that name is taken")
        own = tuple(_setting(word, default) for word, default in defaults.items())
        catalog.add(Model(name, catalog.PARITY, build, own, common, code=_Code(build)))
        return build

    return register(build) if build else register


def optimizer(build: Function) -> Function:
    """Adds `build(parameters, lr) -> torch.optim.Optimizer` as an optimizer, under its name. A class will do."""
    name = _free_name(build, catalog.OPTIMIZERS)
    catalog.OPTIMIZERS[name] = Optimizer(name, build, code=_Code(build))
    return build


def users_folders() -> list[str]:
    """The entries of the import path that hold the user's modules."""
    files = [Path(file).resolve() for module in users_modules if (file := getattr(module, "__file__", None))]
    return [entry for entry in sys.path if any(Path(entry).resolve() == file.parent for file in files)]


def _free_name(build: Callable[..., Any], taken: dict[str, Any]) -> str:
    if not getattr(build, "__name__", "").isidentifier():
        raise UserError(
            "a model or an optimizer needs a name: define it with def or class, not as a lambda or a partial"
        )
    for name, other in list(taken.items()):
        if settings.bare(name) == settings.bare(build.__name__):
            if other.code is None:
                raise UserError(f"{name} is built in: give your own {build.__name__} another name")
            del taken[name]
    return build.__name__


class _Code:
    """Hashed on first use, when helpers further down the script exist too. It travels as its value."""

    def __init__(self, build: Any, value: str | None = None) -> None:
        self.build, self.value = build, value

    def __call__(self) -> str:
        if self.value is None:
            try:
                fingerprint = Fingerprint(self.build)
            except (pickle.PickleError, ImportError) as error:
                raise UserError(f"can't hash the code of {self.build.__name__}: {describe(error)}") from error
            users_modules.update(fingerprint.modules)
            self.value = fingerprint.value
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return _Code, (None, self())


def _setting(name: str, default: Value) -> Setting:
    match default:
        case bool():
            return Setting(name, settings.flag, default)
        case int():
            return Setting(name, settings.integer(-(2**63), 2**63 - 1), default, nearby=settings.half_to_double)
        case float():
            return Setting(name, settings.real, default)
        case str():
            return Setting(name, settings.text, default)
    raise UserError(f"the default of {name} must be a number, a string or a boolean, not {default!r}")
