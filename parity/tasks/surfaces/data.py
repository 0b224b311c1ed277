"""Five functions of two variables to fit, after Teso-Fz-Betoño et al. (2022), equations 11 to 15."""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from parity.core.result import LOSS
from parity.core.run import Run
from parity.tasks.batches import Batch
from parity.tasks.counters import Epochs, key, random_words
from parity.tasks.data import Data, Indexed
from parity.tasks.losses import SquaredError
from parity.tasks.surfaces import TRAIN_SIDE, VALIDATION_SIDE

_LOW, _SPAN = -0.95, 1.95


def mexican_hat(x: Tensor, y: Tensor) -> Tensor:
    return torch.sinc(torch.hypot(x, y))


def ackley(x: Tensor, y: Tensor) -> Tensor:
    ripples = (torch.cos(2 * math.pi * x) + torch.cos(2 * math.pi * y)) / 2
    return -20 * torch.exp(-0.2 * torch.hypot(x, y) / math.sqrt(2)) - torch.exp(ripples) + 20 + math.e


def cross_in_tray(x: Tensor, y: Tensor) -> Tensor:
    """Returns the heights. It needs float64, since the exponential overflows float32."""
    return -0.0001 * ((x.sin() * y.sin() * torch.exp((100 - torch.hypot(x, y) / math.pi).abs())).abs() + 1) ** 0.1


def de_jong_5(x: Tensor, y: Tensor) -> Tensor:
    """Returns the standard form. Equation 14 lacks the outer reciprocal and one of the powers."""
    holes = [(across, down) for down in range(-32, 33, 16) for across in range(-32, 33, 16)]
    depths = [1 / (number + (x - a) ** 6 + (y - b) ** 6) for number, (a, b) in enumerate(holes, 1)]
    return 1 / (0.002 + torch.stack(depths).sum(0))


def drop_wave(x: Tensor, y: Tensor) -> Tensor:
    radius = torch.hypot(x, y)
    return -(1 + torch.cos(12 * radius)) / (0.5 * radius**2 + 2)


HEIGHTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    function.__name__: function for function in (mexican_hat, ackley, cross_in_tray, de_jong_5, drop_wave)
}


def _on(surface: str, points: Tensor) -> Batch:
    return points, HEIGHTS[surface](*points.unbind(1))


@cache
def training_grid(surface: str) -> Batch:
    """Returns the 79 × 79 points on [−0.95, 1], x changing slowest, and their heights, in float64."""
    # From integers, so that the middle is exactly zero: Cross-in-Tray falls by 0.05 between 0 and 1e-16.
    axis = (torch.arange(TRAIN_SIDE, dtype=torch.float64) - 38) / 40
    return _on(surface, torch.cartesian_prod(axis, axis))


@cache
def _validation_grid(surface: str) -> Batch:
    """Returns the centres of 56 × 56 cells, none a training point, shuffled so that the first few are spread out."""
    axis = _LOW + _SPAN * (torch.arange(VALIDATION_SIDE, dtype=torch.float64) + 0.5) / VALIDATION_SIDE
    order = Epochs(key("validation order"), VALIDATION_SIDE**2, torch.device("cpu")).indices(0, VALIDATION_SIDE**2)
    return _on(surface, torch.cartesian_prod(axis, axis)[order])


def surface(run: Run) -> Data:
    on = cache(partial(Surface, run))
    return Data(
        train=Indexed(lambda start, count, device: on(device).train(start, count)),
        validation=Indexed(lambda start, count, device: on(device).validation(start, count), run.eval_images),
        loss=SquaredError(),
        objective=LOSS,
    )


class Surface:
    """Every surface is walked in the same order for a seed, so that comparisons are paired."""

    def __init__(self, run: Run, device: torch.device) -> None:
        self.device = device
        self._surface, self._test = run.surface, key("test", run.id)
        self._train, self._validation = (self._here(grid(run.surface)) for grid in (training_grid, _validation_grid))
        self._epochs = Epochs(key("order", run.seed), TRAIN_SIDE**2, device)

    def train(self, start: int, count: int) -> Batch:
        (points, heights), indices = self._train, self._epochs.indices(start, count)
        return points[indices], heights[indices]

    def validation(self, start: int, count: int) -> Batch:
        points, heights = self._validation
        return points[start : start + count], heights[start : start + count]

    def test(self, start: int, count: int) -> Batch:
        words = random_words(self._test, torch.arange(2 * start, 2 * (start + count)))
        return self._here(_on(self._surface, _LOW + _SPAN * words.view(-1, 2).double() / 2**63))

    def _here(self, batch: Batch) -> Batch:
        points, heights = batch
        return points.to(self.device, torch.float32), heights.to(self.device, torch.float32)
