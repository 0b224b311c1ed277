"""The regression network of Teso-Fz-Betoño et al. (2022): 2 → 100 → 20 → 1 with ReLU."""

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import Tensor, nn

from parity.core.run import Run
from parity.models.layers import ReLUWithShortcut
from parity.models.mlp import hidden_sizes


def mlp(run: Run) -> nn.Sequential:
    """Builds the network with Glorot weights and zero biases.

    Shortcuts start at zero, so a `residual` network starts as the same function as a plain one.
    """
    *hidden, last = (
        nn.init.xavier_uniform_(torch.empty(b, a))
        for a, b in pairwise((run.channels, *hidden_sizes(run), run.data_shape.outputs))
    )
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, weight in enumerate(hidden, 1):
        rows = torch.cat([weight, torch.zeros_like(weight)]) if run.residual else weight
        layers[f"fc{number}"] = _linear(rows)
        if run.batch_norm:
            layers[f"norm{number}"] = nn.BatchNorm1d(len(rows))
        if run.residual:
            layers[f"link{number}"] = ReLUWithShortcut()
        else:
            layers[f"relu{number}"] = nn.ReLU()
    layers["fc3"] = _linear(last)
    return nn.Sequential(layers)


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})
    return layer
