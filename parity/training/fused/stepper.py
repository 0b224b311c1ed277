"""The fused way to step a pack: all its networks at once, with gradients written by hand."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from parity.core.run import Run, load
from parity.tasks import Data
from parity.training import graphs
from parity.training.engine import Engine
from parity.training.fused import blueprint as layout
from parity.training.fused.network import FusedNetworks
from parity.training.instance import Instance, check_outputs
from parity.training.stepper import Network, Predict, Snapshot, StateDict, Weights
from parity.training.tracing import work_of

# Above this many multiply-adds a step, a GPU spends its time computing, and a graph saves nothing.
_LAUNCH_BOUND = 2e11
# A user's module is compared with its fused form on this many examples, and gradients may differ by this share.
_PROOF_EXAMPLES, _PROOF_TOLERANCE = 4, 1e-3


def fusable_layers(instance: Instance, data: Data, engine: Engine) -> layout.Blueprint | None:
    """Returns the layers of a run's module, or None if it must be trained as it stands."""
    run, program = instance.run, instance.program
    if engine.algorithm == "plain" or not (run.optimizer_spec and run.optimizer_spec.elementwise):
        return None
    if program is None:
        return layout.blueprint(instance.module, data.pattern)
    with instance.active():
        parts = None if program.replaces_functions else layout.blueprint(instance.module, data.pattern)
        return parts if parts and _agrees(parts, instance.module, data) else None


def _agrees(parts: layout.Blueprint, module: nn.Module, data: Data) -> bool:
    """Says whether the fused layers give the gradients that autograd gives, on a few examples and on the CPU."""
    inputs, targets = (part.cpu() for part in data.train(0, _PROOF_EXAMPLES))
    outputs = module(inputs.clone())
    check_outputs(outputs, len(inputs), data)
    expected = torch.autograd.grad(data.loss(outputs, targets).mean(), list(module.parameters()))
    algorithms = [part.algorithms[0] for part in parts if isinstance(part, layout.Weights)]
    fused = FusedNetworks(parts, algorithms, [module.state_dict()], inputs.device, torch.float32, torch.float32)
    fused.gradients(inputs[None], targets[None], data)
    fused.parameters(0)[0].copy_(fused.slopes[0])
    pairs = zip(fused.state(0).values(), expected, strict=True)
    return all((mine - plain).norm() <= _PROOF_TOLERANCE * plain.norm() + 1e-7 for mine, plain in pairs)


class FusedStepper:
    def __init__(
        self, runs: list[Run], built: list[Instance], parts: layout.Blueprint, data: Data, engine: Engine
    ) -> None:
        run, self.data, self.engine, self.size = runs[0], data, engine, runs[0].batch_size
        self.provenance: dict[str, str] = {}
        algorithms, compute = _algorithms(parts, run, data, engine), engine.products(run)
        self._make: Callable[[list[StateDict]], FusedNetworks] = lambda states: FusedNetworks(
            parts, algorithms, states, engine.device, engine.dtype, compute, data.palette
        )
        self.networks = self._make([instance.module.state_dict() for instance in built])
        self.method = self.networks.method
        # The weights have been copied, and only the module's structure is kept, for diagnostics.
        self._structure = built[0].module.to("meta")
        self.optimizers = [
            load(run.optimizer_spec.build)(self.networks.parameters(n), run.lr) for n, run in enumerate(runs) if run.optimizer_spec
        ]
        self._replay: graphs.Step | None = None
        self._untried_graph = (
            engine.recorder is not None and len(runs) * self.size * work_of(run).multiply_adds < _LAUNCH_BOUND
        )

    def steps(self, inputs: Tensor, targets: Tensor, first: int) -> Tensor:
        shape = inputs.shape[1] // self.size, len(self.optimizers)
        losses = torch.empty(shape, dtype=self.engine.dtype, device=self.engine.device)
        for loss, images, labels in zip(losses, inputs.split(self.size, 1), targets.split(self.size, 1), strict=True):
            if self._untried_graph:
                self._try_graph(images, labels)
            loss.copy_(
                self._replay(images, labels) if self._replay else self.networks.gradients(images, labels, self.data)
            )
            for optimizer in self.optimizers:
                optimizer.step()
        return losses

    def predicting(self) -> AbstractContextManager[Predict]:
        return _predicting(self.networks)

    def weights(self, member: int) -> Weights:
        return Weights(self.networks.state(member))

    def snapshot(self, member: int) -> Snapshot:
        return {"weights": self.networks.state(member), "optimizer": self.optimizers[member].state_dict()}

    def restore(self, member: int, snapshot: Snapshot) -> None:
        self.networks.load(member, snapshot["weights"])
        self.optimizers[member].load_state_dict(snapshot["optimizer"])

    def detach(self, member: int) -> Network:
        return _Detached(self._make, self._structure, self.engine.device)

    def _try_graph(self, inputs: Tensor, targets: Tensor) -> None:
        assert self.engine.recorder is not None
        self._untried_graph = False
        networks, data = self.networks, self.data
        # The optimizers stay outside the graph: their rates change with the step, and each is one launch.
        self._replay = graphs.recorded(
            lambda x, y: networks.gradients(x, y, data), list(networks.slopes), inputs, targets, self.engine.recorder
        )
        if self._replay:
            self.method += " graph"


@dataclass(frozen=True)
class _Detached:
    make: Callable[[list[StateDict]], FusedNetworks]
    structure: nn.Module
    device: torch.device

    def predicting(self, weights: Weights) -> AbstractContextManager[Predict]:
        return _predicting(self.make([weights.state_dict]))

    @contextmanager
    def as_module(self, last: Weights) -> Iterator[nn.Module]:
        self.structure.load_state_dict({name: v.to(self.device) for name, v in last.state_dict.items()}, assign=True)
        yield self.structure


@contextmanager
def _predicting(networks: FusedNetworks) -> Iterator[Predict]:
    networks.prepare()
    yield networks.predict
    # Drops what the layers derived from the weights, which can be gigabytes.
    networks.prepare()


def _algorithms(parts: layout.Blueprint, run: Run, data: Data, engine: Engine) -> list[str]:
    """Chooses how each layer with weights is computed."""

    def algorithm(part: layout.Weights) -> str:
        if engine.algorithm:
            return engine.algorithm if engine.algorithm in part.algorithms else part.algorithms[0]
        return part.fastest(run.batch_size, engine.products(run), engine.device)

    by_colour = data.palette is not None and engine.algorithm in (None, "palette")
    pointwise = layout.pointwise_layers(parts) if by_colour else 0
    algorithms = ["dense"] * pointwise + ["palette"] * bool(pointwise)
    return [
        *algorithms,
        *map(algorithm, [part for part in parts if isinstance(part, layout.Weights)][len(algorithms) :]),
    ]
