"""The plain way to step a pack: each module on its own, through autograd."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from parity.compute.products import fastest_engine
from parity.core.run import Run, load
from parity.tasks import Data
from parity.tasks.counters import key
from parity.training.closures import Stepping
from parity.training.engine import Engine
from parity.training.instance import Instance, check_outputs, input_dtype
from parity.training.state import Inventory, Unsavable
from parity.training.stepper import Network, Predict, Snapshot, Weights


class Loop:
    """The training loop of one built-in run."""

    def __init__(self, run: Run, instance: Instance, data: Data, engine: Engine) -> None:
        self.run, self.instance, self.module, self.data, self.engine = run, instance, instance.module, data, engine
        self._compute, self._noise = engine.products(run), key("noise", run.seed)
        with instance.active():
            instance.move_to(engine)
            parameters = list(self.module.parameters())
            self.stepping = Stepping(self._optimizer(list(parameters)), parameters)
        self._dtype = input_dtype(self.module)
        # In a list, so that a user's run saves it along with everything else.
        self._training: list[bool | None] = [None]

    def steps(self, inputs: Tensor, targets: Tensor, first: int) -> Tensor:
        batches = zip(inputs.split(self.run.batch_size), targets.split(self.run.batch_size), strict=True)
        losses = []
        with self.instance.active(), torch.enable_grad():
            self._set_mode(True)
            for step, batch in enumerate(batches, first):
                self._reseed(step)
                losses.append(self.stepping.step(partial(self._backward, *batch)))
        return torch.stack(losses)

    def predict(self, inputs: Tensor) -> Tensor:
        """Returns the outputs for one batch. The module must be active, and in evaluation mode."""
        self._reseed(-1)
        with torch.no_grad(), fastest_engine(self.module, self.engine.device):
            return self._forward(inputs)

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
    def predicting(self, weights: Weights) -> Iterator[Predict]:
        with self.evaluating():
            self.load(weights)
            yield lambda inputs: self.predict(inputs[0])[None]

    @contextmanager
    def as_module(self, last: Weights) -> Iterator[nn.Module]:
        with self.evaluating():
            yield self.module

    def _optimizer(self, parameters: list[nn.Parameter]) -> object:
        assert self.run.optimizer_spec is not None
        return load(self.run.optimizer_spec.build)(parameters, self.run.lr)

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

    def _backward(self, inputs: Tensor, targets: Tensor, create_graph: bool) -> Tensor:
        with fastest_engine(self.module, self.engine.device):
            loss = self._loss(self._forward(inputs), targets)
            loss.backward(create_graph=create_graph)
        return loss

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.data.loss(outputs, targets).mean()

    def _forward(self, inputs: Tensor) -> Tensor:
        device, dtype = self.engine.device, self.engine.dtype
        with torch.autocast(device.type, self._compute) if self._compute != dtype else nullcontext():
            # A copy, because a model may change its input in place, and others need it too.
            outputs = self.module(inputs.to(self._dtype, copy=True))
        check_outputs(outputs, len(inputs), self.data)
        return outputs.to(torch.promote_types(outputs.dtype, dtype))


class UsersLoop(Loop):
    """The loop of a run with a user's model or optimizer, which may keep its state anywhere.

    Its random streams are seeded once, before the build, and then run on as they would in a script.
    """

    def __init__(self, run: Run, instance: Instance, data: Data, engine: Engine) -> None:
        super().__init__(run, instance, data, engine)
        assert instance.program is not None
        modules = dict(sorted(instance.program.modules.items()))
        self._inventory = Inventory(modules, engine.device)
        self._of_module = self._inventory.add(self.module, *modules.values())
        self._inventory.add(self.stepping, self._training, instance.random)

    def weights(self) -> Weights:
        with self.instance.active():
            return Weights(super().weights().state_dict, self._inventory.capture(self._of_module))

    def load(self, weights: Weights) -> None:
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

    def _optimizer(self, parameters: list[nn.Parameter]) -> object:
        assert self.run.optimizer_spec is not None
        build: Any = self.instance.function("optimizer") or self.run.optimizer_spec.general
        return load(build)(parameters, self.run.lr)

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.data.usual_loss(outputs, targets)

    def _reseed(self, step: int) -> None:
        pass


class FittedNetwork:
    """A network whose weights come from a solver, in float64 on the CPU."""

    def __init__(self, run: Run) -> None:
        self.module = Instance(run).module.double().eval()

    @contextmanager
    def predicting(self, weights: Weights) -> Iterator[Predict]:
        with self.as_module(weights) as module, torch.no_grad():
            yield lambda inputs: module(inputs[0].double())[None]

    @contextmanager
    def as_module(self, last: Weights) -> Iterator[nn.Module]:
        self.module.load_state_dict(last.state_dict)
        yield self.module


class PlainStepper:
    method = "plain"

    def __init__(self, runs: list[Run], built: list[Instance], data: Data, engine: Engine) -> None:
        self.loops: list[Loop] = []
        for number, (run, instance) in enumerate(zip(runs, built, strict=True)):
            own = Instance(run, engine.device) if instance in built[:number] else instance
            self.loops.append((UsersLoop if own.program else Loop)(run, own, data, engine))
        self.provenance: dict[str, str] = (
            {} if "model_code" in runs[0].settings else getattr(built[0].module, "provenance", {})
        )

    def steps(self, inputs: Tensor, targets: Tensor, first: int) -> Tensor:
        shared = len(inputs)
        return torch.stack(
            [loop.steps(inputs[n % shared], targets[n % shared], first) for n, loop in enumerate(self.loops)], 1
        )

    @contextmanager
    def predicting(self) -> Iterator[Predict]:
        # Entering a run's context takes as long as a small forward pass, so a lone run enters it once.
        alone = len(self.loops) == 1

        def predict(number: int, inputs: Tensor) -> Tensor:
            with nullcontext() if alone else self.loops[number].evaluating():
                return self.loops[number].predict(inputs[number % len(inputs)])

        with self.loops[0].evaluating() if alone else nullcontext():
            yield lambda inputs: torch.stack([predict(number, inputs) for number in range(len(self.loops))])

    def weights(self, member: int) -> Weights:
        return self.loops[member].weights()

    def snapshot(self, member: int) -> Snapshot:
        return self.loops[member].snapshot()

    def restore(self, member: int, snapshot: Snapshot) -> None:
        self.loops[member].restore(snapshot)

    def detach(self, member: int) -> Network:
        return self.loops[member]
