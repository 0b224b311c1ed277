"""The recipe's network at any stage of training, for studies that need more than a run's record."""

from typing import Any

import torch
from torch import nn

import parity

# With one evaluation, the weights that a run gives back are its last. Neither setting changes how it trains.
_recipe = parity.protocol.recipe.set(evals=1, always_test=False)


@parity.optimizer
def frozen(parameters: Any, lr: float) -> torch.optim.Optimizer:
    """Leaves a network as it started, since a run takes at least one step."""
    return torch.optim.SGD(parameters, lr=0.0)


def train_stages(name: str, store: str | None, stops: list[int], **settings: Any) -> parity.Results:
    """Trains the recipe with these settings on each number of images. A shorter run is the start of a longer one."""
    grid = _recipe.set(**settings)
    stages = [grid.set(train_images=stop) if stop else grid.set(train_images=1, optimizer=frozen) for stop in stops]
    return parity.Sweep(name, sum(stages[1:], stages[0]), follow_up_trials=0).run(store)


def stage(results: parity.Results, images: int, **settings: Any) -> str:
    """Returns the id of the run that has these settings and was trained on this many images."""
    [run_id] = results.runs(settings | {"train_images": images or 1}).run_id
    return run_id


@torch.no_grad()
def accuracy(network: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    answers = torch.cat([network(part).argmax(1) for part in images.split(32)])
    return float((answers == labels).double().mean())
