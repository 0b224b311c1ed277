"""Reads a plain `nn.Sequential`, and says how to lay it out and run it as a pack."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from parity.compute import LARGEST_SPECTRAL_SIDE, measure, torch_private
from parity.compute.stock import has_hooks, is_stock
from parity.core.work import CACHED_VALUES
from parity.models import layers as model_layers
from parity.models.layers import GlobalMax, GlobalSum
from parity.training.fused import layers
from parity.training.fused.lookup_table import LookupDense
from parity.training.fused.residual import ReLUWithShortcut
from parity.training.fused.single import SingleDense
from parity.training.fused.spectral import SeparableConv, SpectralConv

ALGORITHMS: dict[str, type[layers.Weighted]] = {
    "dense": layers.Dense,
    "single": SingleDense,
    # Results and cached timings hold these names.
    "palette": LookupDense,
    "direct": layers.DirectConv,
    "unfolded": layers.UnfoldedConv,
    "spectral": SpectralConv,
    "separable": SeparableConv,
}
# Unfolding copies an example once for each tap of the kernel, which may take up to this many values.
_MOST_UNFOLDED_VALUES = 2**18


@dataclass(frozen=True)
class WeightedPart:
    """A pack holds this layer's weights as [kernel, kernel, out, in] or [out, in], followed by its biases."""

    name: str
    shape: tuple[int, ...]
    # The shape of one example's input, with channels last. Maps that were flattened keep their shape here.
    source: tuple[int, ...]
    first: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape) + self.shape[-2]

    def split(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """Returns views of the weights and the biases, along the last dimension."""
        return flat[..., : -self.shape[-2]].unflatten(-1, self.shape), flat[..., -self.shape[-2] :]

    def as_in_module(self, weight: Tensor) -> Tensor:
        """Returns a view of one member's weights in the module's order, which puts channels first."""
        return weight.permute(2, 3, 0, 1) if len(self.shape) == 4 else weight.unflatten(1, self.source).movedim(-1, 1)

    @property
    def algorithms(self) -> list[str]:
        """The algorithms that can compute this layer."""
        if len(self.shape) == 2:
            return ["dense"]
        unfolded = ["unfolded"] * (self.first and math.prod(self.source) * self.shape[0] ** 2 <= _MOST_UNFOLDED_VALUES)
        if self.shape[0] == 1:
            return ["dense", "direct", *unfolded]
        if self.first:
            return ["direct", *unfolded]
        square = self.source[0] == self.source[1] <= LARGEST_SPECTRAL_SIDE
        return ["direct", "spectral", "separable"] if square else ["direct"]

    def fastest(self, batch: int, dtype: torch.dtype, device: torch.device) -> str:
        """Returns the algorithm that is fastest on this machine, timing each if that isn't known yet."""
        if batch == 1 and len(self.shape) == 2:
            return "single"
        # The others take several times the arithmetic here, which would cost many seconds to confirm.
        if device.type == "cpu" and batch >= 32 and self.size > 2**20 and "separable" in self.algorithms:
            return "separable"
        # As many members as are likely to step together, whatever the pack, so that results don't depend on it.
        values = batch * math.prod(self.source[:-1]) * self.shape[-2]
        members = max(1, min(18, 2**20 // self.size) if device.type == "cuda" else min(6, CACHED_VALUES // values))

        def cost(algorithm: str) -> float:
            flat = torch.full((2, members, self.size), 1 / self.size, dtype=dtype, device=device)
            inputs = torch.ones(1 if self.first else members, batch, *self.source, dtype=dtype, device=device)
            layer = ALGORITHMS[algorithm](*self.split(flat[0]), *self.split(flat[1]), self.first)

            def step() -> None:
                layer.prepare()
                layer.backward(layer.forward(inputs, training=True).contiguous())

            return measure.seconds(step, device)

        return measure.fastest((self.shape, self.source, self.first, batch, str(dtype)), device, self.algorithms, cost)


Blueprint = list[WeightedPart | type[layers.Layer]]


def blueprint(module: nn.Module, input_shape: tuple[int, ...]) -> Blueprint | None:
    """Returns the layers of `module` for examples of this shape, or None if they can't be fused."""
    if type(module) is not nn.Sequential or not _is_plain(module):
        return None
    parts: Blueprint = []
    source, is_flat, first = (*input_shape[1:], input_shape[0]), len(input_shape) == 1, True
    for name, layer in torch_private.named_layers(module):
        if type(layer) is nn.Linear and is_flat and layer.in_features == math.prod(source):
            parts.append(WeightedPart(name, (layer.out_features, layer.in_features), source, first))
            source, first = (layer.out_features,), False
        elif type(layer) is nn.Conv2d and not is_flat and _keeps_size(layer) and source[2:] == (layer.in_channels,):
            parts.append(WeightedPart(name, (*layer.kernel_size, layer.out_channels, layer.in_channels), source, first))
            source, first = (*source[:2], layer.out_channels), False
        elif type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            parts.append(layers.Flatten)
            is_flat = True
        # ReLU works in place, so it must follow a layer that made a new tensor.
        elif type(layer) is nn.ReLU and parts and isinstance(parts[-1], WeightedPart):
            parts.append(layers.ReLU)
        elif type(layer) is model_layers.ReLUWithShortcut and not first and len(source) == 1 and source[0] % 2 == 0:
            parts.append(ReLUWithShortcut)
            source = (source[0] // 2,)
        elif type(layer) in (GlobalMax, GlobalSum) and not is_flat and not first:
            parts.append(layers.GlobalMax if type(layer) is GlobalMax else layers.GlobalSum)
            source, is_flat = source[-1:], True
        else:
            return None
    return parts if is_flat and len(source) == 1 and not first else None


def pointwise_layers(parts: Blueprint) -> int:
    """Returns the number of 1×1 convolutions, or 0 if anything else precedes the first fully connected layer."""
    if layers.Flatten not in parts[:-1]:
        return 0
    below, above = parts[: parts.index(layers.Flatten)], parts[parts.index(layers.Flatten) + 1]
    convolutions = [part for part in below if part is not layers.ReLU]
    pointwise = all(isinstance(part, WeightedPart) and part.shape[0] == 1 for part in convolutions)
    return len(convolutions) if pointwise and isinstance(above, WeightedPart) else 0


def _is_plain(module: nn.Sequential) -> bool:
    """Says whether no layer is hooked or patched, and each has a trainable weight and bias of its own or nothing."""
    weighted = [name for name, layer in torch_private.named_layers(module) if isinstance(layer, nn.Linear | nn.Conv2d)]
    expected = [f"{name}.{kind}" for name in weighted for kind in ("weight", "bias")]
    ordinary = {
        name: value
        for name, value in module.named_parameters()
        if type(value) is nn.Parameter and value.requires_grad and value.dtype == torch.float32 and value.grad is None
    }
    if has_hooks(module) or not all(is_stock(part, type(part)) for part in module.modules()):
        return False
    if any(value.layout != torch.strided or value.device.type not in ("cpu", "meta") for value in ordinary.values()):
        return False
    # Weights that view one block of memory move together.
    apart = len({id(value.untyped_storage()) for value in ordinary.values()}) == len(ordinary)
    return apart and list(ordinary) == expected == list(module.state_dict())


def _keeps_size(conv: nn.Conv2d) -> bool:
    size = conv.kernel_size[0]
    ordinary = (conv.stride, conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    return ordinary and size % 2 == 1 and conv.kernel_size[1] == size and conv.padding in ("same", (size // 2,) * 2)
