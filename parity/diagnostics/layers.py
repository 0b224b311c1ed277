"""The stock layers whose arithmetic is known."""

from torch import nn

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


def is_stock(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    """Whether the module computes just what one of these kinds does. A subclass may compute anything."""
    return type(module) in kinds and "forward" not in vars(module)


def is_stack(module: nn.Module) -> bool:
    """Whether the module just calls its children in turn."""
    kind = type(module)
    return issubclass(kind, nn.Sequential) and kind.forward is nn.Sequential.forward and is_stock(module, kind)


def keeps_batch_first(module: nn.Module) -> bool:
    if is_stack(module):
        return True
    if isinstance(module, nn.Flatten) and module.start_dim < 1:
        return False
    if isinstance(module, nn.Unflatten) and module.dim != 1:
        return False
    return is_stock(module, nn.Linear, *CONVOLUTIONS, *MAX_POOLS, *AVERAGE_POOLS, *COPIES, *ELEMENTWISE)
