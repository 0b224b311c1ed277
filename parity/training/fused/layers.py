"""Layers that work on all members of a pack at once.

Maps are [member, example, row, column, channel] and vectors [member, example, unit]. The first layer's
input has a single member where all see the same examples. No operation mixes members, so a NaN stays put.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from parity.compute.matmul import batched_matmul
from parity.compute.torch_private import convolution_backward, threshold_backward


class Layer:
    """A layer's `backward` follows a `forward` with `training` set and may overwrite its argument."""

    def prepare(self) -> None:
        """Derives what `forward` needs from the weights. It is called whenever they have changed."""

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def backward(self, gradient: Tensor) -> Tensor:
        raise NotImplementedError


class Weighted(Layer):
    """This layer holds weights [member, ..., out, in] and biases [member, out], and their gradients."""

    def __init__(self, weight: Tensor, bias: Tensor, weight_gradient: Tensor, bias_gradient: Tensor, first: bool):
        self.weight, self.bias = weight, bias
        self.weight_gradient, self.bias_gradient = weight_gradient, bias_gradient
        # Nothing needs the gradient of the first layer's input.
        self.first = first

    def sum_bias_gradient(self, gradient: Tensor) -> None:
        # Over examples first: the rows that this adds are long, which vectorises whatever the channel count.
        total = gradient.sum(1, dtype=self.bias_gradient.dtype)
        self.bias_gradient.copy_(total.sum((1, 2)) if total.dim() > 2 else total)


class Dense(Weighted):
    """This computes a fully connected layer, or a 1×1 convolution."""

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        rows = inputs.flatten(1, -2)
        self.rows = rows if training else None
        return batched_matmul(rows, self.weight.flatten(1, -2).mT, self.bias).unflatten(1, inputs.shape[1:-1])

    def backward(self, gradient: Tensor) -> Tensor:
        assert self.rows is not None
        rows = gradient.flatten(1, -2)
        batched_matmul(rows.mT, self.rows, out=self.weight_gradient.flatten(1, -2))
        self.sum_bias_gradient(gradient)
        self.rows = None
        return (
            gradient
            if self.first
            else batched_matmul(rows, self.weight.flatten(1, -2)).unflatten(1, gradient.shape[1:-1])
        )


class UnfoldedConv(Weighted):
    """This computes a first convolution as one matmul with the images' windows, which all members share.

    The bias is the weight of one more tap that is always 1, which saves a pass over the maps each way.
    """

    def prepare(self) -> None:
        self.taps = torch.cat([self.weight.mT.flatten(1, 3), self.bias[:, None]], 1)

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        size, places = self.weight.shape[1], inputs.shape[1:4]
        padded = F.pad(inputs.movedim(4, 1), [size // 2] * 4)
        # Taps come before pixels, so the copy moves whole rows of the image and not single values.
        shifted = padded.unfold(3, size, 1).unfold(4, size, 1).permute(0, 5, 6, 1, 2, 3, 4)
        windows = inputs.new_empty(len(inputs), self.taps.shape[1], math.prod(places))
        windows[:, :-1].view(shifted.shape).copy_(shifted)
        windows[:, -1] = 1
        self.windows = windows if training else None
        return batched_matmul(windows.mT.contiguous(), self.taps).unflatten(1, places)

    def backward(self, gradient: Tensor) -> Tensor:
        assert self.windows is not None
        by_tap, target = batched_matmul(self.windows, gradient.flatten(1, 3)), self.weight_gradient.mT
        target.copy_(by_tap[:, :-1].unflatten(1, target.shape[1:4]))
        self.bias_gradient.copy_(by_tap[:, -1])
        self.windows = None
        return gradient


class DirectConv(Weighted):
    """This calls torch's convolution for each member in turn.

    A grouped call would let a NaN reach other members, since libraries may compute small groups as one
    block-diagonal matmul.
    """

    def prepare(self) -> None:
        self.filters = self.weight.permute(0, 3, 1, 2, 4).contiguous().movedim(4, 2)

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        maps = inputs.contiguous().expand(len(self.weight), -1, -1, -1, -1).movedim(4, 2)
        self.maps = maps if training else None
        padding = self.weight.shape[1] // 2
        return _members([F.conv2d(*each, padding=padding) for each in zip(maps, self.filters, self.bias, strict=True)])

    def backward(self, gradient: Tensor) -> Tensor:
        assert self.maps is not None
        geometry = ([1, 1], [self.weight.shape[1] // 2] * 2, [1, 1], False, [0, 0], 1)
        below = []
        for member, each in enumerate(zip(gradient.contiguous().movedim(4, 2), self.maps, self.filters, strict=True)):
            inputs, weight, _ = convolution_backward(*each, None, *geometry, [not self.first, True, False])
            self.weight_gradient[member] = weight.permute(2, 3, 0, 1)
            below.append(inputs)
        self.sum_bias_gradient(gradient)
        self.maps = None
        return gradient if self.first else _members(below)


def _members(maps: list[Tensor]) -> Tensor:
    last = [each.movedim(1, 3) for each in maps]
    return last[0][None] if len(last) == 1 else torch.stack(last)


class ReLU(Layer):
    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        self.outputs = inputs if training else None
        return inputs.relu_()

    def backward(self, gradient: Tensor) -> Tensor:
        outputs, self.outputs = self.outputs, None
        return threshold_backward.grad_input(gradient, outputs, 0, grad_input=gradient)


class Flatten(Layer):
    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        self.shape = inputs.shape[2:]
        return inputs.reshape(*inputs.shape[:2], math.prod(self.shape))

    def backward(self, gradient: Tensor) -> Tensor:
        return gradient.unflatten(2, self.shape)


class GlobalSum(Layer):
    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        self.shape = inputs.shape
        return inputs.sum((2, 3))

    def backward(self, gradient: Tensor) -> Tensor:
        return gradient[:, :, None, None].expand(self.shape).contiguous()


class GlobalMax(Layer):
    """Places that tie for the maximum share its gradient, as in `torch.amax`."""

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        peaks = inputs.amax((2, 3), keepdim=True)
        self.is_peak = torch.eq(inputs, peaks, out=torch.empty_like(inputs)) if training else None
        return peaks.flatten(2)

    def backward(self, gradient: Tensor) -> Tensor:
        is_peak, self.is_peak = self.is_peak, None
        assert is_peak is not None
        return is_peak.mul_((gradient / is_peak.sum((2, 3)))[:, :, None, None])
