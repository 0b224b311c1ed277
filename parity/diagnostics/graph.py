"""Read an autograd graph: its nodes, the uses of each weight, and the gradients that flow through it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from parity.compute import torch_private

Gradients = tuple[Tensor | None, ...]


class Graph:
    """The graph behind `losses`, in which the nodes numbered from `first_loss_node` on belong to the loss."""

    def __init__(self, losses: Tensor, first_loss_node: int) -> None:
        self.nodes: list[Any] = [] if losses.grad_fn is None else [losses.grad_fn]
        self.leaves: dict[int, Tensor] = {}
        self.uses: Counter[int] = Counter()
        """How many operations read each leaf tensor, by its `id`."""
        self._readers: dict[Any, list[tuple[int, GradientEdge]]] = {}
        seen = set(self.nodes)
        for node in self.nodes:
            in_loss = torch_private.node_number(node) >= first_loss_node
            for slot, (source, number) in enumerate(node.next_functions):
                if source is None:
                    continue
                if hasattr(source, "variable"):
                    self.leaves[id(source.variable)] = source.variable
                    self.uses[id(source.variable)] += 1
                    continue
                if in_loss and torch_private.node_number(source) < first_loss_node:
                    self._readers.setdefault(node, []).append((slot, GradientEdge(source, number)))
                if source not in seen:
                    seen.add(source)
                    self.nodes.append(source)
        self.outputs = list(dict.fromkeys(edge for slots in self._readers.values() for _, edge in slots))
        """The model's tensors that the loss reads. Looking here finds them in any kind of container."""

    @contextmanager
    def output_gradients(self) -> Iterator[dict[GradientEdge, Tensor]]:
        """Collect what the loss alone sends back to each of `outputs`, even if one output feeds another."""
        found: dict[GradientEdge, Tensor] = {}

        def collect(slots: list[tuple[int, GradientEdge]], sent: Gradients, _: Gradients) -> None:
            for slot, edge in slots:
                if (gradient := sent[slot]) is not None:
                    dense = gradient.to_dense()
                    real = torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
                    # A copy, since a later hook may change the gradient in place.
                    found[edge] = found[edge] + real if edge in found else real.clone()

        with ExitStack() as hooks:
            for node, slots in self._readers.items():
                hooks.enter_context(node.register_hook(partial(collect, slots)))
            yield found

    def mend_batch_norms(self) -> None:
        """Work around a fault of torch on the CPU, which gives wrong gradients in a batch of one.

        The stride of an axis of length one is arbitrary, so batch norm's backward pass can take a channels-last
        tensor for a contiguous one. Instance norm uses the same kernel. It is right if the gradient arrives in
        the input's memory format, with the usual strides.
        """
        for node in self.nodes:
            if node.name().startswith("NativeBatchNorm"):
                inputs = torch_private.saved_input(node)
                if inputs.is_cpu and inputs.ndim in (4, 5):
                    last = torch.channels_last if inputs.ndim == 4 else torch.channels_last_3d
                    order = torch.contiguous_format if inputs.is_contiguous() else last
                    node.register_prehook(partial(_restrided, order))


def _restrided(order: torch.memory_format, gradients: Gradients) -> Gradients:
    first, *others = gradients
    return None if first is None else first.clone(memory_format=order), *others


@contextmanager
def arriving_gradients(edges: list[GradientEdge]) -> Iterator[dict[GradientEdge, Tensor]]:
    """Collect the gradient at each edge whose node runs, after the tensor's own hooks have changed it.

    `torch.autograd.grad` returns it from before those hooks if the node runs, and from after them if it doesn't.
    """
    found: dict[GradientEdge, Tensor] = {}

    def collect(edge: GradientEdge, gradients: Gradients) -> None:
        if (gradient := gradients[edge.output_nr]) is not None:
            found[edge] = gradient

    with ExitStack() as hooks:
        for edge in edges:
            hooks.enter_context(edge.node.register_prehook(partial(collect, edge)))
        yield found
