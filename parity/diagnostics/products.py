"""The dense arithmetic that the other modules share."""

import torch
from torch import Tensor

Moments = tuple[Tensor, Tensor]
"""For each pattern, the norm of its gradient and the gradient's product with a reference."""


def widened(tensor: Tensor) -> Tensor:
    """At least float32: sums of squares overflow or lose their digits in half precision."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(widened(rows), dim=-1)


def moments(gradients: Tensor, reference: Tensor) -> Moments:
    """From gradients that are written out in full, one for each pattern."""
    rows = widened(gradients.reshape(len(gradients), -1))
    return row_norms(rows), rows @ reference.reshape(-1)


def joined(parts: list[Moments]) -> Moments:
    if len(parts) == 1:
        return parts[0]
    return torch.cat([norm for norm, _ in parts]), torch.cat([dot for _, dot in parts])
