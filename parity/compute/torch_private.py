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


# The fused and multi-tensor kernels behind torch's own optimizers.
fused_sgd_, fused_adam_ = torch._fused_sgd_, torch._fused_adam_
foreach_add, foreach_add_, foreach_mul_ = torch._foreach_add, torch._foreach_add_, torch._foreach_mul_
foreach_lerp_, foreach_copy_ = torch._foreach_lerp_, torch._foreach_copy_
# The modules in whose variables torch keeps the hooks for every module or optimizer, and how those names start.
GLOBAL_HOOK_HOMES, GLOBAL_HOOK_PREFIX = ("torch.nn.modules.module", "torch.optim.optimizer"), "_global_"


def tensor_hooks(tensor: Tensor) -> tuple[tuple[Any, ...], ...]:
    """Return the tensor's hooks from `register_hook`, and then those from `register_post_accumulate_grad_hook`."""
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return tuple(tuple((table or {}).values()) for table in tables)


def empty_of_class(cls: Any) -> Tensor:
    """Return an empty tensor of a subclass, without running that class's constructor."""
    return Tensor._make_subclass(cls, torch.empty(0))


def scripted_attributes(module: Any) -> dict[str, Any]:
    """Return the attributes that a scripted module keeps in native code. A list among them is a new copy."""
    kind = getattr(module, "_concrete_type", None)
    names = sorted(kind.get_attributes() if kind else ())
    return {name: module._c.getattr(name) for name in names if module._c.hasattr(name)}


def set_scripted_attribute(module: Any, name: str, value: Any) -> None:
    module._c.setattr(name, value)


def untyped(storage: Any) -> torch.UntypedStorage:
    """Return the memory of a `TypedStorage`, which is what pickling a tensor gives, with no warning."""
    return storage._untyped_storage


def typed(storage: torch.UntypedStorage, dtype: torch.dtype) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def is_compiled_function(function: Any) -> bool:
    return hasattr(function, "_torchdynamo_orig_callable")


def uncompiled_module(module: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped, or the module itself."""
    return getattr(module, "_orig_mod", module)


def named_layers(module: nn.Module) -> list[tuple[str, Any]]:
    """Return a module's children by name. Unlike `named_children`, it lists a layer each time that it is used."""
    return list(module._modules.items())


def onednn_takes_bf16() -> bool:
    """Return whether torch hands matmuls to oneDNN on this processor when it may round them to bfloat16."""
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


# The operators behind the backward passes of a convolution and of a ReLU.
convolution_backward, threshold_backward = torch.ops.aten.convolution_backward, torch.ops.aten.threshold_backward
