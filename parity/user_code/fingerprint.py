"""Finds all that a user's function reaches of the user's own, and hashes it, so that an edit makes new runs.

Functions count by their syntax, and variables by the values that they have once the script has loaded. Comments,
layout and the rest of the script don't count. Installed libraries count by the full names of what is used.
"""

import ast
import dis
import enum
import hashlib
import importlib.util
import inspect
import logging
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any
from uuid import UUID

import numpy
import torch

from parity.compute import torch_private
from parity.core.randomness import RandomState
from parity.core.run import digest
from parity.user_code import reads, syntax
from parity.user_code.ownership import is_installed, is_users, location
from parity.user_code.patches import find_effects, find_patches, is_neutral, settings_variables
from parity.user_code.shipping import Reach, Recipe, reduction

# What Python and libraries note about a class or a module. Of pydantic's notes, only the fields hold behaviour.
_BOOKKEEPING = re.compile(
    r"_abc_impl|_value2member_map_|__(module|doc|dict|weakref|firstlineno|annotations|annotate\w*|static_attributes"
    r"|slotnames|signature|name|file|path|package|spec|loader|cached|builtins|warningregistry|dataclass_\w+"
    r"|pydantic_(?!fields__)\w+)__"
)
# Calls whose answers differ each time that a script is loaded, and say nothing about a model.
_FLEETING = re.compile(r"time|\w*_counter|monotonic|strftime|(utc)?now|today|uuid\d|mk[ds]temp|getpid|gethostname")
# Libraries read these kinds of file in native code, where a dry run can't see it.
_WEIGHTS = (".safetensors", ".h5", ".hdf5", ".onnx", ".gguf")
_NATIVELY_READ = (*_WEIGHTS, ".parquet", ".arrow", ".feather", ".sqlite", ".db")


