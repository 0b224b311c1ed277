"""One run's module, built as a plain script would build it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import nn

from parity.core.code import Program
from parity.core.randomness import RandomState
from parity.core.run import Run
from parity.core.specs import load
from parity.errors import UserError
from parity.tasks import batches
from parity.tasks.counters import key
from parity.tasks.source import Source
from parity.training.engine import Engine

_CPU = torch.device("cpu")


class Instance:
    """A module with the random streams and the copy of the user's code that belong to it.

    It is built on the CPU from the seed alone, so that every device and optimizer starts from the same weights.
    """

    def __init__(self, run: Run, device: torch.device = _CPU, program: Program | None = None) -> None:
        self.run, self.program = run, program or (run.shipment.open() if run.shipment else None)
        self.random = RandomState(key("weights", run.seed), cuda=device.type == "cuda")
        build: Any = self.function("model") or run.model_spec.build
        with self.active():
            self.module = load(build)(run)
        if not isinstance(self.module, nn.Module):
            raise UserError(f"the model {run.model} returned {type(self.module).__name__}, not a torch.nn.Module")
        if any(map(nn.parameter.is_lazy, _tensors(self.module))):
            inputs = fitted(Source(run, _CPU).draw("train", 0, run.batch_size)[0], input_dtype(self.module))
            # A first call gives lazy layers their sizes. In evaluation mode it moves no running statistics.
            with self.active(), torch.no_grad():
                self.module.eval()
                batches.caller(self.module, inputs)(inputs)

    def function(self, role: str) -> Any:
        """Returns the user's function for the "model" or the "optimizer", or None if that is built in."""
        return self.program.functions.get(role) if self.program else None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Returns the context in which the module and its optimizer must be used."""
        # TorchScript rounds differently once it has warmed up, which a resumed run hasn't. Only a GPU gains by that.
        with (
            self.program.active() if self.program else nullcontext(),
            self.random.active(),
            torch.jit.optimized_execution(self.random.cuda),
        ):
            yield

    def move_to(self, engine: Engine) -> None:
        """Moves the module to the engine's device. Its types stay as they were built, unless the engine is exact."""
        if engine.dtype == torch.float64:
            self.module.double()
        if engine.device != _CPU:
            self.module.to(engine.device)


def input_dtype(module: nn.Module) -> torch.dtype:
    """Returns the type that floating-point inputs get: the module's own if it has just one, and otherwise float32."""
    kinds = {tensor.dtype for tensor in _tensors(module) if tensor.is_floating_point()}
    return kinds.pop() if len(kinds) == 1 else torch.float32


def fitted(inputs: Any, dtype: torch.dtype) -> Any:
    """Returns a copy of some inputs with their floats in `dtype`. A model may change its inputs in place."""
    return batches.each(lambda part: part.to(dtype if part.is_floating_point() else part.dtype, copy=True), inputs)


def _tensors(module: nn.Module) -> Iterator[torch.Tensor]:
    return chain(module.parameters(), module.buffers())


def initial_module(run: Run) -> nn.Module:
    return Instance(run).module


def instances(runs: list[Run], device: torch.device) -> list[Instance]:
    """Builds each run's module. Built-in runs with one seed share theirs, which must then not be trained in place."""
    shared = {run.seed: run for run in runs if not run.shipment}
    by_seed = {seed: Instance(run, device) for seed, run in shared.items()}
    return [Instance(run, device) if run.shipment else by_seed[run.seed] for run in runs]
