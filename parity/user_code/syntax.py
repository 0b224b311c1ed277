"""Reads a user's source as syntax trees, which hold no comments and no layout."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

Chain = tuple[str, ...]
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Source:
    """One file or notebook cell, without its docstrings."""

    tree: ast.Module
    # Everything that compiling it gives, to tell whether a function that is loaded came from this text.
    compiled: frozenset[CodeType]
    # The functions and lambdas, by their name and first line.
    functions: dict[tuple[str, int], list[ast.AST]]

    def nodes_of(self, code: CodeType) -> list[ast.AST]:
        """Returns a function's definition, or nothing if the file has changed since the function was loaded."""
        return self.functions.get((code.co_name, code.co_firstlineno), []) if code in self.compiled else []

    def statements_setting(self, name: str) -> list[ast.stmt]:
        """Returns the top-level statements that define a global variable, or assign to it or call a method of it."""
        return [statement for statement in self.tree.body if name in _targets(statement)]

    @functools.cached_property
    def assigned_attributes(self) -> list[Chain]:
        """The dotted names that are assigned to anywhere, such as `nn.Linear.forward`."""
        stores = [node for node in ast.walk(self.tree) if isinstance(getattr(node, "ctx", None), ast.Store)]
        found = {chain for node in stores if len(chain := dotted(node)) > 1}
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _]) if dotted(owner):
                    found.add((*dotted(owner), name))
        return sorted(found)

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """The full name behind each name that is imported anywhere, inside a function too."""
        found: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                found |= {a.asname: a.name for a in node.names if a.asname}
                found |= {top: top for a in node.names if not a.asname and (top := a.name.partition(".")[0])}
            elif isinstance(node, ast.ImportFrom):
                found |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        return found


def source_of(filename: str) -> Source:
    linecache.checkcache(filename)
    return _parsed("".join(linecache.getlines(filename)))


@functools.cache
def _parsed(text: str) -> Source:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            compiled = frozenset(nested_code(compile(tree, "", "exec", dont_inherit=True)))
    # The file is being edited, and what was loaded from it is then hashed by its bytecode.
    except SyntaxError:
        return _parsed("")
    functions: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node)]
        if isinstance(node, ast.Lambda):
            functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            # What a decorator does shows in the object that it returns, and `@parity.model(...)` only holds settings.
            functions[node.name, line] = [node.args, *node.body]
    return Source(tree, compiled, functions)


def nested_code(code: CodeType) -> list[CodeType]:
    """Returns `code` and the code of each function, class and comprehension inside it."""
    return [code, *(inner for const in code.co_consts if isinstance(const, CodeType) for inner in nested_code(const))]


def dotted(node: ast.AST) -> Chain:
    """Returns ("a", "b", "c") for `a.b.c`, and nothing for any other kind of expression."""
    if isinstance(node, ast.Name):
        return (node.id,)
    start = dotted(node.value) if isinstance(node, ast.Attribute) else ()
    return (*start, node.attr) if start else ()  # type: ignore[attr-defined]


def chains(node: ast.AST) -> Iterator[Chain]:
    """Yields each dotted name in `node` at its full length."""
    if chain := dotted(node):
        yield chain
    else:
        for child in ast.iter_child_nodes(node):
            yield from chains(child)


def _targets(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return {chain[0] for chain in chains(statement.value.func) if len(chain) > 1}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {chain[0] for target in targets for chain in chains(target)}
    return set()
