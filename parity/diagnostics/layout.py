"""Find which part of an activation belongs to which pattern.

Shapes can't tell: the batch may come second, be merged with time, or equal another size by accident. But if
each pattern's loss is scaled by its own mark, its part of every gradient is scaled by that mark too.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .layers import keeps_batch_first


@dataclass(frozen=True)
class Layout:
    patterns: int
    axis: int = 0
    interleaved: bool = False
    """Whether an axis merged with the batch runs 0, 1, 0, 1 over the patterns, as opposed to 0, 0, 1, 1."""

    def split(self, tensor: Tensor) -> Tensor:
        """A view whose item i is the tensor as it would be for a batch of pattern i alone."""
        if self.interleaved:
            return tensor.unflatten(self.axis, (-1, self.patterns)).movedim(self.axis + 1, 0)
        return tensor.unflatten(self.axis, (self.patterns, -1)).movedim(self.axis, 0)

    def rows(self, tensor: Tensor) -> Tensor:
        """One row for each pattern."""
        return self.split(tensor).reshape(self.patterns, -1)


def is_plain(model: nn.Module) -> bool:
    """Whether the model is a stack of stock layers, for which the search can be skipped."""
    return all(
        keeps_batch_first(module) and not module._forward_hooks and not module._forward_pre_hooks
        for module in model.modules()
    )


def marks_for(losses: Tensor) -> Tensor:
    """Signed powers of two, which scale a gradient with no rounding; distinct for up to 16 patterns."""
    codes = torch.randperm(len(losses), generator=torch.Generator().manual_seed(0), device="cpu") % 16
    return ((1 - codes % 2 * 2) * 2.0 ** (codes // 2 - 4)).to(losses)


def find_layout(gradient: Tensor, marked: Tensor, marks: Tensor) -> Layout | None:
    """The layout in which `marked` is `gradient` times `marks`. A tensor that patterns share has none."""
    count = len(marks)
    if gradient.numel() == 0:
        return None
    candidates = [Layout(count, axis) for axis, size in enumerate(gradient.shape) if size == count]
    for axis, size in enumerate(gradient.shape):
        if size > count and size % count == 0:
            candidates += [Layout(count, axis), Layout(count, axis, interleaved=True)]
    # Not exact equality: accelerators add in no fixed order, and tiny values underflow.
    precision = torch.finfo(gradient.dtype)
    for layout in candidates:
        expected = layout.rows(gradient)
        gap = (layout.rows(marked) / marks[:, None]).sub_(expected).abs_().amax(1)
        allowed = precision.eps**0.5 * expected.abs().amax(1) + precision.tiny**0.5
        # Written so that NaN passes: a diverged model is a finding, not a misuse.
        if not (gap > allowed).any():
            return layout
    return None
