"""The stock layers whose arithmetic is known."""

from torch import nn

from parity.compute.stock import has_hooks, is_stock

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d)
AVERAGE_POOLS = (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d)
# Dropout and batch norm are listed by what they do in evaluation mode.
COPIES = (nn.Identity, nn.Flatten, nn.Unflatten, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
ELEMENTWISE = (
    *BATCH_NORMS,
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Tanh, nn.Sigmoid, nn.Hardtanh, nn.Hardsigmoid, nn.Hardswish),
)


def has_closed_form(module: nn.Module) -> bool:
    """Return whether the per-example gradients of this layer's weight and bias have a closed form."""
    return is_stock(module, nn.Linear, nn.LayerNorm, *CONVOLUTIONS, *BATCH_NORMS)


def is_plain(model: nn.Module) -> bool:
    """Return whether the model is a stack of stock layers with no hooks, so that it runs no code of the user's."""
    return all(map(_keeps_batch_first, model.modules())) and not has_hooks(model)


def is_stack(module: nn.Module) -> bool:
    """Return whether the module just calls its children in turn."""
    kind = type(module)
    return issubclass(kind, nn.Sequential) and kind.forward is nn.Sequential.forward and is_stock(module, kind)


def _keeps_batch_first(module: nn.Module) -> bool:
    if isinstance(module, nn.Flatten) and module.start_dim < 1:
        return False
    if isinstance(module, nn.Unflatten) and module.dim != 1:
        return False
    return is_stock(module, nn.Sequential, nn.Linear, *CONVOLUTIONS, *MAX_POOLS, *AVERAGE_POOLS, *COPIES, *ELEMENTWISE)
