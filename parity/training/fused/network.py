"""The networks of a pack as one set of batched layers over one block of weights."""

import torch
from torch import Tensor

from parity.tasks.losses import Loss
from parity.training.fused.blueprint import ALGORITHMS, Blueprint, WeightedPart
from parity.training.fused.layers import Layer
from parity.training.fused.lookup_table import LookupDense
from parity.training.stepper import StateDict


class FusedNetworks:
    """Each member's weights are one row, so its optimizer takes a step in one call."""

    def __init__(
        self,
        parts: Blueprint,
        algorithms: list[str],
        states: list[StateDict],
        device: torch.device,
        dtype: torch.dtype,
        compute: torch.dtype,
        colours: Tensor | None = None,
    ) -> None:
        self.method = " ".join(["fused", *algorithms])
        self._weighted = [part for part in parts if isinstance(part, WeightedPart)]
        # Rows and layers start on 64-value boundaries: matmuls then take the same path in any row.
        self._sizes = [-(-part.size // 64) * 64 for part in self._weighted]
        self._weights = torch.zeros(len(states), sum(self._sizes), dtype=dtype, device=device)
        self.gradients = torch.zeros_like(self._weights)
        self._working = self._weights if compute == dtype else torch.empty_like(self._weights, dtype=compute)
        for member, state in enumerate(states):
            self.load(member, state)

        views = zip(self._weighted, algorithms, self._views(self._working), self._views(self.gradients), strict=True)
        built = (ALGORITHMS[algorithm](*values, *gradients, part.first) for part, algorithm, values, gradients in views)
        self._layers: list[Layer] = [next(built) if isinstance(part, WeightedPart) else part() for part in parts]
        self._trained = self._layers[parts.index(self._weighted[0]) :]
        for number, layer in enumerate(self._layers):
            if isinstance(layer, LookupDense) and colours is not None:
                layer.take_over(self._layers[:number], colours)
                self._layers = self._trained = self._layers[number:]

    def parameters(self, member: int) -> list[Tensor]:
        row = self._weights[member]
        row.grad = self.gradients[member]
        return [row]

    def state(self, member: int) -> StateDict:
        """Returns a copy of one member's weights on the host, as the plain module names and shapes them."""
        state = {}
        for name, view in self._named(member).items():
            values = view.to("cpu", copy=True, memory_format=torch.contiguous_format)
            state[name] = values.flatten(1) if name in self._matrices else values
        return state

    def load(self, member: int, state: StateDict) -> None:
        for name, view in self._named(member).items():
            view.copy_(state[name].reshape(view.shape))

    def compute_gradients(self, inputs: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        """Fills in each member's gradient, and returns its mean loss."""
        self.prepare()
        outputs = self._forward(inputs, training=True)
        losses, gradient = loss.packed(outputs, targets)
        gradient = (gradient / outputs.shape[1]).to(self._working.dtype)
        for layer in reversed(self._trained):
            gradient = layer.backward(gradient)
        return losses.mean(1)

    def prepare(self) -> None:
        if self._working is not self._weights:
            self._working.copy_(self._weights)
        for layer in self._layers:
            layer.prepare()

    def predict(self, inputs: Tensor) -> Tensor:
        return self._forward(inputs, training=False)

    def _forward(self, inputs: Tensor, training: bool) -> Tensor:
        values = inputs.to(self._working.dtype).movedim(2, -1)
        for layer in self._layers:
            values = layer.forward(values, training)
        return values.to(self._weights.dtype)

    @property
    def _matrices(self) -> set[str]:
        return {f"{part.name}.weight" for part in self._weighted if len(part.shape) == 2}

    def _views(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        blocks = zip(self._weighted, flat.split(self._sizes, -1), strict=True)
        return [part.split(block[..., : part.size]) for part, block in blocks]

    def _named(self, member: int) -> StateDict:
        named = {}
        for part, (weight, bias) in zip(self._weighted, self._views(self._weights[member]), strict=True):
            named[f"{part.name}.weight"], named[f"{part.name}.bias"] = part.as_in_module(weight), bias
        return named
