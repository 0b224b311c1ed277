"""Sends a user's functions to the workers by value, with all that they reach, and unpacks a copy for each run.

So what trains is what was hashed, whichever files a worker has and however they are edited meanwhile. Nothing that one
run does to the script's variables reaches another.
"""

import functools
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy
import torch

from parity.compute import torch_private
from parity.core.blobs import Blob
from parity.core.randomness import RandomState
from parity.errors import UserError, describe
from parity.user_code.ownership import is_installed, is_users, place_of
from parity.user_code.patches import Patch
from parity.user_code.syntax import nested_code

_BLOB_BYTES = 2**16
_MODULE_FACTS = ("__name__", "__file__", "__package__")


class Recipe(NamedTuple):
    """The top-level statements that make a variable whose value can't be pickled."""

    module: ModuleType
    name: str
    code: CodeType


@dataclass
class Reach:
    """What a function needs of the user's modules."""

    patches: list[Patch]
    # The names of the global variables that are used, for each module.
    variables: dict[ModuleType, set[str]] = field(default_factory=dict)
    # By the `id` of the value that they make.
    recipes: dict[int, Recipe] = field(default_factory=dict)
    # The top-level statements that change a library by a call, which each copy of the code repeats.
    effects: list[Recipe] = field(default_factory=list)
    # Classes that the code finds without naming them.
    subclasses: list[type] = field(default_factory=list)
    # Environment variables that a library reads for the code, with the values that they have here.
    environment: dict[str, str] = field(default_factory=dict)
    # The source of each file, for tracebacks and for TorchScript.
    lines: dict[str, list[str]] = field(default_factory=dict)
    # Where to look for a module whose name the code works out as it runs, which can't travel with it.
    folders: list[str] = field(default_factory=lambda: [*filterfalse(is_installed, map(os.path.abspath, sys.path))])

    def note(self, module: ModuleType, file: str | None = None) -> set[str]:
        """Adds a module and the packages above it, and returns the set of its variables that are used."""
        if file and file not in self.lines:
            self.lines[file] = linecache.getlines(file)
        package, _, name = module.__name__.rpartition(".")
        if module not in self.variables and name in getattr(sys.modules.get(package), "__dict__", ()):
            self.note(sys.modules[package]).add(name)
        return self.variables.setdefault(module, set())

    def stand_in(self, namespace: dict[str, Any]) -> ModuleType:
        """Returns a module for global variables that belong to none, as under `exec` or `runpy`."""
        module = ModuleType(f"_unnamed_{len(self.variables)}")
        vars(module).update({name: value for name, value in namespace.items() if name != "__name__"})
        return module


def _with_hooks(tensor: torch.Tensor) -> Any:
    """Torch leaves a tensor's hooks behind when it pickles it."""
    hooks = torch_private.tensor_hooks(tensor)
    if not any(hooks):
        return NotImplemented
    make, arguments = tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return make, arguments, hooks, None, None, _register_hooks


def _register_hooks(tensor: torch.Tensor, hooks: tuple[tuple[Any, ...], ...]) -> None:
    for register, kind in zip((tensor.register_hook, tensor.register_post_accumulate_grad_hook), hooks, strict=True):
        for hook in kind:
            register(hook)


def _storage(buffer: Any) -> torch.UntypedStorage:
    # A blob has been copied already.
    return torch.from_numpy(buffer if isinstance(buffer, numpy.ndarray) else _own_copy(buffer)).untyped_storage()


def _own_copy(buffer: Any) -> numpy.ndarray:
    """Returns bytes that a run may write to, aligned as torch aligns its own."""
    source = numpy.frombuffer(buffer, numpy.uint8)
    copy = torch.empty(len(source), dtype=torch.uint8, device="cpu").numpy()
    copy[:] = source
    return copy


