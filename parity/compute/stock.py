"""Tell whether a module does only what its class says, which every shortcut must know before it skips the module."""

from torch import nn

from . import torch_private


def is_stock(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    """Return whether the module is exactly one of `kinds`, with no method replaced and not compiled.

    A subclass doesn't count, since it may compute anything. Hooks are a separate question: see `has_hooks`.
    """
    return type(module) in kinds and not torch_private.is_patched(module)


def has_hooks(module: nn.Module) -> bool:
    """Return whether a hook could run in the module's forward or backward pass.

    That covers hooks on the module, on the modules inside it, on their parameters, and on all modules at once.
    """
    return (
        torch_private.any_global_module_hook()
        or any(map(torch_private.module_has_hooks, module.modules()))
        or any(map(has_parameter_hooks, module.parameters()))
    )


def has_parameter_hooks(parameter: nn.Parameter) -> bool:
    """Return whether a hook sees this parameter's gradient, before or after it is added to `.grad`."""
    return torch_private.has_gradient_hooks(parameter) or torch_private.has_post_accumulate_hooks(parameter)
