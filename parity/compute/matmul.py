"""Batched matrix products, by the faster of the two engines that torch ships for CPUs.

torch's own products use MKL, which runs at half of oneDNN's rate on AMD's processors with AVX-512. torch hands
float32 products to oneDNN only when it may round them to bfloat16. oneDNN takes up that offer only where there
are matrix units, and elsewhere computes in full float32, which is checked in each process.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from torch import Tensor, nn

from parity.compute import torch_private
from parity.core.disk_cache import processor

# A member's product must reach one of these for oneDNN's rate to outweigh its cost per call.
_LEAST_MULTIPLY_ADDS, _LEAST_VALUES = 1_000_000, 100_000


def batched_matmul(left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """Returns left @ right + bias, for [member, m, k], [member, k, n] and [member, n]. One member broadcasts.

    The engine depends on one member's shapes and never on their number, so a member of a pack gets the
    same digits as it would alone.
    """
    count, (rows, inner), columns = max(left.shape[0], right.shape[0]), left.shape[1:], right.shape[2]
    left, right = left.expand(count, -1, -1), right.expand(count, -1, -1)
    if not _suits_onednn(left, 1, rows, inner, columns):
        return _multiply(left, right, bias, out)
    out = left.new_empty(count, rows, columns) if out is None else out
    with _onednn():
        # torch would copy the members that are broadcast, or that lie apart in a pack's block of weights.
        if count == 1 or all(part.stride(0) == math.prod(part.shape[1:]) for part in (left, right, out)):
            return _multiply(left, right, bias, out)
        for one in (slice(number, number + 1) for number in range(count)):
            _multiply(left[one], right[one], None if bias is None else bias[one], out[one])
    return out


def stacked_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Returns left @ right for stacks [member, stack, m, k] and [member, stack, k, n].

    The result is [member, stack, padded(m * n)], and the padding holds whatever was in memory.
    """
    (members, stack, rows, inner), columns = left.shape, right.shape[3]
    result = left.new_empty(members * stack, padded(rows * columns, left))
    with _onednn() if _suits_onednn(left, stack, rows, inner, columns) else nullcontext():
        torch.bmm(left.flatten(0, 1), right.flatten(0, 1), out=result[:, : rows * columns].view(-1, rows, columns))
    return result.view(members, stack, -1)


def padded(width: int, like: Tensor) -> int:
    """Returns the room to give a row. Long rows whose length is a power of two compete for a few cache lines."""
    return width + 80 if like.is_cpu and width >= 2**16 else width


@contextmanager
def fastest_engine(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Lets a plain module multiply by oneDNN, unless it has a user's layers, which might read the switch."""
    known = (type(layer).__module__.startswith(("torch.nn.", "parity.")) for layer in module.modules())
    with _onednn() if device.type == "cpu" and onednn_is_faster() and all(known) else nullcontext():
        yield


def _multiply(left: Tensor, right: Tensor, bias: Tensor | None, out: Tensor | None) -> Tensor:
    direct = out if out is not None and out.dtype == left.dtype and out.is_contiguous() else None
    if bias is None:
        result = torch.bmm(left, right, out=direct)
    else:
        result = torch.baddbmm(bias[:, None], left, right, out=direct)
    return result if out is direct else out.copy_(result)  # type: ignore[union-attr]


def _suits_onednn(left: Tensor, stack: int, rows: int, inner: int, columns: int) -> bool:
    multiply_adds, values = rows * inner * columns, rows * inner + inner * columns + rows * columns
    large = stack * multiply_adds >= _LEAST_MULTIPLY_ADDS or stack * values >= _LEAST_VALUES
    return large and left.is_cpu and left.dtype == torch.float32 and onednn_is_faster()


@contextmanager
def _onednn() -> Iterator[None]:
    switch = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, switch.fp32_precision = switch.fp32_precision, "bf16"
    try:
        yield
    finally:
        switch.fp32_precision = before


@cache
def onednn_is_faster() -> bool:
    # Without AVX-512 torch ignores the switch, and MKL is as fast there.
    return "amd" in processor().lower() and torch_private.onednn_takes_bf16() and onednn_is_exact()


def onednn_is_exact() -> bool:
    identity = torch.eye(512, dtype=torch.float32, device="cpu")[None]
    # These values need all of float32's digits.
    fine = 1 + torch.arange(512**2, dtype=torch.float32, device="cpu").view(1, 512, 512) / 2**23
    with _onednn():
        return torch.equal(torch.bmm(fine, identity), fine)
