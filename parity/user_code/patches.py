"""What a script has changed inside torch and other libraries. Its runs need the same changes, and no other run does."""

import ast
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from parity.compute.torch_private import GLOBAL_HOOK_HOMES, GLOBAL_HOOK_PREFIX
from parity.user_code.ownership import is_users, location
from parity.user_code.syntax import Chain, dotted, source_of

# Torch's options that are set by a call, each with the functions that read and write it.
_OPTIONS: dict[str, tuple[Callable[[], Any], Callable[[Any], None]]] = {
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "deterministic": (
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
    ),
}
_MISSING = object()
# Calls that change how a library of models behaves, other than those whose effect is read back or is a worker's own.
_EFFECT = re.compile(
    r"(\w*torch\w*|timm|transformers|diffusers|einops|kornia|monai)\b.*\."
    r"(?!set_(num_|default_(dtype|device)|float32|seed|device|rng|start|sharing|grad)|use_determ|register_(module|optim))"
    r"((set|enable|disable|use|register)_\w+|register)"
)


class Patch(NamedTuple):
    """The value of an attribute of a library's module or class, or of one of torch's options if `root` is None."""

    root: Any
    path: Chain
    value: Any

    def current(self) -> Any:
        if self.root is None:
            return _OPTIONS[self.path[0]][0]()
        owner = reduce(getattr, self.path[:-1], self.root)
        # From a class, `getattr` would unwrap a static method, and would find what the class only inherits.
        return vars(owner)[self.path[-1]] if inspect.isclass(owner) else getattr(owner, self.path[-1])

    def swap(self) -> "Patch":
        """Puts the value in place, and returns the patch that undoes that."""
        before = self._current_or_missing()
        if self.root is None:
            if before != self.value:
                _OPTIONS[self.path[0]][1](self.value)
        elif before is not self.value:
            owner = reduce(getattr, self.path[:-1], self.root)
            delattr(owner, self.path[-1]) if self.value is _MISSING else setattr(owner, self.path[-1], self.value)
        return self._replace(value=before)

    def _current_or_missing(self) -> Any:
        with suppress(AttributeError, KeyError):
            return self.current()
        return _MISSING


def find_patches(modules: Iterable[ModuleType]) -> list[Patch]:
    """Returns torch's options and global hooks, and each attribute of a library that these modules assign to."""
    places: list[tuple[Any, Chain]] = [(None, (name,)) for name in _OPTIONS]
    for home in map(sys.modules.__getitem__, GLOBAL_HOOK_HOMES):
        places += [(home, (name,)) for name in vars(home) if name.startswith(GLOBAL_HOOK_PREFIX)]
    for module in modules:
        source = source_of(location(module) or "")
        for name, *path in source.assigned_attributes:
            if _is_library(root := vars(module).get(name) or _imported(source.imports.get(name, ""))):
                places.append((root, tuple(path)))
    # These are also patched through `setattr`, or from a notebook, which leaves no assignment to find.
    homes = [torch, torch.nn, torch.nn.functional, torch.nn.init, torch.optim]
    layers = [value for home in (torch.nn, torch.optim) for value in vars(home).values() if inspect.isclass(value)]
    for owner in (*homes, *filter(_is_library, layers)):
        places += [(owner, (name,)) for name, value in vars(owner).items() if _is_users_code(value)]
    patches = [Patch(root, path, None) for root, path in dict.fromkeys(places)]
    return [patch._replace(value=value) for patch in patches if (value := patch._current_or_missing()) is not _MISSING]


def find_effects(modules: Iterable[ModuleType]) -> Iterator[tuple[ModuleType, ast.stmt]]:
    """Yields the top-level statements that call a library to set an option or to register something by name."""
    for module in modules:
        for statement in source_of(location(module) or "").tree.body:
            calls = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
            for name, *path in filter(None, (dotted(getattr(call, "func", call)) for call in calls)):
                root = vars(module).get(name)
                home = root.__name__ if isinstance(root, ModuleType) else getattr(root, "__module__", None) or ""
                is_code = inspect.isroutine(root) or inspect.isclass(root) or isinstance(root, ModuleType)
                if is_code and not is_users(sys.modules.get(home)) and _EFFECT.fullmatch(".".join([home, name, *path])):
                    yield module, statement


def settings_variables(cls: type) -> dict[str, str]:
    """Returns the environment variables that a pydantic settings class reads, which it does by listing them all."""
    if not any(base.__module__.startswith("pydantic_settings") for base in cls.__mro__):
        return {}
    prefix, fields = cls.model_config.get("env_prefix", ""), cls.model_fields  # type: ignore[attr-defined]
    names = {f"{prefix}{name}".lower() for name in fields} | {str(f.validation_alias).lower() for f in fields.values()}
    return {name: value for name, value in sorted(os.environ.items()) if name.lower().partition("__")[0] in names}


def _imported(name: str) -> Any:
    """Returns the loaded module or class of this full name, if there is one."""
    home, _, last = name.rpartition(".")
    return sys.modules.get(name) or getattr(sys.modules.get(home), "__dict__", {}).get(last)


def is_neutral(patch: Patch) -> bool:
    """Says whether a patch is only a hook's place that holds no hook. Their number depends on torch's version."""
    return patch.path[0].startswith(GLOBAL_HOOK_PREFIX) and not patch.value


def _is_library(value: object) -> bool:
    module = sys.modules.get(value.__module__) if inspect.isclass(value) else value
    if not isinstance(module, ModuleType) or is_users(module):
        return False
    return module.__name__.partition(".")[0] not in {*sys.stdlib_module_names, "parity"}


def _is_users_code(value: object) -> bool:
    if type(value) is FunctionType:
        return is_users(sys.modules.get(value.__globals__.get("__name__", "")))
    return isinstance(value, type) and is_users(sys.modules.get(value.__module__))
