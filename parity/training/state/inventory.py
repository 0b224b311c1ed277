"""Numbers every object that a newly built run holds, so that its later state can be written as data alone.

Building the run again gives the same objects in the same order. A saved state then only says what each now contains.
It names no function, so loading one from someone else's store runs none of their code.
"""

import enum
import inspect
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator
from types import MethodType, SimpleNamespace
from typing import Any, TypedDict

import numpy
import torch
from torch import Tensor, nn

from parity.compute import torch_private
from parity.core.run import digest
from parity.training.state import kinds, values
from parity.training.state.kinds import INERT, NAMESPACE, PLAIN, Kind, Unsavable

# A block of memory this large is left out of a state for as long as it is unchanged.
_LARGE_BYTES = 2**24
# Besides the classes that a run already holds, these may be made when a state is restored, and so may their subclasses.
_CREATABLE = (nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
_CREATABLE_HOMES = ("torch.distributions.", "torch.nn.utils.")
_CONTAINERS = (
    dict,
    list,
    set,
    int,
    float,
    OrderedDict,
    defaultdict,
    deque,
    Counter,
    SimpleNamespace,
    Tensor,
    nn.Parameter,
)


class State(TypedDict):
    # A hash of the kinds of object that the run was built with.
    layout: str
    # How to make each object that has appeared since. They are numbered after those of the build.
    new: list[Any]
    # By number, the contents and the attributes of each object that has changed or appeared.
    contents: dict[int, Any]
    # What couldn't be captured. A state with any of these is good only in the process that took it.
    problems: list[str]


class Inventory:
    def __init__(self, modules: Collection[str], device: torch.device) -> None:
        """`modules` names the user's modules, whose variables and classes are part of the state."""
        self._modules, self._device = modules, device
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        # For each object: its encoded contents, or a checksum if it is a block of memory.
        self._start: list[Any] = []
        self._problems: list[str] = []

    def add(self, *roots: Any) -> int:
        """Takes stock of all that `roots` reach, and returns how many objects are known."""
        waiting = deque(roots)
        in_sets: list[Any] = []
        while waiting:
            value = waiting.popleft()
            if isinstance(value, values.VALUE_TYPES) or type(value) in values.ATOMS or id(value) in self._numbers:
                continue
            if (parts := kinds.parts_of(value)) is None:
                self._numbers[id(value)] = len(self._objects)
                self._objects.append(value)
                contents, attributes = self._read(value)
                parts = (*contents, *attributes.values())
            # The order of a set differs between processes, so its members must be numbered by some other way.
            (in_sets if isinstance(value, set | frozenset) else waiting).extend(parts)
            waiting.append(type(value))
        trained = {id(each.untyped_storage()) for each in self._objects if _is_dense(each) and each.requires_grad}
        encoder = _Encoder(self)
        for value in self._objects[len(self._start) :]:
            if _is_memory(value):
                self._start.append(None if id(value) in trained else _checksum(value))
            else:
                self._start.append(encoder.contents(value))
        for member in in_sets:
            encoder.value(member)
        self._problems += [
            f"an object of the class {_name(type(each))} in a set"
            for each in encoder.new
            if self._kind(each) is not INERT
        ]
        return len(self._objects)

    def capture(self, count: int | None = None) -> State:
        """Returns a copy of the state of all objects, or of the first `count` and whatever they have gained."""
        encoder = _Encoder(self)
        contents: dict[int, Any] = {}
        for number, (value, start) in enumerate(zip(self._objects[:count], self._start, strict=False)):
            if _is_memory(value):
                if start is None or start != _checksum(value):
                    contents[number] = _copied(value)
            elif (now := encoder.contents(value)) != start:
                contents[number] = now
                if now[0] != start[0] and not (self._kind(value) or INERT).write:
                    encoder.problems.append(f"an object of the class {_name(type(value))}")
            elif self._kind(value) is None and _may_have_changed(value):
                encoder.problems.append(f"an object of the class {_name(type(value))}")
        made = []
        # The list grows while it is read, as each new object leads to others.
        for number, value in enumerate(encoder.new, len(self._objects)):
            made.append(encoder.recipe(value))
            if made[-1][0] == "object":
                contents[number] = encoder.contents(value)
        return State(
            layout=self._layout(count), new=made, contents=contents, problems=self._problems + encoder.problems
        )

    def restore(self, state: State, count: int | None = None) -> None:
        """Puts the objects back as `capture` found them, with the same `count`."""
        if state["layout"] != self._layout(count):
            raise Unsavable("the model or the optimizer was built from other objects this time")
        decoder, encoder = _Decoder(self, state["new"]), _Encoder(self)
        changes = dict(state["contents"])
        for number, (value, start) in enumerate(zip(self._objects[:count], self._start, strict=False)):
            if not _is_memory(value) and number not in changes and encoder.contents(value) != start:
                changes[number] = start
        # Memory comes before the tensors that view it, gradients before weights, and keys before dictionaries.
        for number in sorted(changes, key=lambda number: _turn(decoder.objects[number])):
            if _is_memory(value := decoder.objects[number]):
                _fill(value, changes[number])
                continue
            contents, attributes = changes[number]
            if write := (self._kind(value) or INERT).write:
                write(value, [decoder.value(part) for part in contents])
            if self._has_attributes(value):
                kinds.set_attributes(value, {name: decoder.value(part) for name, part in attributes.items()})

    def _layout(self, count: int | None) -> str:
        return digest([type(value).__name__ for value in self._objects[:count]])

    def _kind(self, value: Any) -> Kind | None:
        if isinstance(value, type) and value.__module__ in self._modules and not issubclass(value, enum.Enum):
            return NAMESPACE
        if inspect.ismodule(value) and value.__name__ in self._modules:
            return NAMESPACE
        return INERT if _is_memory(value) else kinds.kind_of(value)

    def _has_attributes(self, value: Any) -> bool:
        return self._kind(value) not in (INERT, NAMESPACE, None)

    def _read(self, value: Any) -> tuple[list[Any], dict[str, Any]]:
        kind = self._kind(value)
        contents = kind.read(value) if kind else []
        if kind is NAMESPACE and isinstance(value, type):
            return contents, {"bases": value.__bases__}
        return contents, kinds.attributes(value) if self._has_attributes(value) else {}


class _Encoder:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.numbers = inventory, dict(inventory._numbers)
        self.new: list[Any] = []
        self.problems: list[str] = []

    def contents(self, value: Any) -> tuple[list[Any], dict[str, Any]]:
        contents, attributes = self.inventory._read(value)
        return [self.value(part) for part in contents], {name: self.value(part) for name, part in attributes.items()}

    def value(self, value: Any) -> Any:
        if type(value) in values.ATOMS:
            # Hand-written optimizers often keep their state under `id(weight)`.
            return ("id", self.numbers[value]) if type(value) is int and value in self.numbers else value
        if isinstance(value, values.VALUE_TYPES):
            return values.encode(value)
        if (parts := kinds.parts_of(value)) is not None:
            tag = {tuple: "tuple", frozenset: "frozenset", MethodType: "method"}.get(type(value))
            return tag or "named", *map(self.value, parts if tag else (type(value), *parts))
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.numbers)
            self.new.append(value)
        return "object", self.numbers[id(value)]

    def recipe(self, value: Any) -> tuple[Any, ...]:
        """Says how to make an object that has appeared since the build."""
        kind, cls = self.inventory._kind(value), type(value)
        if _is_memory(value):
            layout = (value.dtype.str, value.shape) if isinstance(value, numpy.ndarray) else ()
            # Optimizers keep their step counts on the host, whatever the device.
            on_host = (
                not layout
                and value.device.type == "cpu"
                and (self.inventory._device.type != "cpu" or _size(value) <= 8)
            )
            return "memory", _copied(value), layout, on_host
        if isinstance(value, type) and _may_create(value, self.inventory):
            return "class", value.__module__, value.__qualname__
        if isinstance(value, enum.Enum):
            return "member", self.value(cls), value.name
        if kind and kind.write and kind is not NAMESPACE and (kind is PLAIN or _is_container(value)):
            options: list[Any] = [value.maxlen] if isinstance(value, deque) else []
            options += [value.default_factory] if isinstance(value, defaultdict) else []
            return "object", *map(self.value, (cls, *options))
        self.problems.append(
            f"an object of the class {_name(value if isinstance(value, type) else cls)} that was made during training"
        )
        return "live", value


