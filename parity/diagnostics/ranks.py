"""The rank of each layer's Jacobian over its largest possible rank (section 3.1, figures 13 to 19)."""

from typing import Any

import torch
from torch import Tensor, nn

from parity.compute import torch_private
from parity.compute.stock import is_stock

from .layers import AVERAGE_POOLS, CONVOLUTIONS, COPIES, ELEMENTWISE, MAX_POOLS
from .moments import MOST_NUMBERS, widened
from .trace import Activation

# A bound on rows × columns × the lesser of the two, over all of a layer's Jacobians: a few seconds on one core.
_MOST_WORK = 2**33


def is_layer(module: nn.Module | None) -> bool:
    """Return whether the module does its own arithmetic, as opposed to holding layers that do."""
    if module is None:
        return False
    return next(module.children(), None) is None or next(module.parameters(recurse=False), None) is not None


class Ranks:
    """Ranks layers chunk by chunk, for `examples` examples in all. A linear layer is decomposed only once."""

    def __init__(self, examples: int) -> None:
        self._examples = examples
        self._constant: dict[tuple[nn.Module, torch.Size], Tensor | None] = {}

    def relative(self, activation: Activation) -> Tensor | None:
        """Return the relative rank for each example of the chunk, or None if the layer can't be ranked."""
        try:
            return self._relative(activation)
        # The layer may not run outside its model, or `torch.func` may be unable to transform it.
        except Exception:
            return None

    def _relative(self, activation: Activation) -> Tensor | None:
        module, layout, batch = activation.module, activation.layout, activation.input
        if module is None or layout is None or batch is None or not batch.is_floating_point():
            return None
        if batch.shape[layout.axis : layout.axis + 1] != activation.gradient.shape[layout.axis : layout.axis + 1]:
            return None
        inputs = layout.split(batch)
        rows, columns = activation.gradient.numel() // len(inputs), inputs[0].numel()

        rank: Tensor | None
        if is_stock(module, *COPIES):
            rank = torch.tensor(columns, device=batch.device)
        elif is_stock(module, *ELEMENTWISE):
            rank = _diagonal_rank(layout.rows(_input_gradient(module, batch)))
        elif is_stock(module, *MAX_POOLS) and layout.axis == 0:
            # Each row of the Jacobian picks one input, so the rank is the number of inputs picked.
            rank = layout.rows(_input_gradient(module, batch)).count_nonzero(1)
        elif is_stock(module, nn.Linear, *CONVOLUTIONS, *AVERAGE_POOLS):
            key = module, inputs.shape[1:]
            if key not in self._constant:
                self._constant[key] = _constant_rank(module, inputs, rows)
            rank = self._constant[key]
        else:
            rank = _decomposed_ranks(module, inputs, rows, self._examples)
        return None if rank is None else rank.to(widened(batch).dtype).expand(len(inputs)) / min(rows, columns)


def _input_gradient(module: nn.Module, batch: Tensor) -> Tensor:
    with torch.enable_grad():
        inputs = batch.detach().requires_grad_()
        outputs = module.forward(inputs.clone())
        return torch.autograd.grad(outputs, inputs, torch.ones_like(outputs))[0]


def _diagonal_rank(diagonals: Tensor) -> Tensor:
    """Return the ranks of diagonal matrices, at the threshold of `matrix_rank`. NaN if one isn't finite."""
    sizes = widened(diagonals).abs()
    # Capped, or a float32 layer of 8 million units would have rank 0 whatever it did.
    tolerance = min(0.5, torch.finfo(sizes.dtype).eps * sizes.shape[1])
    largest = sizes.amax(1)
    return torch.where(largest.isfinite(), (sizes > tolerance * largest[:, None]).sum(1).to(sizes.dtype), torch.nan)


def _matrix_ranks(matrices: Tensor) -> Tensor:
    """Return the ranks, with NaN for a matrix that isn't finite, on which the decomposition would raise."""
    matrices = widened(matrices.detach())
    finite = matrices.sum((-2, -1)).isfinite()
    if not finite.all():
        matrices = torch.where(finite[..., None, None], matrices, 0)
    # LAPACK is several times faster on a tall matrix than on its transpose.
    tall = matrices.mT if matrices.shape[-2] < matrices.shape[-1] else matrices
    return torch.where(finite, torch.linalg.matrix_rank(tall).to(tall.dtype), torch.nan)


def _constant_rank(module: Any, inputs: Tensor, rows: int) -> Tensor | None:
    pointwise = isinstance(module, CONVOLUTIONS) and module.groups == 1 and module.weight[0, 0].numel() == 1
    if isinstance(module, nn.Linear) or (pointwise and not any(torch_private.conv_padding(module))):
        # The Jacobian repeats the weight matrix once for each position.
        return _matrix_ranks(module.weight.flatten(1)) * (rows // len(module.weight))
    return _decomposed_ranks(module, inputs[:1], rows, examples=1)


def _decomposed_ranks(module: nn.Module, inputs: Tensor, rows: int, examples: int) -> Tensor | None:
    columns = inputs[0].numel()
    if rows * columns > MOST_NUMBERS or examples * rows * columns * min(rows, columns) > _MOST_WORK:
        return None
    # Either mode builds a square basis, so it must be the smaller side's.
    differentiate = torch.func.jacfwd if columns < rows else torch.func.jacrev
    jacobians = torch.func.vmap(differentiate(lambda example: module.forward(example.clone())))
    blocks = inputs.split(MOST_NUMBERS // (rows * columns))
    with torch.no_grad():
        return torch.cat([_matrix_ranks(jacobians(block).reshape(len(block), rows, columns)) for block in blocks])
