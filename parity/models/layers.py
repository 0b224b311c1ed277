"""Layers of the built-in models that the fused way of stepping knows too."""

from torch import Tensor, nn


class GlobalMax(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.amax((2, 3))


class GlobalSum(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.sum((2, 3))


class ReLUWithShortcut(nn.Module):
    """This gives the ReLU of the first half of its input, plus the second half.

    After a linear layer of twice the width it gives relu(Wx + b) + Px + c: a residual block with the
    projection that unequal widths need, whose Jacobian keeps its rank whichever units are active.
    """

    def __init__(self) -> None:
        super().__init__()
        self.relu = nn.ReLU()

    def forward(self, inputs: Tensor) -> Tensor:
        branch, shortcut = inputs.chunk(2, -1)
        return self.relu(branch) + shortcut
