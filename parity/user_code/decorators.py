"""Decorators that let a script add its own model or optimizer to a sweep."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from parity.errors import UserError
from parity.core import registry as catalog
from parity.core.code import NAMED_BY
from parity.core.names import bare
from parity.core.run import Model, Optimizer, Run
from parity.core.settings import Value, setting_like
from parity.user_code.code import UserCode

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def model(build: Function, /) -> Function: ...
@overload
def model(*, version: str | int | None = None, **defaults: Value) -> Callable[[Function], Function]: ...
def model(build: Function | None = None, /, *, version: str | int | None = None, **defaults: Value) -> Any:
    """Adds `build(run) -> nn.Module` as a model, under the function's name.

    The module maps images (batch, run.channels, 14, 14) to two logits each. The keywords are the model's
    own settings and their defaults. A follow-up tries half and twice each one that is a whole number.

    `version` takes the place of the hash of the code in each run's id, so that no edit makes new runs until it changes.
    """

    def register(build: Function) -> Function:
        _check_call(build, "model", "run")
        name, common = _free_name(build, catalog.MODELS), catalog.DESCENT + catalog.IMAGES
        taken = {bare(setting.name) for setting in (catalog.MODEL, *common)}
        for word in defaults:
            if word in NAMED_BY or hasattr(Run, word) or bare(word) in taken:
                raise UserError(
                    f"the model {name} can't have a setting named {word}: that name is taken, so choose another"
                )
        own = tuple(setting_like(word, default) for word, default in defaults.items())
        catalog.add(Model(name, catalog.PARITY, build, own, common, code=UserCode("model", build, version)))
        return build

    return register if build is None else register(build)


@overload
def optimizer(build: Function) -> Function: ...
@overload
def optimizer(*, version: str | int | None = None) -> Callable[[Function], Function]: ...
def optimizer(build: Function | None = None, *, version: str | int | None = None, **options: Any) -> Any:
    """Adds `build(parameters, lr) -> torch.optim.Optimizer` as an optimizer, under its name. A class will do.

    It may also return an optimizer and a scheduler, which is stepped after it. `version` is as for a model.
    """
    if options:
        raise UserError("an optimizer has no setting but lr: define one optimizer for each value of the others")
    if build is None:
        return partial(optimizer, version=version)
    _check_call(build, "optimizer", "parameters", "lr")
    name = _free_name(build, catalog.OPTIMIZERS)
    catalog.OPTIMIZERS[name] = Optimizer(name, build, code=UserCode("optimizer", build, version))
    return build


def _check_call(build: Any, kind: str, *arguments: str) -> None:
    wanted = f"({', '.join(arguments)})"
    if not callable(build):
        raise UserError(f"@parity.{kind} marks a function of {wanted}, not {build!r}; a model's settings are keywords")
    try:
        # A decorator may supply some of the arguments of the function that it wraps.
        signature = inspect.signature(build, follow_wrapped=False)
    except ValueError:
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        name = getattr(build, "__name__", kind)
        advice = "give it exactly those arguments, or defaults for the others"
        raise UserError(f"the {kind} {name} is called as {name}{wanted}, and can't be ({error}): {advice}") from None


def _free_name(build: Callable[..., Any], taken: dict[str, Any]) -> str:
    if not getattr(build, "__name__", "").isidentifier():
        raise UserError(
            "a model or an optimizer needs a name: define it with def or class, not as a lambda or a partial"
        )
    for name, other in taken.items():
        if bare(name) == bare(build.__name__) and other.code is None:
            raise UserError(f"{name} is built in: give your own {build.__name__} another name")
    return build.__name__
