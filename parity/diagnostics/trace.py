"""One forward and backward pass that records each layer's input and the gradient at its output."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from parity.compute import torch_private

from .graph import Graph, arriving_gradients
from .layers import has_closed_form
from .layout import Layout, find_layout, marks_for
from .moments import combined, row_norms, widened
from .problem import Problem, call, map_inputs, named_inputs


class NotSeparable(Exception):
    """A batched pass doesn't give each example the gradient that it would have alone. The message says how."""


@dataclass(eq=False)
class Activation:
    """One tensor of the forward pass, with its gradient once the backward pass has run."""

    name: str
    edge: GradientEdge
    """Its place in the graph, which stays put when a later layer overwrites the tensor."""
    gradient: Tensor
    """Zero until the backward pass reaches it."""
    module: nn.Module | None = None
    input: Tensor | None = None
    """The module's input, if it took one tensor and gave one."""
    input_version: int = 0
    reached: bool = False
    layout: Layout | None = None

    @property
    def input_is_intact(self) -> bool:
        """Whether the module's input was recorded, and hasn't been overwritten since."""
        return self.input is not None and torch_private.version(self.input) == self.input_version


class Trace:
    """Runs the forward pass on a chunk, and records the outputs of the modules that `watch` accepts.

    Args:
        watch_inputs: Whether to record the floating-point inputs too.
        copy_inputs: Whether to copy each module's input, so that it survives operations in place.
        alone: Whether the chunk is one example, or copies of it. Only the first loss is then kept.
    """

    def __init__(
        self,
        chunk: Problem,
        watch: Callable[[nn.Module], bool],
        *,
        watch_inputs: bool,
        copy_inputs: bool = False,
        alone: bool = False,
    ) -> None:
        self.chunk = chunk
        self.activations: list[Activation] = []
        self._outputs: list[Activation] = []
        self._copy_inputs, self._alone = copy_inputs, alone
        self._calls: Counter[str] = Counter()
        self._pending: list[Tensor | None] = []
        self._views: list[tuple[Activation, Tensor, int]] = []

        inputs = map_inputs(partial(_copied, tracked=watch_inputs), chunk.inputs)
        tracked = {name: tensor for name, tensor in named_inputs(inputs).items() if _in_graph(tensor)}
        self._inputs = [_activation(self._next_name(name), tensor) for name, tensor in tracked.items()]
        self.activations += self._inputs
        # A weight that autocast cast in an earlier pass would belong to that pass's graph, or to none.
        torch.clear_autocast_cache()
        with ExitStack() as hooks:
            for name, module in chunk.model.named_modules():
                if watch(module) and not isinstance(module, torch.jit.ScriptModule):
                    # Innermost on both sides, so that the user's own hooks count as part of the model.
                    hooks.enter_context(module.register_forward_pre_hook(self._before))
                    after = partial(self._after, name or "model")
                    hooks.enter_context(module.register_forward_hook(after, prepend=True))
            outputs = call(chunk.model, inputs)
        first_loss_node = torch_private.next_node_number()
        losses = chunk.losses(outputs, chunk.targets)
        self.losses = losses[:1] if alone else losses
        self.graph = Graph(self.losses, first_loss_node)
        for activation, view, version in self._views:
            if torch_private.version(view) != version:
                self.activations.remove(activation)

    def _next_name(self, name: str) -> str:
        self._calls[name] += 1
        return name if self._calls[name] == 1 else f"{name}#{self._calls[name]}"

    def _before(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        kept = None
        if len(arguments) == 1 and isinstance(arguments[0], Tensor):
            kept = arguments[0].detach().clone() if self._copy_inputs else arguments[0].detach()
        self._pending.append(kept)

    def _after(self, name: str, module: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
        name, kept = self._next_name(name), self._pending.pop()
        # Overwriting a view reroutes the graph around its edge, so a view is replaced by a copy. A model may
        # rely on the shared memory, though. An example alone is the standard, so there it stays a view.
        if not self._alone or has_closed_form(module):
            output = _without_views(output)
        leaves = _leaves(output)
        for index, leaf in enumerate(leaves):
            if not _in_graph(leaf):
                continue
            activation = _activation(name if len(leaves) == 1 else f"{name}[{index}]", leaf, module)
            if isinstance(output, Tensor) and kept is not None:
                activation.input, activation.input_version = kept, torch_private.version(kept)
            if torch_private.is_view(leaf):
                self._views.append((activation, leaf, torch_private.version(leaf)))
            self.activations.append(activation)
        return output

    def backward(self, parameters: Sequence[Tensor] = (), *, batch_first: bool) -> list[Tensor]:
        """Fill in the activations' gradients and layouts, and return the parameters' summed gradients.

        `batch_first` promises that every layer keeps the examples apart along the first axis.

        Raises:
            NotSeparable: If the gradient at an input or output doesn't split into one part for each example.
        """
        # The loss is the user's code in any case, so the outputs are always searched. This pass comes first so
        # that the full one can free the graph as it goes.
        searched = [] if batch_first else self.activations
        marks = marks_for(self.losses)
        marked, marked_outputs, _ = self._differentiate(marks, [each.edge for each in searched], (), keep=True)
        edges = [activation.edge for activation in self.activations]
        gradients, outputs, summed = self._differentiate(torch.ones_like(self.losses), edges, parameters, keep=False)
        self._store(gradients, outputs)
        for activations, found in (searched, marked), (self._outputs, marked_outputs):
            for each in activations:
                each.layout = find_layout(each.gradient, found.get(each.edge, each.gradient), marks)
        if batch_first:
            for each in self.activations:
                if each.gradient.shape[:1] == self.losses.shape:
                    each.layout = Layout(len(self.losses))
        if any(each.layout is None and each.gradient.numel() for each in [*self._inputs, *self._outputs]):
            raise NotSeparable("the backward pass isn't linear and separate for each example")
        return summed

    def _differentiate(
        self, scales: Tensor, edges: list[GradientEdge], parameters: Sequence[Tensor], *, keep: bool
    ) -> tuple[dict[GradientEdge, Tensor], dict[GradientEdge, Tensor], list[Tensor]]:
        """Return the gradients of `scales · losses` at the edges, at the model's outputs and at the parameters."""
        sources: list[Any] = [*parameters, *edges, *self.graph.outputs]
        with arriving_gradients(edges) as arrived, self.graph.output_gradients() as outputs:
            found = torch.autograd.grad(self.losses, sources, scales, retain_graph=keep, allow_unused=True)
        returned = {edge: each for edge, each in zip(edges, found[len(parameters) :], strict=False) if each is not None}
        summed = [
            torch.zeros_like(parameter) if gradient is None else gradient.to_dense()
            for parameter, gradient in zip(parameters, found, strict=False)
        ]
        return returned | arrived, outputs, summed

    @contextmanager
    def recording_alone(self) -> Iterator[None]:
        """Fill in the activations' gradients from the backward pass that the caller runs for a single example."""
        edges = [activation.edge for activation in self.activations]
        with arriving_gradients(edges) as gradients, self.graph.output_gradients() as outputs:
            yield
        self._store(gradients, outputs)
        for activation in [*self.activations, *self._outputs]:
            if activation.gradient.numel() and activation.gradient.ndim:
                activation.layout = Layout(1)

    def _store(self, gradients: dict[GradientEdge, Tensor], outputs: dict[GradientEdge, Tensor]) -> None:
        for activation in self.activations:
            if activation.edge in gradients:
                activation.gradient, activation.reached = gradients[activation.edge].to_dense(), True
        self._outputs = [Activation("output", edge, torch.atleast_1d(each)) for edge, each in outputs.items()]

    def activation_rows(self) -> dict[str, Tensor]:
        """Return the gradient at each activation that has a layout, with one row for each example."""
        return {each.name: widened(each.layout.rows(each.gradient)) for each in self.activations if each.layout}

    def errors(self) -> Tensor:
        """Return, for each example, the norm of the gradient that the loss sends back to the model's outputs."""
        norms = [row_norms(each.layout.rows(each.gradient)) for each in self._outputs if each.layout]
        return combined(norms) if norms else widened(torch.zeros_like(self.losses))


def _copied(tensor: Tensor, *, tracked: bool) -> Tensor:
    """Return a copy that the model may overwrite."""
    return tensor.detach().requires_grad_(tracked and tensor.is_floating_point()).clone()


def _in_graph(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.requires_grad and value.is_floating_point() and value.layout == torch.strided and not value.is_nested


def _activation(name: str, tensor: Tensor, module: nn.Module | None = None) -> Activation:
    return Activation(name, get_gradient_edge(tensor), tensor.new_zeros(()).expand(tensor.shape), module)


def _without_views(output: Any) -> Any:
    if isinstance(output, Tensor):
        return output.clone() if _in_graph(output) and torch_private.is_view(output) else output
    leaves, rebuild = torch_private.flattened(output)
    copies = [_without_views(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return output if all(copy is leaf for copy, leaf in zip(copies, leaves, strict=True)) else rebuild(copies)


def _leaves(output: Any) -> list[Any]:
    """Return the items of a module's output, from inside any sequences, mappings and dataclasses."""
    if isinstance(output, Tensor):
        return [output]
    leaves = []
    for leaf in torch_private.flattened(output)[0]:
        if isinstance(leaf, Mapping):
            leaves += _leaves(list(leaf.values()))
        elif dataclasses.is_dataclass(leaf):
            leaves += _leaves([getattr(leaf, field.name, None) for field in dataclasses.fields(leaf)])
        else:
            leaves.append(leaf)
    return leaves
