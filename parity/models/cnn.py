"""The convolutional networks of Experiment 2."""

import torch
from torch import Tensor, nn

from parity.runs.catalog import SIDE
from parity.runs.run import Run


class GlobalMax(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.amax((2, 3))


class GlobalSum(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.sum((2, 3))


def grid_cnn(run: Run) -> nn.Sequential:
    layers: list[nn.Module] = []
    channels = run.channels
    for _ in range(run.conv_layers):
        layers += [nn.Conv2d(channels, run.kernels, run.kernel_size, padding=run.kernel_size // 2), nn.ReLU()]
        channels = run.kernels
    if run.head in ("max", "sum"):
        layers += [GlobalMax() if run.head == "max" else GlobalSum(), *classifier(channels, run)]
    else:
        layers += [nn.Flatten(), *classifier(channels * SIDE**2, run)]
    return he_initialised(nn.Sequential(*layers))


def classifier(width: int, run: Run) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for _ in range(run.fc_layers):
        layers += [nn.Linear(width, run.fc_units), nn.ReLU()]
        width = run.fc_units
    return [*layers, nn.Linear(width, 2)]


def he_initialised(network: nn.Sequential) -> nn.Sequential:
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
    return network


def pooled_cnn(run: Run) -> nn.Sequential:
    """The preliminary experiments' small networks. The paper gives no stride for the pools; ours halve the map."""
    layers: list[nn.Module] = []
    channels, side = run.channels, SIDE
    for number in range(run.conv_layers):
        kernels = run.first_kernels if number == 0 and run.first_kernels else run.kernels
        layers += [nn.Conv2d(channels, kernels, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
        channels, side = kernels, (side + 1) // 2
    network = he_initialised(nn.Sequential(*layers, nn.Flatten(), *classifier(channels * side**2, run)))
    return network.to(memory_format=torch.channels_last)
