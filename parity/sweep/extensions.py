"""Decorators that let a script add its own model or optimizer to a sweep."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, overload

from parity.errors import UserError
from parity.runs import catalog, settings
from parity.runs.run import Model, Optimizer, Run
from parity.runs.settings import Setting, Value
from parity.sweep.fingerprint import Fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
# The user's modules that these functions need. They travel to the workers with each pack.
users_modules: set[ModuleType] = set()
# Columns of an export, which a setting of the same name would overwrite.
_RESERVED = {"model", "run_id", "state", "name", "sweeps", "study", "seconds", "error", "device", "host", "method"}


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
        common = catalog.DESCENT + catalog.IMAGES
        for name in defaults:
            if name in _RESERVED or hasattr(Run, name) or any(name == setting.name for setting in common):
                raise UserError(f"the model {build.__name__} can't have a setting named {name}: that name is taken")
        own = tuple(_setting(name, default) for name, default in defaults.items())
        name = _free_name(build, catalog.MODELS)
        catalog.add(Model(name, catalog.PARITY, build, own, common, code=_Code(build)))
        return build

    return register(build) if build else register


def optimizer(build: Function) -> Function:
    """Adds `build(parameters, lr) -> torch.optim.Optimizer` as an optimizer, under its name. A class will do."""
    name = _free_name(build, catalog.OPTIMIZERS)
    catalog.OPTIMIZERS[name] = Optimizer(name, build, code=_Code(build))
    return build


def _free_name(build: Callable[..., Any], taken: dict[str, Any]) -> str:
    for name, other in list(taken.items()):
        if settings.bare(name) == settings.bare(build.__name__):
            if other.code is None:
                raise UserError(f"{name} is built in: give your own {build.__name__} another name")
            del taken[name]
    return build.__name__


class _Code:
    """Hashed on first use, when helpers further down the script exist too. It travels as its value."""

    def __init__(self, build: Callable[..., Any] | None, value: str | None = None) -> None:
        self.build, self.value = build, value

    def __call__(self) -> str:
        if self.value is None:
            fingerprint = Fingerprint(self.build)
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
