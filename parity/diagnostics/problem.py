"""A model, its patterns and a loss, checked once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from .layers import BATCH_NORMS

Loss = Callable[[Any, Tensor], Tensor]


@dataclass(frozen=True)
class Problem:
    model: nn.Module
    inputs: Tensor
    targets: Tensor
    loss: Loss
    parameters: dict[str, nn.Parameter]
    """The trainable ones."""

    @classmethod
    def checked(cls, model: nn.Module, inputs: Tensor, targets: Tensor, loss: Loss) -> Self:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
        for name, tensor in ("inputs", inputs), ("targets", targets):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
            if tensor.ndim == 0 or len(tensor) == 0:
                raise ValueError(f"{name} must hold at least one pattern along its first axis")
        if len(inputs) != len(targets):
            raise ValueError(f"there are {len(inputs)} inputs but {len(targets)} targets")
        parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        if not parameters:
            raise ValueError("the model has no parameter that requires a gradient")
        for name, value in parameters.items():
            if nn.parameter.is_lazy(value):
                raise ValueError(f"parameter {name!r} is not initialised: call the model once first")
            if value.is_complex():
                raise ValueError(f"parameter {name!r} is complex; only real parameters are supported")
        for name, module in model.named_modules():
            if isinstance(module, BATCH_NORMS) and module.running_mean is None:
                raise ValueError(
                    f"batch norm {name!r} keeps no running statistics, so a pattern has no gradient of its own"
                )
        return cls(model, inputs.detach(), targets.detach(), loss, parameters)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def device(self) -> torch.device:
        return next(iter(self.parameters.values())).device

    def chunks(self, size: int) -> Iterator[Self]:
        """Copies of up to `size` patterns on the model's device, which the model may overwrite."""
        for start in range(0, len(self), size):
            inputs, targets = (t[start : start + size].to(self.device, copy=True) for t in (self.inputs, self.targets))
            yield replace(self, inputs=inputs, targets=targets)

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        values = self.loss(outputs, targets.clone())
        if not isinstance(values, Tensor) or values.numel() != len(targets):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(
                f"loss must return one value per pattern, but gave {found} for {len(targets)} patterns; "
                "use reduction='none', and sum over any other axes"
            )
        return values.reshape(-1)
