"""The network of the paper's section 3.2, whose set weights solve the task."""

import torch
from torch import nn

from parity.core.run import Run
from parity.models.cnn.module import he_initialised
from parity.tasks.parity_images.data import ENCODINGS


def handcrafted(run: Run) -> nn.Sequential:
    area, patches = run.built_in("patch_size") ** 2, run.built_in("patches")
    depth = area + 3
    count, saturate = nn.Conv2d(run.channels, depth, run.built_in("patch_size")), nn.Conv2d(depth, depth, 1)
    edge, total = (
        nn.Conv2d(depth, depth, 1),
        nn.Linear(depth * (run.built_in("image_size") - run.built_in("patch_size") + 1) ** 2, 1),
    )
    extremes, output = nn.Linear(1, 2), nn.Linear(2, 2)
    network = nn.Sequential(
        count, nn.ReLU(), saturate, nn.ReLU(), edge, nn.ReLU(),
        nn.Flatten(), total, nn.ReLU(), extremes, nn.ReLU(), output,
    )  # fmt: skip
    if run.init == "he":
        return he_initialised(network)

    level = torch.arange(depth)
    # With pre-attention, the other channels are all background wherever one holds a patch.
    other_channels = (run.channels - 1) * area * ENCODINGS["handcrafted"][1]
    # Channel d holds (white pixels + 1 - d) on a patch. Anywhere else the background makes it negative.
    _set(count, 1.0, 1 - area - level - other_channels)
    # 1 in the channels above the number of white pixels, else 0.
    _set(saturate, -torch.eye(depth), 1.0)
    # Only the first such channel stays: 1 for an even number of white pixels, and 2 for an odd one.
    rise = torch.eye(depth) - torch.eye(depth).roll(-1, dims=1)
    _set(edge, rise * ((2 - level % 2) * (level > 0))[:, None], 0.0)
    # With three patches the total is 3 or 6 if the parities agree, and 4 or 5 if they don't.
    _set(total, 1.0, 0.0)
    _set(extremes, torch.tensor([1.0, -1.0]), torch.tensor([1.0 - 2 * patches, 1.0 + patches]))
    _set(output, torch.tensor([[2.0, 2.0], [0.0, 0.0]]), torch.tensor([0.0, 1.0]))
    return network


@torch.no_grad()
def _set(layer: nn.Conv2d | nn.Linear, weight: torch.Tensor | float, bias: torch.Tensor | float) -> None:
    assert layer.bias is not None
    layer.weight[:] = weight.view_as(layer.weight) if isinstance(weight, torch.Tensor) else weight
    layer.bias[:] = bias
