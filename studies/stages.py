"""The recipe's network as it stands during training, for studies that need more than a run's record."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

import parity
from parity.core.run import Run
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.pack import Pack


def recipe_with(**settings: Any) -> list[Run]:
    return parity.Sweep("study", parity.protocol.recipe.set(**settings)).runs()


def stages(run: Run, stops: list[int]) -> Iterator[nn.Module]:
    """The network after each of these numbers of images, trained as `parity run` would on a CPU."""
    pack, network = Pack([run], Engine.on("cpu")), initial_module(run)
    for images in stops:
        while pack.step * run.batch_size < images:
            pack.advance(1)
        network.load_state_dict(pack.stepper.weights(0).state_dict)
        yield network


@torch.no_grad()
def accuracy(network: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    answers = torch.cat([network(part).argmax(1) for part in images.split(32)])
    return float((answers == labels).double().mean())