class Fingerprint:
    """The hash of a function or class as `value`, and all that must travel with it as `reach`."""

    def __init__(self, function: Any, script: ModuleType | None = None) -> None:
        home = script or inspect.getmodule(function)
        self._script = home if home and is_users(home) else sys.modules["__main__"]
        self.folder = Path(location(self._script) or Path.cwd() / "notebook").resolve().parent
        self.reach = Reach(patches=find_patches(modules := [self._script, *self._neighbours()]))
        self._classes: list[type] = []
        self._lists_subclasses = False
        # Objects are described one after another and refer to each other by number, so cycles and depth are harmless.
        self._numbers: dict[int, int] = {}
        self._queue: list[tuple[Any, tuple[ModuleType, str] | None]] = []
        # The global variable through which the object in hand was found.
        self._variable: tuple[ModuleType, str] | None = None
        self._seen: set[tuple[ModuleType, str]] = set()
        parts = [self._describe((function, [tuple(patch) for patch in self.reach.patches if not is_neutral(patch)]))]
        for module, statement in find_effects(modules):
            code, described = self._statements(module, [statement])
            self.reach.effects.append(Recipe(module, "", code))
            parts.append(described)
        for value, variable in self._queue:
            self._variable = variable
            parts.append(self._object(value))
            while self._lists_subclasses and self._classes:
                found: list[type] = type.__subclasses__(self._classes.pop())
                self.reach.subclasses += found
                parts.append(self._describe(tuple(found)))
        self.value = digest(parts)[:12]

    def _neighbours(self) -> list[ModuleType]:
        """Returns the user's loaded modules in and below the script's folder."""
        places = {name: location(module) for name, module in list(sys.modules.items())}
        own = sorted(name for name, place in places.items() if place and is_users(sys.modules[name]))
        found = [sys.modules[name] for name in own if Path(str(places[name])).resolve().is_relative_to(self.folder)]
        return [module for module in found if location(module) != location(self._script)]

    def _describe(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, complex, bytes, range):
            return repr(value)
        if type(value) is str or isinstance(value, PurePath):
            # The script's folder differs between a laptop and a cluster's head.
            return "text", str(value).replace(str(self.folder), ""), self._file_named(str(value))
        if type(value) is tuple:
            return [self._describe(item) for item in value]
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._queue)
            self._queue.append((value, self._variable))
        return self._numbers[id(value)]

    def _file_named(self, text: str) -> list[str]:
        places: Any = (text, self.folder / text) if text.endswith(_NATIVELY_READ) else ()
        if not any(map(os.path.isfile, places)) and text.endswith(_WEIGHTS):
            # It is the end of a name that the code puts together, so any such file of the project may be meant.
            places = [
                path for depth in range(3) for path in self.folder.glob(f"{'[!.]*/' * depth}*{Path(f'x{text}').suffix}")
            ]
        return sorted({str(reads.checksum(str(place))) for place in places if os.path.isfile(place)})

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, ModuleType):
            return self._whole(value) if is_users(value) else value.__name__
        if isinstance(value, logging.Logger) or value is os.environ:
            return kind.__name__
        if kind in (list, dict, MappingProxyType):
            return kind.__name__, self._describe(tuple(value if kind is list else value.items()))
        if isinstance(value, set | frozenset):
            return self._describe((kind, *sorted(value, key=lambda item: getattr(item, "__qualname__", repr(item)))))
        if isinstance(value, enum.Enum):
            return self._describe((kind, value.name, value.value))
        if isinstance(value, MethodType):
            return self._describe((value.__func__, value.__self__))
        if isinstance(value, FunctionType):
            return self._function(value)
        if inspect.isclass(value):
            return self._class(value)
        if inspect.isbuiltin(value) or type(value).__name__.endswith(("_descriptor", "-wrapper")):
            # The owner matters for `apply` of a user's autograd function.
            names = getattr(value, "__module__", None), value.__qualname__
            return names, self._describe(getattr(value, "__self__", None))
        if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            values = value.detach().cpu().to_dense().resolve_conj().reshape(-1).contiguous().view(torch.uint8).numpy()
            facts = (
                kind,
                str(value.dtype),
                tuple(value.shape),
                value.requires_grad,
                torch_private.tensor_hooks(value),
                vars(value),
            )
            return hashlib.sha256(values).hexdigest(), self._describe(facts)  # type: ignore[arg-type]
        if kind is numpy.ndarray and not value.dtype.hasobject:
            return (
                str(value.dtype),
                value.shape,
                hashlib.sha256(numpy.ascontiguousarray(value).reshape(-1).view(numpy.uint8).data).hexdigest(),
            )
        try:
            how = reduction(value)
        # Objects refuse to be pickled with errors of any kind.
        except Exception:
            return self._rebuilt(value)
        # A singleton, such as torch.float16, is sent as its name. The last parts are a container's items.
        parts = (how,) if isinstance(how, str) else (*how[:3], *(tuple(items or ()) for items in how[3:5]))
        return self._describe((kind, *parts))

    def _class(self, value: type) -> Any:
        if not is_users(module := sys.modules.get(value.__module__)):
            return value.__module__, value.__qualname__
        assert module is not None
        self.reach.note(module)
        self._classes.append(value)
        members = tuple(sorted(item for item in vars(value).items() if not _BOOKKEEPING.fullmatch(item[0])))
        variables = settings_variables(value)
        self.reach.environment |= variables
        return value.__qualname__, variables, self._describe((type(value), value.__bases__, members))

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, sys.modules.get(function.__globals__.get("__name__", ""))
        if torch_private.is_compiled_function(function):
            return self._rebuilt(function)
        cells = tuple(_contents(cell) for cell in function.__closure__ or ())
        held = cells, function.__defaults__, function.__kwdefaults__, vars(function)
        if is_users(module) or (module is None and not is_installed(code.co_filename)):
            nodes = syntax.source_of(code.co_filename).nodes_of(code)
            return self._code(code, nodes, function.__globals__), self._describe(held)
        # A library's function counts by its name. One that a decorator or a factory made holds the user's things.
        name = function.__globals__.get("__name__"), code.co_qualname, function.__name__
        is_made_here = "<locals>" in code.co_qualname and not _is_exported(function)
        return name, self._describe(held if is_made_here else None)

    def _code(self, code: CodeType, nodes: list[ast.AST], namespace: dict[str, Any]) -> Any:
        """Describes a function or some statements, and the global variables and the imports that they use."""
        module = sys.modules.get(namespace.get("__name__", ""))
        if module is None or vars(module) is not namespace:
            module = self.reach.stand_in(namespace)
        self.reach.note(module, code.co_filename)
        parts = syntax.nested_code(code)
        steps = [step for part in parts for step in dis.get_instructions(part)]
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self._lists_subclasses |= any("__subclasses__" in part.co_names for part in parts)
        used = defaultdict(list)
        for name, *rest in sorted({chain for node in nodes for chain in syntax.chains(node)}):
            used[name].append(tuple(rest))
        uses = [self._variable_of(module, name, used[name] or [()]) for name in sorted(names & namespace.keys())]
        inner = [each for node in nodes for each in ast.walk(node)]
        uses += [self._imported(node, namespace, used) for node in inner if _is_import(node)]
        if names & {"globals", "eval", "exec"} or "modules" in {chain[0] for chain in used["sys"] if chain}:
            uses.append(self._describe(module))
        constants = [const for part in parts for const in part.co_consts if not isinstance(const, CodeType)]
        uses += [found for const in constants if isinstance(const, str) and (found := self._file_named(const))]
        # Syntax where there is any, since bytecode changes with each release of Python.
        if nodes:
            return [ast.unparse(node) for node in nodes], uses
        return [(part.co_code.hex(), part.co_names) for part in parts], self._describe(tuple(constants)), uses

    def _variable_of(self, module: ModuleType, name: str, attributes: Iterable[syntax.Chain] = ((),)) -> Any:
        """Describes a global variable. If it is a module of the user's, only the `attributes` that are read count."""
        if _BOOKKEEPING.fullmatch(name):
            return None
        if name not in vars(module):
            # A module's own `__getattr__` may make it up.
            return self._describe(module) if "__getattr__" in vars(module) else None
        value = vars(module)[name]
        self.reach.note(module).add(name)
        if isinstance(value, ModuleType) and is_users(value):
            return name, self._parts_of(value, attributes)
        if isinstance(value, float | int | str | PurePath | date | UUID) and self._is_fleeting(module, name):
            if (module, name) in self._seen:
                return name
            self._seen.add((module, name))
            return name, self._statements(module, _setting(module, name))[1]
        before, self._variable = self._variable, (module, name)
        described = self._describe(value)
        self._variable = before
        return name, described

    def _parts_of(self, module: ModuleType, attributes: Iterable[syntax.Chain]) -> Any:
        self.reach.note(module)
        # A module that is passed on, or searched by `getattr`, may have any of its variables read.
        return [
            self._variable_of(module, path[0], [path[1:]]) if path and path[0] != "__dict__" else self._describe(module)
            for path in attributes
        ]

    def _whole(self, module: ModuleType) -> Any:
        self.reach.note(module)
        # The grid is no part of a model, and a notebook keeps its own history under names such as `_i3` and `Out`.
        names = [
            name
            for name, value in sorted(vars(module).items())
            if not (type(value).__module__.startswith(("parity.", "IPython")) or _is_notebooks(name, module))
        ]
        return [found for name in names if (found := self._variable_of(module, name))]

    def _imported(self, node: Any, namespace: dict[str, Any], used: dict[str, list[syntax.Chain]]) -> Any:
        """Describes what an import inside a function gives, if that is the user's."""
        if isinstance(node, ast.Call):
            if node.args and isinstance(name := getattr(node.args[0], "value", None), str) and name[:1] != ".":
                return self._describe(_load(name))
            # The name is worked out as the code runs. A dry run finds any file that isn't loaded yet.
            return self._describe(tuple(self._neighbours()))
        found = []
        for alias in node.names:
            attributes = used[alias.asname or alias.name.partition(".")[0]] or [()]
            if isinstance(node, ast.Import):
                module = _load(alias.name)
                module = module and (module if alias.asname else sys.modules[alias.name.partition(".")[0]])
            else:
                name = importlib.util.resolve_name("." * node.level + (node.module or ""), namespace.get("__package__"))
                module, attributes = _load(name), [(alias.name, *rest) for rest in attributes]
                if module and not hasattr(module, alias.name):
                    _load(f"{name}.{alias.name}")
            found.append(module and self._parts_of(module, attributes))
        return found

    def _is_fleeting(self, module: ModuleType, name: str, depth: int = 3) -> bool:
        """Says whether a variable is made from the clock, a temporary folder or the like."""
        statements = _setting(module, name)
        values = [statement.value for statement in statements if isinstance(statement, ast.Assign)]
        if len(statements) != 1 or not values or not depth:
            return False
        calls = [node.func for node in ast.walk(values[0]) if isinstance(node, ast.Call)]
        called = [chain for call in calls if (chain := syntax.dotted(call)) and chain[0] in vars(module)]
        roots = {chain: inspect.getmodule(vars(module)[chain[0]]) for chain in called}
        standard = [
            c for c, root in roots.items() if root and root.__name__.partition(".")[0] in sys.stdlib_module_names
        ]
        # One that also reads the environment or a file must count by its value.
        if any({"environ", "getenv", "open", "argv"} & set(chain) for chain in syntax.chains(values[0])):
            return False
        return any(_FLEETING.fullmatch(chain[-1]) for chain in standard) or any(
            self._is_fleeting(module, chain[0], depth - 1) for chain in syntax.chains(values[0])
        )

    def _statements(self, module: ModuleType, statements: list[ast.stmt]) -> tuple[CodeType, Any]:
        code = compile(ast.Module(statements, []), location(module) or "", "exec", dont_inherit=True)
        return code, self._code(code, [*statements], vars(module))

    def _rebuilt(self, value: Any) -> Any:
        """Describes what can't be pickled, such as a scripted function, by the statements that workers repeat."""
        if self._variable is None or self._variable in self._seen:
            return type(value).__qualname__
        self._seen.add(self._variable)
        module, name = self._variable
        if not (statements := _setting(module, name)):
            return type(value).__qualname__
        code, described = self._statements(module, statements)
        self.reach.recipes[id(vars(module)[name])] = Recipe(module, name, code)
        return described


