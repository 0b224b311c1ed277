"""Decorators that let a script add its own task, model or optimizer to a sweep."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from parity.core.code import NAMED_BY
from parity.core.names import bare
from parity.core.registry import REGISTRIES
from parity.core.run import Run
from parity.core.settings import Value, setting_like
from parity.core.specs import TAKEN, Model, Optimizer, Spec, Task, optimizer_arguments
from parity.core.training_settings import ANY_TASK
from parity.errors import UserError
from parity.user_code.code import UserCode

Function = TypeVar("Function", bound=Callable[..., Any])
Version = str | int | None
# The engine reads these settings itself. A user's setting takes the place of any other built-in one of its name.
_RESERVED = (
    *("model", "optimizer", "lr", "batch_size", "train_images", "evals", "precision"),
    *(setting.name for setting in ANY_TASK),
    *NAMED_BY,
    TAKEN,
)


@overload
def task(build: Function, /) -> Function: ...
@overload
def task(*, version: Version = None, **defaults: Value) -> Callable[[Function], Function]: ...
def task(build: Any = None, /, *, version: Version = None, **defaults: Value) -> Any:
    """Adds `build(run) -> parity.Data` as a task, under the function's name.

    Args:
        version: Takes the place of the hash of the code in each run's id. The data still counts.
        **defaults: The task's own settings and their defaults, which the function reads from `run`.

    >>> import parity, torch
    >>> @parity.task(noise=0.1)
    ... def line(run):
    ...     x = torch.randn(200, 1)
    ...     y = 2 * x + run.noise * torch.randn(200, 1)
    ...     return parity.Data(train=(x[:150], y[:150]), validation=(x[150:], y[150:]))
    """
    return _decorator("task", Task, build, version, defaults, overrides=ANY_TASK)


@overload
def model(build: Function, /) -> Function: ...
@overload
def model(*, version: Version = None, **defaults: Value) -> Callable[[Function], Function]: ...
def model(build: Any = None, /, *, version: Version = None, **defaults: Value) -> Any:
    """Adds `build(run) -> nn.Module` as a model, under the function's name.

    Args:
        version: Takes the place of the hash of the code in each run's id, so that no edit makes new runs.
        **defaults: The model's own settings and their defaults. A follow-up tries half and twice each whole number.

    >>> import parity
    >>> from torch import nn
    >>> @parity.model(width=64)
    ... def net(run):
    ...     return nn.Sequential(nn.Flatten(), nn.LazyLinear(run.width), nn.ReLU(), nn.Linear(run.width, run.outputs))
    """
    return _decorator("model", Model, build, version, defaults)


@overload
def optimizer(build: Function, /) -> Function: ...
@overload
def optimizer(*, version: Version = None, **defaults: Value) -> Callable[[Function], Function]: ...
def optimizer(build: Any = None, /, *, version: Version = None, **defaults: Value) -> Any:
    """Adds `build(parameters, lr)` as an optimizer, under its name. It may be a class.

    It returns an optimizer, or an optimizer and a scheduler. It gets its settings by name, and `run` if it asks.

    Args:
        version: Takes the place of the hash of the code in each run's id, so that no edit makes new runs.
        **defaults: The optimizer's own settings and their defaults.

    >>> import parity, torch
    >>> @parity.optimizer(momentum=0.9)
    ... def nesterov(parameters, lr, momentum):
    ...     return torch.optim.SGD(parameters, lr, momentum, nesterov=True)
    """
    return _decorator("optimizer", Optimizer, build, version, defaults)


def _decorator(
    role: str, kind: type[Spec], build: Any, version: Version, defaults: dict[str, Value], **more: Any
) -> Any:
    def register(build: Function) -> Function:
        _check_call(role, build, list(defaults))
        reserved = {*map(bare, _RESERVED)} | (set() if role == "model" else {"task", "run"})
        for word in defaults:
            if hasattr(Run, word) or bare(word) in reserved:
                advice = "that name is taken, so choose another"
                raise UserError(f"the {role} {build.__name__} can't have a setting named {word}: {advice}")
        own = tuple(setting_like(word, default) for word, default in defaults.items())
        code = UserCode(role, build, version)
        REGISTRIES[role].users[build.__name__] = kind(build.__name__, build, own, code=code, is_users=True, **more)
        return build

    return register if build is None else register(build)


def _check_call(role: str, build: Any, own: list[str]) -> None:
    """Refuses what can't be called as a part of this role is."""
    arguments = ["parameters", "lr"] if role == "optimizer" else ["run"]
    if not callable(build):
        wanted = ", ".join(arguments)
        raise UserError(f"@parity.{role} marks a function of ({wanted}), not {build!r}; its settings are keywords")
    if not getattr(build, "__name__", "").isidentifier():
        raise UserError(f"the {role} needs a name: define it with def or class, not as a lambda or a partial")
    named: list[str] = []
    if role == "optimizer":
        positional, named = optimizer_arguments(build, own, has_decay=False)
        arguments = arguments[: 1 + positional]
        if "run" not in named:
            # With no `run` to read them from, it must take the rate and each setting.
            named += [name for name in ([] if positional else ["lr"]) + own if name not in named]
    try:
        # A decorator may supply some of the arguments of the function that it wraps.
        inspect.signature(build, follow_wrapped=False).bind(*arguments, **dict.fromkeys(named))
    except ValueError:
        return
    except TypeError as error:
        call = f"{build.__name__}({', '.join(arguments + named)})"
        advice = "give it exactly those arguments, or defaults for the others"
        raise UserError(f"the {role} {build.__name__} is called as {call}, and can't be ({error}): {advice}") from None
