"""PRIVATE TORCH API: each function here uses something that torch may rename in any release.

Look here first after an upgrade. The tests in `tests/diagnostics` fail if one of them stops working.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.utils import _pytree

_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", *_BACKWARD_HOOKS)
_CALL_METHODS = frozenset({"forward", "train", "_call_impl"})


def module_has_hooks(module: nn.Module) -> bool:
    """Return whether this module itself has a hook before or after its forward or backward pass."""
    return any(getattr(module, kind) for kind in _HOOKS)


def module_has_backward_hooks(module: nn.Module) -> bool:
    """Return whether this module itself has a hook before or after its backward pass."""
    return any(getattr(module, kind) for kind in _BACKWARD_HOOKS)


def any_global_module_hook() -> bool:
    """Return whether a forward or backward hook is registered for all modules at once."""
    return any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS)


def has_gradient_hooks(tensor: Tensor) -> bool:
    """Return whether the tensor has a hook from `register_hook`."""
    return bool(tensor._backward_hooks)


def has_post_accumulate_hooks(tensor: Tensor) -> bool:
    """Return whether the tensor has a hook from `register_post_accumulate_grad_hook`."""
    return bool(tensor._post_accumulate_grad_hooks)


def hook_tables(tensor: Tensor) -> list[dict[int, Any]]:
    """Return the dicts in which the tensor keeps its hooks. Deleting an entry removes that hook."""
    return [table for table in (tensor._backward_hooks, tensor._post_accumulate_grad_hooks) if table is not None]


def is_patched(module: nn.Module) -> bool:
    """Return whether this instance replaces a method that runs it, as `module.compile()` does."""
    attributes = vars(module)
    return not _CALL_METHODS.isdisjoint(attributes) or attributes.get("_compiled_call_impl") is not None


def compiler_is_loaded() -> bool:
    """Return whether the code behind `torch.compile` has been imported. If not, nothing has been compiled."""
    return "torch._dynamo" in sys.modules


@contextmanager
def uncompiled(module: nn.Module) -> Iterator[None]:
    """Undo `module.compile()` for a while."""
    compiled = vars(module).pop("_compiled_call_impl", None)
    try:
        yield
    finally:
        if compiled is not None:
            module._compiled_call_impl = compiled


def forget_optimised_script(module: torch.jit.ScriptModule) -> None:
    """Make a scripted module drop the graph that it optimised, in which operators are merged."""
    # Torch raises if the module has no `forward`, or hasn't been optimised yet.
    with suppress(AttributeError, RuntimeError):
        module._c._get_method("forward")._debug_flush_compilation_cache()


@contextmanager
def no_reentrant_checkpoints() -> Iterator[None]:
    """Make `checkpoint(..., use_reentrant=True)` an ordinary call for a while, so that its work is in the graph."""
    function: Any = torch.utils.checkpoint.CheckpointFunction
    before = vars(function).get("apply")
    function.apply = staticmethod(lambda run, preserve_rng_state, *arguments: run(*arguments))
    try:
        yield
    finally:
        if before is None:
            del function.apply
        else:
            function.apply = before


def flattened(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """Return the leaves of nested tuples, lists and dicts, and a function that puts leaves back in that nesting."""
    leaves, structure = _pytree.tree_flatten(tree)
    return leaves, lambda new: _pytree.tree_unflatten(new, structure)


def version(tensor: Tensor) -> int:
    """Return a counter that rises whenever the tensor, or a view of it, is changed in place."""
    return tensor._version


def is_view(tensor: Tensor) -> bool:
    """Return whether autograd treats the tensor as a view of another."""
    return tensor._is_view()


def conv_padding(conv: Any) -> list[int]:
    """Return a convolution's padding in the order that `functional.pad` takes, even if it was given as "same"."""
    return conv._reversed_padding_repeated_twice


def next_node_number() -> int:
    """Return the number that this thread will give to the next node of an autograd graph."""
    return torch.autograd._get_sequence_nr()


def node_number(node: Any) -> int:
    """Return an autograd node's number. Later nodes have larger ones, and a leaf's node has the largest."""
    return node._sequence_nr()


def saved_input(node: Any) -> Tensor:
    """Return the input that an autograd node keeps for its backward pass."""
    return node._saved_input


def saved_result(node: Any) -> Tensor:
    """Return the output that an autograd node keeps for its backward pass."""
    return node._saved_result
