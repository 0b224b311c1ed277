"""PRIVATE TORCH API: each function here reads something that torch may rename in any release.

Look here first after an upgrade. `tests/diagnostics/test_torch_private.py` has a test for each function.
"""

from torch import Tensor, nn

_HOOK_KINDS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_CALL_METHODS = frozenset({"forward", "train", "_call_impl"})


def module_has_hooks(module: nn.Module) -> bool:
    """Return whether this module itself has a hook before or after its forward or backward pass."""
    return any(getattr(module, kind) for kind in _HOOK_KINDS)


def any_global_module_hook() -> bool:
    """Return whether a forward or backward hook is registered for all modules at once."""
    return any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOK_KINDS)


def has_gradient_hooks(tensor: Tensor) -> bool:
    """Return whether the tensor has a hook from `register_hook`."""
    return bool(tensor._backward_hooks)


def has_post_accumulate_hooks(tensor: Tensor) -> bool:
    """Return whether the tensor has a hook from `register_post_accumulate_grad_hook`."""
    return bool(tensor._post_accumulate_grad_hooks)


def is_patched(module: nn.Module) -> bool:
    """Return whether this instance replaces a method that runs it, as `module.compile()` does."""
    attributes = vars(module)
    return not _CALL_METHODS.isdisjoint(attributes) or attributes.get("_compiled_call_impl") is not None
