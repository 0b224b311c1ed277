"""The convolutional networks of Experiment 2."""

import math

import torch
from torch import nn

from parity.core.run import Run
from parity.models.cnn import SHIFTED_INITS, SIGNED_INITS, convolutions
from parity.models.layers import GlobalMax, GlobalSum


def grid_cnn(run: Run) -> nn.Sequential:
    layers: list[nn.Module] = []
    channels, *sides = run.data_shape.inputs or (1,)
    for kernels, size in convolutions(run):
        layers += [nn.Conv2d(channels, kernels, size, padding=size // 2), nn.ReLU()]
        channels = kernels
    if run.head in ("max", "sum"):
        layers += [GlobalMax() if run.head == "max" else GlobalSum(), *classifier(channels, run)]
    else:
        layers += [nn.Flatten(), *classifier(channels * math.prod(sides), run)]
    if run.init in (None, "he"):
        return he_initialised(nn.Sequential(*layers))
    return _with_sparse_start(he_initialised(nn.Sequential(*layers)), run)


@torch.no_grad()
def _with_sparse_start(network: nn.Sequential, run: Run) -> nn.Sequential:
    """Gives the first convolution random signs, a shifted bias, or both.

    The signs make each kernel a template, and the bias silences it on all but close matches.
    Both take the size of a patch and the centered encoding for granted. Neither knows a patch's parity.
    """
    first = network[0]
    assert isinstance(first, nn.Conv2d) and first.bias is not None
    # The side of the most that a kernel can see of one patch, which is also its response to a perfect match.
    side = min(run.kernel_size, run.built_in("patch_size"))
    if run.init in SIGNED_INITS:
        # One template for all channels: with its own in each, a network would have every patch to learn three times.
        first.weight[:] = (2 * torch.randint_like(first.weight[:, :1], 2) - 1) / side
    if run.init in SHIFTED_INITS:
        first.bias[:] = -run.init_shift * side
    return network


def classifier(width: int, run: Run) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for _ in range(run.fc_layers):
        layers += [nn.Linear(width, run.fc_units), nn.ReLU()]
        width = run.fc_units
    return [*layers, nn.Linear(width, run.data_shape.outputs)]


def he_initialised(network: nn.Sequential) -> nn.Sequential:
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
    return network
