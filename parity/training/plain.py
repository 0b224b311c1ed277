"""The plain way to step a pack: each module on its own, through autograd."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from parity.compute.matmul import fastest_engine
from parity.core.run import Run
from parity.core.specs import load
from parity.tasks import batches
from parity.tasks.counters import key
from parity.tasks.source import Source
from parity.training.closures import Stepping
from parity.training.engine import Engine
from parity.training.instance import Instance, fitted, input_dtype
from parity.training.scoring import Score, score_alone
from parity.training.state import Inventory, Unsavable
from parity.training.stepper import Network, Snapshot, Weights


class Loop:
    """The training loop of one built-in run."""

    def __init__(self, instance: Instance, source: Source, engine: Engine) -> None:
        self.run = run = source.run
        self.instance, self.module, self.source, self.engine = instance, instance.module, source, engine
        self._compute, self._noise = engine.matmul_dtype(run), key("noise", run.seed)
        with instance.active():
            instance.move_to(engine)
            self.stepping = Stepping(
                self._optimizer(),
                list(self.module.parameters()),
                run,
                bool(run.shipment and run.shipment.needs_closure),
            )
        self._dtype = input_dtype(self.module)
        self._call: Callable[[Any], Any] | None = None
        # In a list, so that a user's run saves it along with everything else.
        self._training: list[bool | None] = [None]

    def steps(self, first: int, count: int) -> Tensor:
        steps, losses = self.source.steps(first, count), []
        with self.source.active(), self.instance.active(), torch.enable_grad():
            self._set_mode(True)
            for step, batch in enumerate(steps, first):
                self._reseed(step)
                losses.append(self.stepping.step(step, partial(self._backward, *batch)))
        return torch.stack(losses)

    def score(self, weights: Weights | None, source: Source, split: str, count: int | None = None) -> Score:
        """Scores the network with other weights, which it then keeps, or as it is now."""
        with self.evaluating(), torch.no_grad():
            if weights:
                self.load(weights)
            return score_alone(self._predict, source, split, count)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with self.instance.active():
            self._set_mode(False)
            yield

    def weights(self) -> Weights:
        held = self.module.state_dict().items()
        return Weights(
            {name: v.to("cpu", copy=True) if isinstance(v, Tensor) else copy.deepcopy(v) for name, v in held}
        )

    def load(self, weights: Weights) -> None:
        self.module.load_state_dict(weights.state_dict)

    def snapshot(self) -> Snapshot:
        return {"weights": self.weights().state_dict, "optimizer": self.stepping.optimizer.state_dict()}

    def restore(self, snapshot: Snapshot) -> None:
        self.module.load_state_dict(snapshot["weights"])
        self.stepping.optimizer.load_state_dict(snapshot["optimizer"])

    @contextmanager
    def as_module(self, last: Weights) -> Iterator[nn.Module]:
        with self.evaluating():
            yield self.module

    def _optimizer(self) -> Callable[..., Any]:
        assert self.run.optimizer_spec is not None
        return load(self.run.optimizer_spec.build)

    def _reseed(self, step: int) -> None:
        """Makes dropout a function of the seed and the step, so that a checkpoint needs no random state."""
        torch.default_generator.manual_seed(self._noise + step)
        if self.engine.device.type == "cuda":
            torch.cuda.manual_seed(self._noise + step)

    def _set_mode(self, training: bool) -> None:
        if self._training != [training]:
            self._training[0] = training
            self.module.train() if training else self.module.eval()
            self.stepping.set_mode(training)

    def _backward(self, inputs: Any, targets: Tensor, create_graph: bool) -> Tensor:
        with fastest_engine(self.module, self.engine.device):
            loss = self._loss(*self._forward(inputs, targets))
            loss.backward(create_graph=create_graph)
        return loss

    def _loss(self, outputs: Any, targets: Tensor) -> Tensor:
        return self.source.losses(outputs, targets).mean()

    def _predict(self, inputs: Any, targets: Tensor) -> tuple[Any, Tensor]:
        self._reseed(-1)
        with fastest_engine(self.module, self.engine.device):
            return self._forward(inputs, targets)

    def _forward(self, inputs: Any, targets: Tensor) -> tuple[Any, Tensor]:
        """Returns the outputs, in full precision, and the targets in a type to match."""
        device, dtype = self.engine.device, torch.promote_types(self._dtype, self.engine.dtype)
        self._call = self._call or batches.caller(self.module, inputs)
        with torch.autocast(device.type, self._compute) if self._compute != self.engine.dtype else nullcontext():
            outputs = self._call(fitted(inputs, self._dtype))
        self.source.check(outputs, targets)
        if isinstance(outputs, Tensor) and outputs.is_floating_point():
            outputs = outputs.to(dtype := torch.promote_types(outputs.dtype, self.engine.dtype))
        return outputs, fitted(targets, dtype)


class UsersLoop(Loop):
    """The loop of a run with any of a user's code, which may keep its state anywhere.

    Its random streams are seeded once, before the build, and then run on as they would in a script.
    """

    def __init__(self, instance: Instance, source: Source, engine: Engine) -> None:
        super().__init__(instance, source, engine)
        assert instance.program is not None
        modules = dict(sorted(instance.program.modules.items()))
        self._inventory = Inventory(modules, engine.device)
        self._of_module = self._inventory.add(self.module, *modules.values())
        self._inventory.add(self.stepping, self._training, instance.random)

    def weights(self) -> Weights:
        with self.instance.active():
            return Weights(super().weights().state_dict, self._inventory.capture(self._of_module))

    def load(self, weights: Weights) -> None:
        if weights.state is None:
            return super().load(weights)
        self._inventory.restore(weights.state, self._of_module)

    def snapshot(self) -> Snapshot:
        with self.instance.active():
            weights = super().weights().state_dict
        state = self._inventory.capture()
        if state["problems"]:
            raise Unsavable(f"it holds {state['problems'][0].replace('builtins.', '')}")
        return {"weights": {name: v for name, v in weights.items() if isinstance(v, Tensor)}, "state": state}

    def restore(self, snapshot: Snapshot) -> None:
        assert self.instance.program is not None
        with self.instance.program.active():
            self._inventory.restore(snapshot["state"])

    def _optimizer(self) -> Callable[..., Any]:
        spec = self.run.optimizer_spec
        assert spec is not None
        return load(self.instance.function("optimizer") or spec.general or spec.build)

    def _loss(self, outputs: Any, targets: Tensor) -> Tensor:
        return self.source.mean_loss(outputs, targets)

    def _reseed(self, step: int) -> None:
        pass


class FittedNetwork:
    """A network whose weights come from a solver, in float64 on the CPU."""

    def __init__(self, run: Run) -> None:
        self.module = Instance(run).module.double().eval()

    def score(self, weights: Weights, source: Source, split: str, count: int | None = None) -> Score:
        with self.as_module(weights) as module, torch.no_grad():
            return score_alone(lambda inputs, targets: (module(inputs.double()), targets), source, split, count)

    @contextmanager
    def as_module(self, last: Weights) -> Iterator[nn.Module]:
        self.module.load_state_dict(last.state_dict)
        yield self.module


class PlainStepper:
    method = "plain"

    def __init__(self, built: list[Instance], sources: list[Source], engine: Engine) -> None:
        self.loops: list[Loop] = []
        for number, (instance, source) in enumerate(zip(built, sources, strict=True)):
            own = Instance(source.run, engine.device) if instance in built[:number] else instance
            self.loops.append((UsersLoop if own.program else Loop)(own, source, engine))
        is_users = built[0].run.model_spec.is_users
        self.provenance: dict[str, str] = {} if is_users else getattr(built[0].module, "provenance", {})

    def steps(self, first: int, count: int) -> Tensor:
        return torch.stack([loop.steps(first, count) for loop in self.loops], 1)

    def validate(self, count: int | None = None) -> list[Score]:
        return [loop.score(None, loop.source, "validation", count) for loop in self.loops]

    def weights(self, member: int) -> Weights:
        return self.loops[member].weights()

    def snapshot(self, member: int) -> Snapshot:
        return self.loops[member].snapshot()

    def restore(self, member: int, snapshot: Snapshot) -> None:
        self.loops[member].restore(snapshot)

    def detach(self, member: int) -> Network:
        return self.loops[member]
