"""Linear layers through `product`, which on AMD CPUs multiplies twice as fast as the MKL behind `torch.mm`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from parity.compute.products import product

from .layers import is_stock

# Multiply-adds below which the detour costs more than it saves.
_LEAST_WORK = 2**21


def _is_worth_it(inputs: Tensor, weight: Tensor) -> bool:
    return (
        inputs.numel() * len(weight) >= _LEAST_WORK
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and inputs.shape[-1] == weight.shape[1] > 1
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`. oneDNN's operator has no derivative, so it is used only where none is recorded."""
    recorded = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (inputs, weight, bias))
    if recorded or not _is_worth_it(inputs, weight):
        return functional.linear(inputs, weight, bias)
    rows = product(inputs.flatten(0, -2)[None], weight.T[None], None if bias is None else bias[None])
    # Detached, because autograd would treat a view as one that a later layer must not overwrite.
    return rows[0].unflatten(0, inputs.shape[:-1]).detach()


class FastLinears:
    """Stands in for the `forward` of a model's stock linear layers."""

    def __init__(self) -> None:
        # Autograd doesn't tell a Python function which of its gradients this pass will use.
        self.parameters_wanted = True

    @contextmanager
    def installed(self, model: nn.Module) -> Iterator[None]:
        layers = [module for module in model.modules() if is_stock(module, nn.Linear)]
        for layer in layers:
            vars(layer)["forward"] = partial(self._forward, layer)
        try:
            yield
        finally:
            for layer in layers:
                del vars(layer)["forward"]

    def _forward(self, layer: Any, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2 and _is_worth_it(inputs, layer.weight):
            return _Linear.apply(inputs, layer.weight, layer.bias, self)
        return functional.linear(inputs, layer.weight, layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, owner: FastLinears) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.owner = owner
        return linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        to_inputs = linear(delta, weight.T) if ctx.needs_input_grad[0] else None
        to_weight = to_bias = None
        if ctx.owner.parameters_wanted and ctx.needs_input_grad[1]:
            to_weight = linear(delta.T, inputs.T)
        if ctx.owner.parameters_wanted and ctx.needs_input_grad[2]:
            to_bias = delta.sum(0)
        return to_inputs, to_weight, to_bias, None
