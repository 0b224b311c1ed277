"""A fully connected layer for steps of one example, whose time goes on calls and not on arithmetic."""

import torch
from torch import Tensor

from parity.training.fused.layers import Weighted


class SingleDense(Weighted):
    """Its `forward` takes any number of examples, and its `backward` only one."""

    def __init__(self, weight: Tensor, bias: Tensor, weight_gradient: Tensor, bias_gradient: Tensor, first: bool):
        super().__init__(weight, bias, weight_gradient, bias_gradient, first)
        # Made once, since making a view takes about as long as one of these matmuls.
        self._transposed, self._bias_row = weight.mT, bias[:, None]
        self._bias_gradient_row, self._bias_gradient_column = bias_gradient[:, None], bias_gradient[..., None]
        self._members = len(weight)

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        self._rows = inputs if training else None
        rows = inputs if inputs.shape[0] == self._members else inputs.expand(self._members, -1, -1)
        return torch.baddbmm(self._bias_row, rows, self._transposed)

    def backward(self, gradient: Tensor) -> Tensor:
        assert self._rows is not None
        self._bias_gradient_row.copy_(gradient)
        torch.mul(self._bias_gradient_column, self._rows, out=self.weight_gradient)
        return gradient if self.first else torch.bmm(gradient, self.weight)