class _Decoder:
    def __init__(self, inventory: Inventory, recipes: list[Any]) -> None:
        self.inventory, first = inventory, len(inventory._objects)
        self.objects = [*inventory._objects, *[None] * len(recipes)]
        # Classes first, since the others are made from them.
        for number, recipe in sorted(enumerate(recipes, first), key=lambda item: item[1][0] not in ("class", "live")):
            self.objects[number] = self._make(*recipe)

    def value(self, code: Any) -> Any:
        if not isinstance(code, tuple):
            return code
        tag, *parts = code
        if tag in ("object", "id"):
            return self.objects[parts[0]] if tag == "object" else id(self.objects[parts[0]])
        if tag not in ("tuple", "frozenset", "method", "named"):
            return values.decode(*code)
        items = [self.value(part) for part in parts]
        if tag == "named":
            return tuple.__new__(items[0], items[1:])
        return MethodType(*items) if tag == "method" else frozenset(items) if tag == "frozenset" else tuple(items)

    def _make(self, tag: str, *parts: Any) -> Any:
        if tag == "live":
            return parts[0]
        if tag == "member":
            return self.value(parts[0])[parts[1]]
        if tag == "class":
            found: Any = sys.modules[parts[0]]
            for name in parts[1].split("."):
                found = vars(found)[name]
            if not (isinstance(found, type) and _may_create(found, self.inventory)):
                raise Unsavable(f"it asks for {parts[0]}.{parts[1]}, which this run has no use for")
            return found
        if tag == "memory":
            content, layout, on_host = parts
            if layout:
                return numpy.frombuffer(content.numpy().tobytes(), layout[0]).reshape(layout[1]).copy()
            copy = content.to("cpu" if on_host else self.inventory._device, copy=True)
            return copy if copy.layout != torch.strided else copy.untyped_storage()
        cls, *options = map(self.value, parts)
        if issubclass(cls, Tensor):
            return torch_private.empty_of_class(cls)
        base = kinds.native_base(cls)
        made = base.__new__(cls)
        if base is deque:
            deque.__init__(made, (), *options)
        elif base is defaultdict:
            made.default_factory = options[0]
        return made


