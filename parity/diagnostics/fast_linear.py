"""Linear layers through oneDNN, which on AMD CPUs multiplies twice as fast as the MKL behind `torch.mm`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import is_stock

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
# Multiply-adds below which preparing oneDNN's kernel costs more than it saves.
_LEAST_WORK = 2**20


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and inputs.numel() * len(weight) >= _LEAST_WORK
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and inputs.shape[-1] == weight.shape[1] > 1
        and bool(torch.backends.mkldnn.enabled)
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`. oneDNN's operator has no derivative, so it is used only where none is recorded."""
    recorded = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (inputs, weight, bias))
    if recorded or not _suits_onednn(inputs, weight):
        return functional.linear(inputs, weight, bias)
    dense = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs, dense, bias, "none", [], "")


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
        if inputs.ndim == 2 and _suits_onednn(inputs, layer.weight):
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
            # oneDNN copies a transposed first operand, so the narrower one goes first.
            widens = inputs.shape[1] < delta.shape[1]
            to_weight = linear(inputs.T, delta.T).T if widens else linear(delta.T, inputs.T)
        if ctx.owner.parameters_wanted and ctx.needs_input_grad[2]:
            to_bias = delta.sum(0)
        return to_inputs, to_weight, to_bias, None
