"""How the contents of each kind of mutable object are read, and written back in place."""

import enum
import functools
import gc
import inspect
import io
import itertools
import logging
import os
import random
import re
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor, nn

from parity.compute import torch_private


class Unsavable(Exception):
    """The run holds something that a checkpoint can't, or a checkpoint doesn't fit the run."""


class Kind(NamedTuple):
    read: Callable[[Any], list[Any]]
    # None if the contents can't be put back, which matters only once they have changed.
    write: Callable[[Any, list[Any]], object] | None = None


def _pairs(mapping: Any) -> list[Any]:
    return [part for item in mapping.items() for part in item]


def _unpaired(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _write_mapping(mapping: Any, parts: list[Any]) -> None:
    mapping.clear()
    for name, value in _unpaired(parts).items():
        mapping[name] = value


def _write_items(items: Any, parts: list[Any]) -> None:
    items.clear()
    items.update(parts) if isinstance(items, set) else items.extend(parts)


def _read_namespace(owner: Any) -> list[Any]:
    """Returns the variables of a module or a class, in an order that doesn't depend on how it was unpickled."""
    names = sorted(name for name in vars(owner) if not name.startswith(("__", "_abc_")))
    return _pairs({name: vars(owner)[name] for name in names})


def _write_namespace(owner: Any, parts: list[Any]) -> None:
    wanted, held = _unpaired(parts), _unpaired(_read_namespace(owner))
    for name in held.keys() - wanted.keys():
        delattr(owner, name)
    for name, value in wanted.items():
        if name not in held or held[name] is not value:
            setattr(owner, name, value)


def _read_tensor(tensor: Tensor) -> list[Any]:
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    learning = (tensor.requires_grad, tensor.grad) if tensor.is_leaf else (False, None)
    return [tensor.untyped_storage(), tensor.dtype, place, *learning, torch_private.tensor_hooks(tensor)]


def _write_tensor(tensor: Tensor, parts: list[Any]) -> None:
    storage, dtype, place, requires_grad, gradient, hooks = parts
    if hooks != _read_tensor(tensor)[-1]:
        raise Unsavable("a hook was added to a tensor during training")
    tensor.data = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)
    if tensor.is_leaf:
        tensor.requires_grad, tensor.grad = requires_grad, gradient


def _read_cell(cell: CellType) -> list[Any]:
    with suppress(ValueError):
        return [cell.cell_contents]
    return []


def _write_cell(cell: CellType, parts: list[Any]) -> None:
    cell.cell_contents = parts[0] if parts else None


def _read_scripted(module: Any) -> list[Any]:
    values = torch_private.scripted_attributes(module)
    frozen = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    return [(*module.parameters(), *module.buffers(), *module.children()), *_pairs(frozen)]


def _write_scripted(module: Any, parts: list[Any]) -> None:
    for name, value in _unpaired(parts[1:]).items():
        is_list = isinstance(torch_private.scripted_attributes(module)[name], list)
        torch_private.set_scripted_attribute(module, name, list(value) if is_list else value)


def _frozen(value: Any) -> Any:
    """Returns a generator's state as nested tuples, which compare by value."""
    if isinstance(value, dict):
        return "dict", tuple((name, _frozen(item)) for name, item in value.items())
    return ("array", value.dtype.str, tuple(value.tolist())) if isinstance(value, numpy.ndarray) else value


def _thawed(value: Any) -> Any:
    if isinstance(value, tuple) and value[0] == "dict":
        return {name: _thawed(item) for name, item in value[1]}
    return numpy.array(value[2], value[1]) if isinstance(value, tuple) else value


def _advance(counter: Any, parts: list[Any]) -> None:
    while repr(counter) != parts[0]:
        # It can't be wound back.
        if abs(next(counter)) > 10**9:
            raise Unsavable("a counter can't be set back")


def _read_cache(cached: Any) -> list[Any]:
    """Returns the table of a cache with no limit. One with a limit is out of reach, and fills again by itself."""
    parts = gc.get_referents(cached) if cached.cache_info().maxsize is None else []
    return [part for part in parts if type(part) in (dict, object) and part is not vars(cached)]


def _read_iterator(iterator: Any) -> list[Any]:
    _, (items,), *position = iterator.__reduce__()
    # One that is used up no longer knows its items.
    return [items, *position] if position else []


_ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(range(1))))
_KINDS: list[tuple[Any, Kind]] = [
    (torch.jit.ScriptModule, Kind(_read_scripted, _write_scripted)),
    (Tensor, Kind(_read_tensor, _write_tensor)),
    (dict, Kind(_pairs, _write_mapping)),
    (list | deque | set, Kind(list, _write_items)),
    (CellType, Kind(_read_cell, _write_cell)),
    (FunctionType, Kind(lambda f: [f.__closure__, f.__defaults__, tuple((f.__kwdefaults__ or {}).values())])),
    (functools.partial, Kind(lambda call: [call.func, call.args, call.keywords])),
    (staticmethod | classmethod, Kind(lambda method: [method.__func__])),
    (property, Kind(lambda member: [member.fget])),
    (type(functools.cache(len)), Kind(_read_cache)),
    (random.Random, Kind(lambda each: [each.getstate()], lambda each, parts: each.setstate(*parts))),
    (
        torch.Generator,
        Kind(
            lambda each: [each.get_state().numpy().tobytes()],
            lambda each, parts: each.set_state(torch.frombuffer(bytearray(*parts), dtype=torch.uint8)),
        ),
    ),
    (numpy.random.Generator, Kind(lambda each: [each.bit_generator])),
    (
        numpy.random.BitGenerator,
        Kind(lambda each: [_frozen(each.state)], lambda each, parts: setattr(each, "state", _thawed(*parts))),
    ),
    (
        numpy.random.RandomState,
        Kind(lambda each: [_frozen(each.get_state(False))], lambda each, parts: each.set_state(_thawed(*parts))),
    ),
    (itertools.count, Kind(lambda counter: [repr(counter)], _advance)),
    (_ITERATORS, Kind(_read_iterator, lambda each, parts: each.__setstate__(parts[1]) if parts else deque(each, 0))),
]
NAMESPACE = Kind(_read_namespace, _write_namespace)
# An object whose state is all in its attributes, and one that holds nothing that training could depend on.
PLAIN, INERT = Kind(lambda _: [], lambda *_: None), Kind(lambda _: [])
_INERT_TYPES = (
    *(type, ModuleType, CodeType, BuiltinFunctionType, enum.Enum, re.Pattern, PurePath, weakref.ref, io.IOBase),
    *(logging.Logger, type(os.environ), type(threading.Lock()), type(threading.RLock()), torch.jit.ScriptFunction),
    *(nn.UninitializedParameter, nn.UninitializedBuffer, torch.utils.hooks.RemovableHandle),
)
# What comes from these only serves to compile or to display, and differs from one process to the next.
_INERT_HOMES = re.compile(r"(typing|tqdm|rich|torch\.(fx\.graph$|jit|utils\.tensorboard|_(?!C|tensor)\w+))(\.|$)")


def kind_of(value: Any) -> Kind | None:
    """Returns None for an object that keeps its state out of reach, such as a running generator."""
    if isinstance(value, FunctionType) and _INERT_HOMES.match(str(value.__globals__.get("__name__"))):
        return INERT
    cls: Any = type(value)
    return _kind_of(cls)


@functools.lru_cache(1024)
def _kind_of(cls: Any) -> Kind | None:
    if issubclass(cls, _INERT_TYPES) or (_INERT_HOMES.match(cls.__module__) and not issubclass(cls, nn.Module)):
        return INERT
    if cls.__module__ == "parity.core.run" or cls.__name__.endswith("_descriptor"):
        return INERT
    if found := next((kind for types, kind in _KINDS if issubclass(cls, types)), None):
        return found
    return PLAIN if native_base(cls).__name__ in ("object", "SimpleNamespace") else None


def native_base(cls: type) -> Any:
    """Returns the nearest class in `cls`'s ancestry whose instances are laid out in native code."""
    return next(base for base in cls.__mro__ if inspect.isbuiltin(vars(base).get("__new__")) or _is_static(base))


def _is_static(cls: type) -> bool:
    """Says whether a class is written in C, going by the flags `HEAPTYPE` and `IMMUTABLETYPE`."""
    return not cls.__flags__ & (1 << 9) or bool(cls.__flags__ & (1 << 8))


def attributes(value: Any) -> dict[str, Any]:
    """Returns an object's own attributes, from its dictionary and its slots."""
    if isinstance(value, torch.jit.ScriptModule | type | ModuleType):
        return {}
    held = dict(getattr(value, "__dict__", ()))
    for name, slot in _slots(type(value)).items():
        with suppress(AttributeError):
            held[name] = slot.__get__(value)
    return held


def set_attributes(value: Any, wanted: dict[str, Any]) -> None:
    """Sets them directly, so that no property or `__setattr__` runs."""
    slots = _slots(type(value))
    for name in attributes(value).keys() - wanted.keys():
        slots[name].__delete__(value) if name in slots else vars(value).pop(name)
    for name, item in wanted.items():
        slots[name].__set__(value, item) if name in slots else vars(value).__setitem__(name, item)


def _slots(cls: type) -> dict[str, Any]:
    members = [item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items()]
    return {name: member for name, member in members if isinstance(member, MemberDescriptorType)}


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """Returns the parts of an immutable compound, which is saved by value, or None for any other object."""
    if isinstance(value, tuple | frozenset):
        return tuple(value)
    return (value.__func__, value.__self__) if isinstance(value, MethodType) else None
