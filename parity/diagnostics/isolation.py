"""Context managers that let the diagnostics run a user's model and then leave it as it was."""

import random
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from parity.compute import torch_private

# `torch.func` sets these off inside torch: at an operator with no batching rule, and at forward mode's first use.
_HARMLESS = "There is a performance drop|`torch.jit.script` is deprecated"


def is_recurrent(model: nn.Module) -> bool:
    """Return whether the model has an RNN, LSTM or GRU layer."""
    return any(isinstance(module, nn.RNNBase) for module in model.modules())


@contextmanager
def evaluation_mode(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Put the model in evaluation mode for a while, with gradients on and the caller's autocast off."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", _HARMLESS)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if torch.amp.is_autocast_available(device.type):
            # The model's own autocast inherits this. With the cache, a weight's uses would hide behind one cast.
            stack.enter_context(torch.autocast(device.type, enabled=False, cache_enabled=False))
        if device.type == "cuda" and is_recurrent(model):
            # cuDNN has no backward pass for recurrent layers in evaluation mode.
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        for module in model.modules():
            if module.training:
                stack.callback(setattr, module, "training", True)
                # Not eval(), which some modules override to rewrite their weights.
                module.training = False
        yield


@contextmanager
def eager(model: nn.Module) -> Iterator[None]:
    """Turn off compilers and reentrant checkpoints for a while, since they hide layers from hooks and the graph."""
    with ExitStack() as stack:
        # Setting the stance would load the compiler, which takes seconds.
        if torch_private.compiler_is_loaded():
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.jit.optimized_execution(False))
        stack.enter_context(torch_private.no_reentrant_checkpoints())
        for module in model.modules():
            if torch_private.is_patched(module):
                stack.enter_context(torch_private.uncompiled(module))
            if isinstance(module, torch.jit.ScriptModule):
                torch_private.forget_optimised_script(module)
                stack.callback(torch_private.forget_optimised_script, module)
        yield


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """Restore the generators of torch, NumPy and `random` afterwards, so that the next pass draws the same."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        yield


@contextmanager
def gradients_hidden(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Set each tensor's `.grad` to None, and restore it afterwards."""
    before = [(tensor, tensor.grad) for tensor in tensors]
    try:
        for tensor, _ in before:
            tensor.grad = None
        yield
    finally:
        for tensor, gradient in before:
            tensor.grad = gradient


@contextmanager
def state_kept(model: nn.Module) -> Iterator[None]:
    """Undo what a forward and backward pass does to the model, so that every pass meets the same model."""
    with ExitStack() as stack:
        parameters = list(model.parameters())
        stack.enter_context(gradients_hidden(parameters))
        for parameter in parameters:
            known = {key for table in torch_private.hook_tables(parameter) for key in table}
            stack.callback(_remove_new_hooks, parameter, known)
        for module in model.modules():
            _keep_module(module, stack)
        yield


def _keep_module(module: nn.Module, stack: ExitStack) -> None:
    # A forward pass may leave tensors in attributes, as weight normalisation does, or in a dict that is its cache.
    tables = [vars(module), *(value for value in vars(module).values() if type(value) is dict)]
    stack.callback(_refill, [(table, dict(table)) for table in tables])
    for name, buffer in list(module.named_buffers(recurse=False)):
        stack.callback(setattr, module, name, buffer)
        setattr(module, name, buffer.clone())
    if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
        # These rescale their rows in place whenever they are called.
        stack.callback(module.weight.data.copy_, module.weight.data.clone())


def _refill(copies: list[tuple[dict[str, object], dict[str, object]]]) -> None:
    for table, items in copies:
        table.clear()
        table.update(items)


def _remove_new_hooks(parameter: Tensor, known: set[int]) -> None:
    for table in torch_private.hook_tables(parameter):
        for key in table.keys() - known:
            del table[key]
