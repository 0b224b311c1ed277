"""The built-in models, one folder each. Its `__init__.py` holds the settings, and imports no torch."""

from typing import TYPE_CHECKING, NamedTuple

from parity.core.run import Run

if TYPE_CHECKING:
    from torch import Tensor


class Fitted(NamedTuple):
    """A model's `fit` yields one of these for each run."""

    run: Run
    weights: dict[str, "Tensor"]
    method: str
    summary: dict[str, float]