def _may_create(cls: type, inventory: Inventory) -> bool:
    """Says whether a state may name this class. Its libraries are those of the run's own layers and optimizers."""
    if cls in _CONTAINERS or issubclass(cls, _CREATABLE) or cls.__module__.startswith(_CREATABLE_HOMES):
        return "<locals>" not in cls.__qualname__
    homes = {
        base.__module__ for each in inventory._objects if isinstance(each, _CREATABLE) for base in type(each).__mro__
    }
    libraries = {home.partition(".")[0] for home in homes} - {"torch", *sys.stdlib_module_names}
    return cls.__module__.partition(".")[0] in libraries and "<locals>" not in cls.__qualname__


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_container(value: Any) -> bool:
    return isinstance(value, Tensor | dict | list | deque | set)


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not nn.parameter.is_lazy(value)


def _is_memory(value: Any) -> bool:
    """Says whether an object is saved as a block of values, and not as references to other objects."""
    if isinstance(value, numpy.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, torch.UntypedStorage) or (isinstance(value, Tensor) and value.layout != torch.strided)


def _as_tensor(memory: Any) -> Tensor:
    if isinstance(memory, numpy.ndarray):
        return torch.from_numpy(numpy.frombuffer(bytearray(memory.tobytes()), numpy.uint8))
    if isinstance(memory, Tensor):
        return memory.detach()
    return torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)


def _size(memory: Any) -> int:
    return memory.nbytes if isinstance(memory, numpy.ndarray) else _as_tensor(memory).numel()


def _copied(memory: Any) -> Tensor:
    return _as_tensor(memory).to("cpu", copy=True)


def _checksum(memory: Any) -> int | None:
    """Returns None for memory that is quicker to copy than to compare."""
    if isinstance(memory, Tensor) or _size(memory) < _LARGE_BYTES or not _as_tensor(memory).is_cpu:
        return None
    return zlib.crc32(_as_tensor(memory).numpy())  # type: ignore[arg-type]


def _fill(memory: Any, content: Tensor) -> None:
    if isinstance(memory, numpy.ndarray):
        if memory.flags.writeable:
            memory[...] = numpy.frombuffer(content.numpy().tobytes(), memory.dtype).reshape(memory.shape)
        return
    if isinstance(memory, torch.UntypedStorage) and memory.nbytes() != len(content):
        memory.resize_(len(content))
    with torch.no_grad():
        (memory if isinstance(memory, Tensor) else _as_tensor(memory)).copy_(content)


def _turn(value: Any) -> int:
    if isinstance(value, Tensor) and (value.requires_grad or isinstance(value, nn.Parameter)):
        return 2
    return 0 if _is_memory(value) else 3 if isinstance(value, dict | set) else 1


def _may_have_changed(value: Any) -> bool:
    """Of the objects whose state is out of reach, iterators are the ones that training commonly moves."""
    return isinstance(value, Iterator) or hasattr(value, "__setitem__") or hasattr(value, "__setstate__")
