"""Norms and dot products of per-example gradients, which are all that is kept of them."""

import torch
from torch import Tensor

Moments = tuple[Tensor, Tensor]
"""For each example, the norm of its gradient and the gradient's product with a reference."""

MOST_NUMBERS = 2**25
"""How many numbers of gradients or Jacobians may be written out at a time."""

# On the CPU, a float32 norm or dot product of 100 million numbers is 1% off. Shorter sums keep their digits.
_LONGEST_SUM = 2**18


def widened(tensor: Tensor) -> Tensor:
    """Return the tensor in at least float32: sums of squares overflow or lose their digits in half precision."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def row_norms(rows: Tensor) -> Tensor:
    """Return the Euclidean norms along the last axis."""
    if rows.is_cpu and rows.shape[-1] > _LONGEST_SUM:
        return combined([row_norms(part) for part in rows.split(_LONGEST_SUM, -1)])
    return torch.linalg.vector_norm(widened(rows), dim=-1)


def combined(norms: list[Tensor]) -> Tensor:
    """Return the norm of several vectors laid end to end, given the norm of each."""
    return norms[0] if len(norms) == 1 else torch.stack(norms).square().sum(0).sqrt()


def moments(gradients: Tensor, reference: Tensor) -> Moments:
    """Return the moments of gradients that are written out in full, one for each example."""
    rows = widened(gradients.reshape(len(gradients), -1))
    reference = reference.reshape(-1)
    if rows.is_cpu and len(reference) > _LONGEST_SUM:
        parts = zip(rows.split(_LONGEST_SUM, 1), reference.split(_LONGEST_SUM), strict=True)
        return row_norms(rows), torch.stack([left @ right for left, right in parts]).sum(0)
    return row_norms(rows), rows @ reference


def joined(parts: list[Moments]) -> Moments:
    """Return the moments of several chunks as those of one."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat([norm for norm, _ in parts]), torch.cat([dot for _, dot in parts])
