"""The fused way to step a pack: all its networks at once, with gradients written by hand."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from parity.core.run import Run
from parity.core.specs import load
from parity.tasks import batches
from parity.tasks.batches import Batch
from parity.tasks.source import Source
from parity.training import graphs
from parity.training.adjustments import Adjustments, make_optimizer
from parity.training.engine import Engine
from parity.training.fused import blueprint as layout
from parity.training.fused.network import FusedNetworks
from parity.training.instance import Instance, fitted
from parity.training.scoring import Score, Tally, batch_sizes
from parity.training.stepper import Network, Snapshot, StateDict, Weights
from parity.training.tracing import work_of

# Above this many multiply-adds a step, a GPU spends its time computing, and a graph saves nothing.
_LAUNCH_BOUND = 2e11
# A user's module is compared with its fused form on this many examples, and gradients may differ by this share.
_PROOF_EXAMPLES, _PROOF_TOLERANCE = 4, 1e-3


def fusable_layers(instance: Instance, source: Source, engine: Engine) -> layout.Blueprint | None:
    """Returns the layers of a run's module, or None if they can't be fused."""
    optimizer, program, shape = instance.run.optimizer_spec, instance.program, source.input_shape
    if engine.algorithm == "plain" or not (optimizer and optimizer.elementwise and source.known_loss and shape):
        return None
    if program is None:
        return layout.blueprint(instance.module, shape)
    with instance.active():
        parts = None if program.replaces_functions else layout.blueprint(instance.module, shape)
        return parts if parts and _agrees(parts, instance.module, source, engine) else None


def _agrees(parts: layout.Blueprint, module: nn.Module, source: Source, engine: Engine) -> bool:
    """Says whether the fused layers give the gradients that autograd gives, on a few examples and on the CPU."""
    assert source.known_loss is not None
    # The algorithm for steps of one example can take no more.
    count = min(_PROOF_EXAMPLES, source.run.batch_size)
    inputs, targets = fitted(batches.each(Tensor.cpu, source.draw("train", 0, count)), torch.float32)
    outputs = module(inputs.clone())
    source.check(outputs, targets)
    expected = torch.autograd.grad(source.mean_loss(outputs, targets), list(module.parameters()))
    algorithms, states = _algorithms(parts, source, engine), [module.state_dict()]
    fused = FusedNetworks(parts, algorithms, states, inputs.device, torch.float32, torch.float32, source.data.colours)
    fused.compute_gradients(inputs[None], targets[None], source.known_loss)
    # Read back as if they were weights, which gives them the module's names and shapes.
    fused.parameters(0)[0].copy_(fused.gradients[0])
    pairs = zip(fused.state(0).values(), expected, strict=True)
    return all((mine - plain).norm() <= _PROOF_TOLERANCE * plain.norm() + 1e-7 for mine, plain in pairs)


class FusedStepper:
    """This steps the members of a pack through one set of batched layers. Each keeps its own optimizer."""

    def __init__(self, built: list[Instance], sources: list[Source], parts: layout.Blueprint, engine: Engine) -> None:
        runs, source = [source.run for source in sources], sources[0]
        assert source.known_loss is not None
        self.engine, self.size, self._loss, self._inputs = (
            engine,
            runs[0].batch_size,
            source.known_loss,
            _Inputs(sources, engine),
        )
        self.provenance: dict[str, str] = {}
        algorithms, compute = _algorithms(parts, source, engine), engine.matmul_dtype(runs[0])
        self._make: Callable[[list[StateDict]], FusedNetworks] = lambda states: FusedNetworks(
            parts, algorithms, states, engine.device, engine.dtype, compute, source.colours
        )
        self.networks = self._make([instance.module.state_dict() for instance in built])
        self.method = self.networks.method
        # The weights have been copied, and only the module's structure is kept, for diagnostics.
        self._structure = built[0].module.to("meta")
        self.optimizers = [_optimizer(run, self.networks.parameters(number)) for number, run in enumerate(runs)]
        self._adjustments = [each if each.limit or each.scales_rate else None for each in map(Adjustments, runs)]
        self._replay: graphs.Step | None = None
        work = len(runs) * self.size * work_of(runs[0]).multiply_adds
        self._untried_graph = engine.recorder is not None and work < _LAUNCH_BOUND

    def steps(self, first: int, count: int) -> Tensor:
        inputs, targets = self._inputs.draw("train", first * self.size, count * self.size)
        losses = torch.empty(count, len(self.optimizers), dtype=self.engine.dtype, device=self.engine.device)
        steps = zip(losses, inputs.split(self.size, 1), targets.split(self.size, 1), strict=True)
        for step, (loss, *batch) in enumerate(steps, first):
            if self._untried_graph:
                self._try_graph(*batch)
            loss.copy_((self._replay or self._gradients)(*batch))
            for optimizer, adjustments in zip(self.optimizers, self._adjustments, strict=True):
                if adjustments:
                    adjustments.clip(optimizer.parameters)
                    adjustments.step(optimizer, step, optimizer.step)
                else:
                    optimizer.step()
        return losses

    def validate(self, count: int | None = None) -> list[Score]:
        return self._inputs.score(self.networks, "validation", count)

    def weights(self, member: int) -> Weights:
        return Weights(self.networks.state(member))

    def snapshot(self, member: int) -> Snapshot:
        return {"weights": self.networks.state(member), "optimizer": self.optimizers[member].state_dict()}

    def restore(self, member: int, snapshot: Snapshot) -> None:
        self.networks.load(member, snapshot["weights"])
        self.optimizers[member].load_state_dict(snapshot["optimizer"])

    def detach(self, member: int) -> Network:
        return _Detached(self._make, self._structure, self.engine)

    def _gradients(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.networks.compute_gradients(inputs, targets, self._loss)

    def _try_graph(self, inputs: Tensor, targets: Tensor) -> None:
        assert self.engine.recorder is not None
        self._untried_graph = False
        # Not a method of ours, which would keep the pack's memory in a cycle. The optimizers stay outside the graph:
        # their rates change with the step, and each is one launch.
        step = partial(self.networks.compute_gradients, loss=self._loss)
        self._replay = graphs.recorded(step, list(self.networks.gradients), inputs, targets, self.engine.recorder)
        if self._replay:
            self.method += " graph"


def _optimizer(run: Run, parameters: list[Tensor]) -> Any:
    assert run.optimizer_spec is not None
    return make_optimizer(load(run.optimizer_spec.build), parameters, run)[0]


class _Inputs:
    """This draws the examples of a pack's members, once for all those that see the same."""

    def __init__(self, sources: list[Source], engine: Engine) -> None:
        streams = {source.run.stream: source for source in sources}
        self._sources, self._members, self._dtype = list(streams.values()), sources, engine.dtype
        self._stream_of = torch.tensor([list(streams).index(each.run.stream) for each in sources], device=engine.device)

    def draw(self, split: str, start: int, count: int) -> Batch:
        """Returns inputs and targets with a leading dimension, which has an entry for each member or one for all."""
        drawn = [source.draw(split, start, count) for source in self._sources]
        if len(drawn) == 1:
            inputs, targets = (part[None] for part in drawn[0])
        else:
            inputs, targets = (torch.stack(parts)[self._stream_of] for parts in zip(*drawn, strict=True))
        return inputs, targets.to(self._dtype) if targets.is_floating_point() else targets

    def score(self, networks: FusedNetworks, split: str, count: int | None) -> list[Score]:
        source = self._sources[0]
        (size, stride), count = batch_sizes(source), count or source.sizes[split]
        tallies = [Tally(each) for each in self._members]
        networks.prepare()
        for start in range(0, count, stride):
            inputs, targets = self.draw(split, start, min(stride, count - start))
            outputs = torch.cat([networks.predict(part) for part in inputs.split(size, 1)], 1)
            for tally, *answer in zip(tallies, outputs, targets.expand(len(outputs), *targets.shape[1:]), strict=True):
                tally.add(*answer)
        # Drops what the layers derived from the weights, which can be gigabytes.
        networks.prepare()
        return [tally.score() for tally in tallies]


