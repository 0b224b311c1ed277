"""Immutable values, written as the few types that `torch.load(weights_only=True)` reads."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy
import torch

ATOMS = (type(None), bool, int, float, str)
# For each tag: the type, how a value becomes a tuple of atoms, and how it comes back from them.
_CODECS: dict[str, tuple[Any, Callable[[Any], tuple[Any, ...]], Callable[..., Any]]] = {
    "numpy": (
        numpy.generic,
        lambda value: (value.dtype.str, value.tobytes().hex()),
        lambda dtype, content: numpy.frombuffer(bytes.fromhex(content), dtype)[0],
    ),
    "numpy type": (numpy.dtype, lambda value: (value.str,), numpy.dtype),
    "bytes": (bytes, lambda value: (value.hex(),), bytes.fromhex),
    "complex": (complex, lambda value: (value.real, value.imag), complex),
    "fraction": (Fraction, Fraction.as_integer_ratio, Fraction),
    "decimal": (Decimal, lambda value: (str(value),), Decimal),
    "range": (range, lambda value: (value.start, value.stop, value.step), range),
    "slice": (slice, lambda value: (value.start, value.stop, value.step), slice),
    "ellipsis": (type(...), lambda _: (), lambda: ...),
    "size": (torch.Size, tuple, lambda *sizes: torch.Size(sizes)),
    "device": (torch.device, lambda value: (str(value),), torch.device),
    "torch": (
        (torch.dtype, torch.layout, torch.memory_format),
        lambda value: (str(value).removeprefix("torch."),),
        lambda name: {
            key: value
            for key, value in vars(torch).items()
            if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
        }[name],
    ),
}
VALUE_TYPES = tuple(types for types, _, _ in _CODECS.values())


def encode(value: Any) -> tuple[Any, ...]:
    """Returns a tagged tuple for an instance of one of `VALUE_TYPES`."""
    return next((tag, *parts(value)) for tag, (types, parts, _) in _CODECS.items() if isinstance(value, types))


def decode(tag: str, *parts: Any) -> Any:
    return _CODECS[tag][2](*parts)
