"""Networks whose convolutions are all 1×1, on images with few colours.

Such convolutions see one pixel at a time, so they need to see each colour only once, and not each pixel of every
image. The fully connected layer after them then adds up, for each pixel, what its colour contributes at its place.
"""

import torch
from torch import Tensor

from parity.compute.matmul import batched_matmul
from parity.training.fused.layers import Layer, Weighted


class LookupDense(Weighted):
    """This computes the first fully connected layer and those below it, through a lookup table of the colours."""

    def take_over(self, below: list[Layer], colours: Tensor) -> None:
        """Takes charge of the layers below. `colours` is [colour, channel], with every value that a pixel can have."""
        self.below, self.colours = below, colours.to(self.weight.dtype)

    def prepare(self) -> None:
        # One image of a single pixel for each colour.
        features = self.colours[None, :, None, None]
        for layer in self.below:
            layer.prepare()
            features = layer.forward(features, training=True)
        self.features = features
        units, by_place = self.weight.shape[1], self._by_place(self.weight)
        # [member, unit, colour and place]
        self.table = batched_matmul(by_place, features.mT).unflatten(1, (units, -1)).mT.flatten(2)

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        first, *others = inputs.flatten(2, 3)[:, :, None].unbind(-1)
        one_hot = inputs.new_empty(*first.shape[:2], len(self.colours), first.shape[3])
        torch.eq(first, self.colours[:, :1], out=one_hot)
        for channel, values in enumerate(others, 1):
            one_hot.mul_(torch.eq(values, self.colours[:, channel, None], out=torch.empty_like(one_hot)))
        self.one_hot = one_hot.flatten(2) if training else None
        return batched_matmul(one_hot.flatten(2), self.table.mT, self.bias)

    def backward(self, gradient: Tensor) -> Tensor:
        assert self.one_hot is not None
        # [member, colour, unit and place]
        by_entry = (
            batched_matmul(gradient.mT, self.one_hot).unflatten(2, (len(self.colours), -1)).transpose(1, 2).flatten(2)
        )
        batched_matmul(by_entry.mT, self.features, out=self._by_place(self.weight_gradient))
        self.sum_bias_gradient(gradient)
        self.one_hot, by_feature = None, batched_matmul(by_entry, self._by_place(self.weight))
        for layer in reversed(self.below):
            by_feature = layer.backward(by_feature)
        return gradient

    def _by_place(self, weight: Tensor) -> Tensor:
        return weight.view(len(weight), -1, self.features.shape[2])
