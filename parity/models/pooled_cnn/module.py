"""Convolutions with a pool after each."""

import math

import torch
from torch import nn

from parity.core.run import Run
from parity.models.cnn.module import classifier, he_initialised


def pooled_cnn(run: Run) -> nn.Sequential:
    """Builds the network. The paper gives no stride for the pools, and ours halve the map."""
    layers: list[nn.Module] = []
    channels, *sides = run.data_shape.inputs or (1,)
    for number in range(run.conv_layers):
        kernels = run.first_kernels if number == 0 and run.first_kernels else run.kernels
        layers += [nn.Conv2d(channels, kernels, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
        channels, sides = kernels, [(side + 1) // 2 for side in sides]
    network = he_initialised(nn.Sequential(*layers, nn.Flatten(), *classifier(channels * math.prod(sides), run)))
    return network.to(memory_format=torch.channels_last)