def _cached(options: dict[str, Any], function: Callable[..., Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _replay(module: ModuleType, name: str, code: CodeType, variables: dict[str, Any]) -> Any:
    vars(module).update(variables)
    with RandomState(0).active():
        exec(code, vars(module))
    return vars(module)[name]


_REDUCERS: Any = ChainMap(
    {
        # Cloudpickle drops the name of the file, which tracebacks and TorchScript need.
        CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
        type(threading.Lock()): lambda _: (threading.Lock, ()),
        type(threading.RLock()): lambda _: (threading.RLock, ()),
        type(functools.cache(len)): lambda cached: (_cached, (cached.cache_parameters(), cached.__wrapped__)),
    },
    cloudpickle.Pickler.dispatch_table,
)


def reduction(value: Any) -> Any:
    """Returns the recipe by which an object other than a function or a class is pickled."""
    reducer = _REDUCERS.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


class _Assignment(NamedTuple):
    module: ModuleType
    name: str

    def __reduce__(self) -> Any:
        return setattr, (self.module, self.name, vars(self.module)[self.name])


class _Pickler(cloudpickle.Pickler):
    """Unlike cloudpickle alone, this keeps each function in its module, so that all see the same global variables."""

    dispatch_table = _REDUCERS

    def __init__(self, file: io.BytesIO, used: dict[ModuleType, set[str]], recipes: dict[int, Recipe]) -> None:
        super().__init__(file, buffer_callback=self._set_aside)
        self.blobs: list[Blob] = []
        self.used, self.recipes, self.places = used, recipes, {id(os.environ): ("environ", "")}
        for module in used:
            self.globals_ref[id(vars(module))] = namespace = {"__name__": module.__name__}
            self.places |= {id(module): ("module", module.__name__), id(namespace): ("globals", module.__name__)}

    def _set_aside(self, buffer: pickle.PickleBuffer) -> bool:
        """Returns False for a buffer that is large enough to travel as a blob."""
        if is_large := buffer.raw().nbytes >= _BLOB_BYTES:
            self.blobs.append(Blob.of(buffer.raw()))
        return not is_large

    def persistent_id(self, value: object) -> object:
        return self.places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if recipe := self.recipes.get(id(value)):
            names = {name for code in nested_code(recipe.code) for name in code.co_names} - {recipe.name}
            needed = {name: vars(recipe.module)[name] for name in sorted(names & self.used[recipe.module])}
            return _replay, (*recipe, needed)
        if isinstance(value, torch.Tensor):
            return _with_hooks(value)
        # Torch would pickle a block of memory again for each tensor that views it, and they would then be apart.
        if isinstance(value, torch.TypedStorage):
            return torch_private.typed, (torch_private.untyped(value), value.dtype)
        if isinstance(value, torch.UntypedStorage) and value.device.type == "cpu" and value.nbytes():
            return _storage, (pickle.PickleBuffer(torch.empty(0, dtype=torch.uint8).set_(value).numpy().data),)
        how = super().reducer_override(value)
        if isinstance(value, type) and how is not NotImplemented and len(how) > 2:
            # Given its tracking id, cloudpickle would hand every run of a process the same class.
            return how[0], (*how[1][:-2], None, how[1][-1]), *how[2:]
        return how


class _Unpickler(pickle.Unpickler):
    def __init__(self, blobs: list[Blob], modules: dict[str, ModuleType]) -> None:
        super().__init__(io.BytesIO(blobs[0].content), buffers=(_own_copy(blob.content) for blob in blobs[1:]))
        self.modules = modules

    def persistent_load(self, place: tuple[str, str]) -> object:
        kind, name = place
        return os.environ if kind == "environ" else self.modules[name] if kind == "module" else vars(self.modules[name])


class Parcel:
    """Some functions by their roles, such as "model", as they are at this moment."""

    def __init__(self, functions: dict[str, Any], reaches: list[Reach]) -> None:
        used: dict[ModuleType, set[str]] = {}
        for module, names in (item for reach in reaches for item in reach.variables.items()):
            used.setdefault(module, set()).update(names)
        self.lines = {file: lines for reach in reaches for file, lines in reach.lines.items()}
        self.modules = {module.__name__: _facts(module) for module in used}
        self.folders = list(dict.fromkeys(folder for reach in reaches for folder in reach.folders))
        patches = list({(id(patch.root), patch.path): patch for reach in reaches for patch in reach.patches}.values())
        effects = list(dict.fromkeys((each.module, each.code) for reach in reaches for each in reach.effects))
        self.environment = {name: value for reach in reaches for name, value in reach.environment.items()}
        # Those found last come first, since the others may need them as they are unpickled.
        variables = [_Assignment(module, name) for module, names in reversed(used.items()) for name in sorted(names)]
        pickler = _Pickler(file := io.BytesIO(), used, {i: r for each in reaches for i, r in each.recipes.items()})
        with ExitStack() as stack:
            for module in used:
                if sys.modules.get(module.__name__) is module:
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            pickler.dump(
                ([cls for reach in reaches for cls in reach.subclasses], variables, effects, functions, patches)
            )
        # The pickle, and then the large arrays that it refers to.
        self.blobs = [Blob.of(file.getbuffer()), *pickler.blobs]


def _facts(module: ModuleType) -> dict[str, Any]:
    facts = {name: vars(module)[name] for name in _MODULE_FACTS if name in vars(module)}
    return facts | ({"__path__": list(module.__path__)} if "__path__" in vars(module) else {})


class Program:
    """One run's own copy of the user's code. It must be `active` whenever that code runs."""

    def __init__(self, parcel: Parcel, environment: dict[str, str | None]) -> None:
        self.modules = {name: ModuleType(name) for name in parcel.modules}
        for name, facts in parcel.modules.items():
            vars(self.modules[name]).update(facts)
        self._parcel, self._environment = parcel, parcel.environment | environment
        self._patches: list[Patch] = []
        with self.active():
            # A class lists its subclasses only while something holds them.
            self._subclasses, _, effects, self.functions, patches = _Unpickler(parcel.blobs, self.modules).load()
            for module, code in effects:
                # Libraries warn when a name is registered again.
                with warnings.catch_warnings(action="ignore"):
                    exec(code, vars(module))
        self._patches = patches
        self.replaces_functions = any(callable(patch.value) for patch in patches)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Puts the program's modules, environment variables and patches in place for the length of the block."""
        # With no time of change, linecache never compares these with the files.
        lines = {file: (0, None, lines, file) for file, lines in self._parcel.lines.items()}
        folders = [folder for folder in self._parcel.folders if folder not in sys.path]
        sys.path += folders
        with (
            _swapped(sys.modules, self.modules),
            _swapped(os.environ, self._environment),
            _swapped(linecache.cache, lines),
        ):
            loaded, undo = len(sys.modules), [patch.swap() for patch in self._patches]
            try:
                yield
            except SystemExit as error:
                # Ray ends a worker by raising this from a signal handler, which is no fault of the run.
                if _raised_in(error).partition(".")[0] == "ray":
                    raise
                raise UserError(f"{place_of(error)}the code ended its process with {describe(error)}") from error
            finally:
                self._patches = [patch.swap() for patch in reversed(undo)][::-1]
                # What the code imported as it ran is part of this copy too.
                added = list(islice(reversed(sys.modules), max(len(sys.modules) - loaded, 0)))
                late = {name: sys.modules[name] for name in added if is_users(sys.modules[name])}
                self.modules |= late
                for name in late:
                    del sys.modules[name]
                for folder in folders:
                    sys.path.remove(folder)


@contextmanager
def _swapped(mapping: Any, values: dict[str, Any]) -> Iterator[None]:
    """Sets some keys of a mapping for the length of the block. None stands for a key that is absent."""

    def put(items: dict[str, Any]) -> None:
        for key, value in items.items():
            mapping.pop(key, None) if value is None else mapping.update({key: value})

    before = {key: mapping.get(key) for key in values}
    put(values)
    try:
        yield
    finally:
        put(before)


def _raised_in(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return str(trace.tb_frame.f_globals.get("__name__")) if trace else ""
