"""Each model as a plain `nn.Module`, built from a run's settings."""

from typing import NamedTuple

from torch import Tensor

from parity.core.run import Run


class Fitted(NamedTuple):
    """What a model's `fit` yields for each run."""

    run: Run
    weights: dict[str, Tensor]
    method: str
    summary: dict[str, float]
