"""Inputs that may be one tensor, or a tuple or a dict of them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from parity.compute.torch_private import uncompiled_module
from parity.errors import UserError

Batch = tuple[Any, Tensor]


def each(function: Callable[..., Any], inputs: Any, *others: Any) -> Any:
    """Applies `function` to each tensor of `inputs`, and to its counterparts in `others`, and keeps the structure."""
    if isinstance(inputs, Mapping):
        return {name: each(function, part, *(other[name] for other in others)) for name, part in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(each(function, *parts) for parts in zip(inputs, *others, strict=True))
    return function(inputs, *others)


def tensors(inputs: Any) -> list[Tensor]:
    found: list[Tensor] = []
    each(found.append, inputs)
    return found


def joined(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else each(lambda *parts: torch.cat(parts), *batches)


def sliced(batch: Any, rows: slice | Tensor) -> Any:
    return each(lambda part: part[rows], batch)


def pieces(batch: Batch, size: int) -> Iterator[Batch]:
    if isinstance(batch[0], Tensor):
        return zip(batch[0].split(size), batch[1].split(size), strict=True)
    return (sliced(batch, slice(start, start + size)) for start in range(0, len(batch[1]), size))


def as_batch(pair: Any, origin: str) -> Batch:
    """Returns a user's `(inputs, targets)` as tensors with one example in each row. `origin` names them in errors."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        found = f"{len(pair)} things" if isinstance(pair, tuple | list) else f"a {type(pair).__name__}"
        raise UserError(
            f"{origin} must give a pair (inputs, targets), and gives {found}: put several inputs in a tuple"
        )
    inputs, targets = (
        as_inputs(pair[0], f"the inputs of {origin}"),
        _as_tensor(pair[1], f"the targets of {origin}"),
    )
    sizes = [len(part) if part.ndim else 0 for part in tensors(inputs)]
    if targets.ndim == 0 or set(sizes) != {len(targets)}:
        counts = " and ".join(f"{size:,}" for size in dict.fromkeys(sizes))
        raise UserError(f"{origin} has {counts} inputs but {len(targets) if targets.ndim else 1:,} targets")
    return inputs, targets if targets.is_floating_point() or targets.is_complex() else targets.long()


def as_inputs(inputs: Any, what: str) -> Any:
    return each(lambda part: _as_tensor(part, what), inputs)


def _as_tensor(values: Any, what: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        array = numpy.asarray(values)
        # A DataFrame gives objects if it mixes numbers with the flags that `get_dummies` makes.
        if array.dtype == object and hasattr(values, "columns"):
            if words := [str(name) for name, kind in values.dtypes.items() if kind.kind not in "biuf"]:
                raise UserError(
                    f"{what} have columns that aren't numbers ({', '.join(words[:5])}): encode or drop them"
                )
            array = values.to_numpy(float, na_value=numpy.nan)
        # Torch takes no array that is read-only or runs backwards.
        return torch.from_numpy(array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy())
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{what} aren't an array of numbers ({type(values).__name__}: {str(error).split('.')[0][:80]}): "
            "give numbers for classes, and give every example the same shape"
        ) from None


def caller(module: nn.Module, inputs: Any) -> Callable[[Any], Any]:
    """Returns a function that passes such inputs to the module: as separate arguments if `forward` takes them so."""
    if isinstance(inputs, Tensor):
        return module
    arguments, keywords = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
    try:
        inspect.signature(uncompiled_module(module).forward).bind(*arguments, **keywords)
    except TypeError:
        return module
    # A scripted module has no signature, and takes tensors.
    except ValueError:
        pass
    return (lambda given: module(**given)) if keywords else (lambda given: module(*given))


def unpacking(module: nn.Module, inputs: Any, targets: Tensor) -> tuple[nn.Module, Any, Tensor]:
    """Returns the arguments for `parity.diagnose`, which always passes several inputs as separate arguments."""
    return (
        module if isinstance(inputs, Tensor) or caller(module, inputs) is not module else _Packing(module),
        inputs,
        targets,
    )


class _Packing(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.model(inputs or named)