def _setting(module: ModuleType, name: str) -> list[ast.stmt]:
    return syntax.source_of(location(module) or "").statements_setting(name)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    # A variable of the enclosing function that hasn't been set.
    except ValueError:
        return None


def _is_exported(function: FunctionType) -> bool:
    return getattr(sys.modules.get(function.__module__), function.__name__, None) is function and not is_users(
        sys.modules.get(function.__module__)
    )


def _is_notebooks(name: str, module: ModuleType) -> bool:
    return "get_ipython" in vars(module) and bool(re.fullmatch(r"_+|_[iod]+h?\d*|_\d+|In|Out|get_ipython|open", name))


def _is_import(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return syntax.dotted(node.func)[-1:] in (("import_module",), ("__import__",))
    return isinstance(node, ast.Import | ast.ImportFrom)


def _load(name: str) -> ModuleType | None:
    """Imports a module if it is the user's. A library is left for the workers to import."""
    top = name.partition(".")[0]
    if top in sys.modules:
        if not is_users(sys.modules[top]):
            return None
    else:
        spec = importlib.util.find_spec(top)
        place = spec and (spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None))
        if not place or is_installed(place):
            return None
    try:
        with RandomState(0).active():
            module = importlib.import_module(name)
    # It may be optional, inside a `try`. If it isn't, the dry run says so.
    except ImportError:
        return None
    return module if is_users(module) else None