@dataclass(frozen=True)
class _Detached:
    """This scores a member that has left its pack, without holding on to the pack's memory."""

    make: Callable[[list[StateDict]], FusedNetworks]
    structure: nn.Module
    engine: Engine

    def score(self, weights: Weights, source: Source, split: str, count: int | None = None) -> Score:
        return _Inputs([source], self.engine).score(self.make([weights.state_dict]), split, count)[0]

    @contextmanager
    def as_module(self, last: Weights) -> Iterator[nn.Module]:
        state = {name: value.to(self.engine.device) for name, value in last.state_dict.items()}
        self.structure.load_state_dict(state, assign=True)
        yield self.structure


def _algorithms(parts: layout.Blueprint, source: Source, engine: Engine) -> list[str]:
    """Chooses how each layer with weights is computed."""

    def algorithm(part: layout.WeightedPart) -> str:
        if engine.algorithm:
            return engine.algorithm if engine.algorithm in part.algorithms else part.algorithms[0]
        return part.fastest(source.run.batch_size, engine.matmul_dtype(source.run), engine.device)

    by_colour = source.colours is not None and engine.algorithm in (None, "palette")
    pointwise = layout.pointwise_layers(parts) if by_colour else 0
    algorithms = ["dense"] * pointwise + ["palette"] * bool(pointwise)
    return [
        *algorithms,
        *map(algorithm, [part for part in parts if isinstance(part, layout.WeightedPart)][len(algorithms) :]),
    ]
