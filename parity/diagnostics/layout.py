"""Find which part of an activation belongs to which example.

Shapes can't tell: the batch may come second, be merged with time, or equal another size by accident. But if
each example's loss is scaled by its own mark, its part of every gradient is scaled by that mark too.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Where the examples lie in a tensor."""

    examples: int
    axis: int = 0
    interleaved: bool = False
    """Whether an axis merged with the batch runs 0, 1, 0, 1 over the examples, as opposed to 0, 0, 1, 1."""

    def split(self, tensor: Tensor) -> Tensor:
        """Return a view whose item i is the tensor as it would be for a batch of example i alone."""
        if self.interleaved:
            return tensor.unflatten(self.axis, (-1, self.examples)).movedim(self.axis + 1, 0)
        return tensor.unflatten(self.axis, (self.examples, -1)).movedim(self.axis, 0)

    def rows(self, tensor: Tensor) -> Tensor:
        """Return the tensor with one row for each example."""
        return self.split(tensor).reshape(self.examples, -1)


def marks_for(losses: Tensor) -> Tensor:
    """Return a signed power of two for each loss, since those scale a gradient with no rounding.

    They are distinct for up to 16 examples. None is ±1, which would hide a hook that clips that example.
    """
    return _marks(len(losses)).to(losses)


@lru_cache(maxsize=8)
def _marks(count: int) -> Tensor:
    marks = torch.tensor(
        [sign * 2.0**power for power in (-4, -3, -2, -1, 1, 2, 3, 4) for sign in (1, -1)], device="cpu"
    )
    return marks[torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu") % len(marks)]


def find_layout(gradient: Tensor, marked: Tensor, marks: Tensor) -> Layout | None:
    """Return the layout in which `marked` is `gradient` times `marks`. A tensor that examples share has none."""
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
