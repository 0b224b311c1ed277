"""The arguments of a diagnosis: a model, its examples and a loss."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from .layers import BATCH_NORMS

Loss = Callable[[Any, Tensor], Tensor]
Inputs = Tensor | tuple[Tensor, ...] | Mapping[str, Tensor]


class Unsuitable(ValueError):
    """The model or the loss gives an example no gradient of its own, so that no slower way would help."""


def named_inputs(inputs: Inputs) -> dict[str, Tensor]:
    """Return each tensor of `inputs` under the name that it has as an activation."""
    if isinstance(inputs, Tensor):
        return {"input": inputs}
    items = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs)
    return {f"input[{key}]": tensor for key, tensor in items}


def map_inputs(function: Callable[[Tensor], Tensor], inputs: Inputs) -> Inputs:
    """Apply `function` to each tensor of `inputs`."""
    if isinstance(inputs, Tensor):
        return function(inputs)
    if isinstance(inputs, Mapping):
        return {key: function(tensor) for key, tensor in inputs.items()}
    return tuple(map(function, inputs))


def call(model: Callable[..., Any], inputs: Inputs) -> Any:
    """Call the model with a tensor, with a tuple as positional arguments, or with a dict as keyword arguments."""
    if isinstance(inputs, Tensor):
        return model(inputs)
    return model(**inputs) if isinstance(inputs, Mapping) else model(*inputs)


@dataclass(frozen=True)
class Problem:
    """A model, some examples and a loss. Build one with `checked`."""

    model: nn.Module
    inputs: Inputs
    targets: Tensor
    loss: Loss
    parameters: dict[str, nn.Parameter]
    """The model's trainable parameters."""

    @classmethod
    def checked(cls, model: nn.Module, inputs: Inputs, targets: Tensor, loss: Loss) -> Self:
        """Return the problem, or raise a TypeError or ValueError that says what is wrong with the arguments."""
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
        _check_examples(inputs, targets)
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
                raise Unsuitable(
                    f"batch norm {name!r} keeps no running statistics, so an example has no gradient of its own"
                )
        return cls(model, map_inputs(Tensor.detach, inputs), targets.detach(), loss, parameters)

    def __len__(self) -> int:
        return self.targets.shape[0]

    @property
    def device(self) -> torch.device:
        """The device of the model, on which the work is done."""
        return next(iter(self.parameters.values())).device

    @property
    def input_device(self) -> torch.device:
        """The device of the inputs, to which the results go."""
        return next(iter(named_inputs(self.inputs).values())).device

    def select(self, examples: slice | list[int]) -> Self:
        """Return the problem with copies of these examples, on the model's device."""

        def copied(tensor: Tensor) -> Tensor:
            return tensor[examples].to(self.device, copy=True)

        return replace(self, inputs=map_inputs(copied, self.inputs), targets=copied(self.targets))

    def chunks(self, size: int) -> Iterator[Self]:
        """Split the examples into chunks of `size`, which is at least 2, and leave none in a chunk by itself.

        In a batch of one, models lose axes to `squeeze`, and a shared tensor looks like the example's own.
        """
        starts = list(range(0, len(self), size))
        if len(starts) > 1 and starts[-1] == len(self) - 1:
            starts[-1:] = [starts[-1] - 1] if size > 2 else []
        return (self.select(slice(*bounds)) for bounds in pairwise([*starts, len(self)]))

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        """Return the loss of each example, as a vector."""
        values = self.loss(outputs, targets.clone())
        if not isinstance(values, Tensor) or values.numel() != len(targets):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise Unsuitable(
                f"loss must return one value per example, but gave {found} for {len(targets)} examples; "
                "use reduction='none', and sum over any other axes"
            )
        # This adds a node to the graph, so that the loss has a part of its own even if the model computed it.
        return values.reshape(-1)


def _check_examples(inputs: Inputs, targets: Tensor) -> None:
    if not isinstance(inputs, Tensor | tuple | Mapping):
        raise TypeError(f"inputs must be a tensor, or a tuple or dict of tensors, not {type(inputs).__name__}")
    tensors = named_inputs(inputs)
    if not tensors:
        raise ValueError("inputs must hold at least one tensor")
    for name, tensor in (tensors | {"targets": targets}).items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.ndim == 0 or len(tensor) == 0:
            raise ValueError(f"{name} must hold at least one example along its first axis")
    for name, tensor in tensors.items():
        if len(tensor) != len(targets):
            where = "" if name == "input" else f" in {name}"
            raise ValueError(f"there are {len(tensor)} inputs{where} but {len(targets)} targets")
