"""ImageNet architectures, on the image enlarged to 224×224."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parity.core.run import Run
from parity.errors import UserError, describe
from parity.models.standard import NETS, SIDE, pretrained, published_weights


class Enlarged(nn.Module):
    """This wraps an ImageNet network, for which it normalises and enlarges each image."""

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.net = net.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        # Recorded with each result.
        self.provenance: dict[str, str] = {}

    def forward(self, images: Tensor) -> Tensor:
        # Normalised while it is small. Broadcasting repeats a grey image to three channels.
        small = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.net(F.interpolate(small, size=SIDE, mode="nearest"))


def standard_net(run: Run) -> Enlarged:
    """Builds the network with ImageNet's 1,000 classes, so that published weights must fit, and then gives it two."""
    published, is_googlenet = published_weights(run), run.model == "googlenet"
    # These take seconds to import, which only runs of these models should pay.
    import timm
    import torchvision

    path = pretrained.weights_file(published) if published else None

    net: Any
    if is_googlenet:
        # Its weights expect -1 to 1. The auxiliary heads are left out, as torchvision does for fine-tuning.
        net, mean, std = torchvision.models.GoogLeNet(aux_logits=False, init_weights=not path), [0.5] * 3, [0.5] * 3
    else:
        net = timm.create_model(published or f"{run.model}.{NETS[run.model][0]}")
        mean, std = net.pretrained_cfg["mean"], net.pretrained_cfg["std"]
    if path:
        try:
            # Strictly, unlike timm, which skips missing weights whenever the number of classes changes.
            net.load_state_dict({k: v for k, v in _read(path).items() if not k.startswith(("aux1.", "aux2."))})
        except Exception as error:
            raise UserError(f"{path} doesn't hold the weights of {published}: {describe(error)[:200]}") from error
    if is_googlenet:
        net.fc = nn.Linear(net.fc.in_features, 2)
    else:
        net.reset_classifier(2)

    module = Enlarged(net, mean, std)
    module.provenance = {"weights_sha256": pretrained.checksum(path)} if path else {}
    return module


def _read(path: Any) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    return load_file(path) if path.suffix == ".safetensors" else torch.load(path, map_location="cpu", weights_only=True)
