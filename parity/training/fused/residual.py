"""The end of a residual block, for a whole pack."""

import torch
from torch import Tensor

from parity.compute.torch_private import threshold_backward
from parity.training.fused.layers import Layer


class ReLUWithShortcut(Layer):
    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        branch, shortcut = inputs.chunk(2, -1)
        rectified = branch.relu()
        self.rectified = rectified if training else None
        return rectified + shortcut

    def backward(self, gradient: Tensor) -> Tensor:
        rectified, self.rectified = self.rectified, None
        return torch.cat([threshold_backward.default(gradient, rectified, 0), gradient], -1)
