"""Batched matrix products, by the faster of the two engines that torch ships for CPUs.

torch's own products use MKL, which runs at half of oneDNN's rate on processors that aren't Intel's.
"""

from functools import cache, partial

import torch
from torch import Tensor

from parity.compute import measure

# Below this many multiply-adds, oneDNN's cost per call outweighs its rate.
_LEAST_FOR_ONEDNN = 1_500_000
# oneDNN can't write in place, so wide results are made in pieces that stay in the cache.
_PIECE = 2**19


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """left @ right + bias, for [count, m, k], [count, k, n] and [count, n]. A count of 1 broadcasts.

    The engine depends on the matrices' shape and never on the count, so a member of a pack gets the
    same digits as it would alone.
    """
    count, (rows, inner), columns = max(left.shape[0], right.shape[0]), left.shape[1:], right.shape[2]
    left, right = left.expand(count, -1, -1), right.expand(count, -1, -1)
    large = rows * inner * columns >= _LEAST_FOR_ONEDNN
    if large and left.is_cpu and left.dtype == torch.float32 and onednn_is_faster():
        if out is None and count == 1:
            return _onednn(left[0], right[0], None if bias is None else bias[0])[None]
        out = left.new_empty(count, rows, columns) if out is None else out
        piece = max(_PIECE // rows // 64 * 64, 1024) if rows >= inner and columns >= 8 * inner else columns
        for number in range(count):
            matrix = left[number].contiguous() if piece < columns else left[number]
            for start in range(0, columns, piece):
                part = slice(start, start + piece)
                shift = None if bias is None else bias[number, part]
                out[number, :, part] = _onednn(matrix, right[number, :, part], shift)
        return out
    if bias is None and out is not None and out.dtype == left.dtype and out.is_contiguous():
        return torch.bmm(left, right, out=out)
    result = torch.bmm(left, right) if bias is None else torch.baddbmm(bias[:, None], left, right)
    return result if out is None else out.copy_(result)


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is None and not left.is_contiguous() and left.numel() > right.numel():
        # oneDNN copies a transposed left factor, so it gets the smaller of the two.
        left, right = right.T.contiguous(), left.T
        return _onednn(left, right).T
    if not (right.is_contiguous() or right.T.is_contiguous()):
        right = right.T.contiguous().T if right.stride(0) == 1 else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")


@cache
def onednn_is_faster() -> bool:
    cpu, square = torch.device("cpu"), torch.ones(384, 384)
    engines = {"torch": torch.mm} | ({"onednn": _onednn} if torch.backends.mkldnn.is_available() else {})

    def cost(engine: str) -> float:
        return measure.seconds(partial(engines[engine], square, square), cpu)

    return measure.fastest("products", cpu, list(engines), cost) == "onednn"
