"""What a dry run does with a user's code. Only the process that `sandbox` starts imports this."""

import os
import pickle
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import nn

from parity.core.blobs import Blob
from parity.core.code import Program
from parity.core.randomness import RandomState
from parity.core.run import Run
from parity.core.work import Work
from parity.errors import describe, suggest
from parity.tasks.batches import caller
from parity.tasks.source import Source
from parity.training.closures import Stepping
from parity.training.engine import Engine
from parity.training.instance import Instance, fitted, input_dtype
from parity.training.resuming import prove_resumable
from parity.training.scoring import Tally
from parity.training.state import Unsavable
from parity.training.tracing import count_work
from parity.user_code import reads
from parity.user_code.data_trial import examine
from parity.user_code.ownership import location, place_of
from parity.user_code.sandbox import IDLE_SECONDS, LOADING, received
from parity.user_code.shipment import build_data

Tell = Callable[[str, Any], None]
_CPU = Engine(torch.device("cpu"))
# Not a usual number of outputs, which would hide a mistake in broadcasting.
_EXAMPLES = 7


def try_task(run: Run, tell: Tell) -> None:
    """Builds the data, and goes over it."""
    program = _opened(run)
    with _watching(program, tell, "being built"):
        tell("phase", LOADING)
        data = build_data(program, _watched(run, tell))
    with program.active():
        facts, item_files = examine(data, program.modules.get(program.functions["task"].__module__))
    tell("found", {"facts": facts, "item_files": item_files})


def try_model(run: Run, tell: Tell) -> None:
    """Builds the model and passes a few examples through it."""
    tell("phase", LOADING)
    source, program, watched = Source(run, _CPU.device), _opened(run), _watched(run, tell)
    build = program.functions["model"]
    program.functions["model"] = lambda _: build(watched)
    with _watching(program, tell, "being built"):
        instance = Instance(run, program=program)
    module = instance.module

    def take(count: int) -> Work:
        batches = {
            split: fitted(source.draw(split, 0, count), input_dtype(module)) for split in ("train", *source.sizes)
        }
        with _watching(program, tell, "taking a step"), source.active(), instance.active():
            module.train()
            work = count_work(module, batches["train"][0])
            module.eval()
            for inputs, targets in batches.values():
                with torch.no_grad():
                    source.check(outputs := caller(module, inputs)(inputs), targets)
                    Tally(source).add(outputs, targets)
        return work

    try:
        work = take(_EXAMPLES)
    # It may count on its batch size.
    except Exception:
        work = take(watched.batch_size)
    tell("found", {"work": work})


def try_optimizer(run: Run, tell: Tell) -> None:
    """Builds the optimizer for a small network, so that one dry run serves for all models, and takes a step."""

    def moves(with_closure: bool) -> bool:
        program, inputs = _opened(run), torch.ones(2, 1, 4, 4)
        with RandomState(0).active():
            module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
            before = nn.utils.parameters_to_vector(module.parameters()).detach()

            def gradients(create_graph: bool) -> torch.Tensor:
                (loss := module(inputs).square().mean()).backward(create_graph=create_graph)
                return loss

            with _watching(program, tell, "being built"), program.active():
                stepping = Stepping(
                    program.functions["optimizer"], [*module.parameters()], _watched(run, tell), with_closure
                )
            with _watching(program, tell, "taking a step"), program.active():
                stepping.set_mode(True)
                stepping.step(0, gradients)
        return not torch.equal(before, nn.utils.parameters_to_vector(module.parameters()))

    # A plain loop gives a closure only to an optimizer that refuses to step without one, or that does nothing.
    try:
        if not moves(False):
            tell("found", {"needs_closure": moves(True)})
    except Exception as error:
        if re.search("closure|'NoneType' object is not callable", describe(error), re.IGNORECASE):
            tell("found", {"needs_closure": True})
        moves(True)
        tell("found", {"needs_closure": True})


def try_training(run: Run, tell: Tell) -> None:
    """Trains the run for a few steps as a worker would, with a checkpoint between them."""
    tell("phase", LOADING)
    Source(run, _CPU.device)
    tell("phase", "taking a step")
    try:
        prove_resumable(run, _CPU)
    except Unsavable as reason:
        tell("unsavable", str(reason))


def _opened(run: Run) -> Program:
    assert run.shipment is not None
    return run.shipment.open()


def _watched(run: Run, tell: Tell) -> Run:
    watched = Run(run.settings, run.specs, run.shipment)
    watched.settings = _WatchedSettings(run.settings, tell)
    return watched


@contextmanager
def _watching(program: Program, tell: Tell, phase: str) -> Iterator[None]:
    def listen(kind: str, name: str) -> None:
        if phase == "being built" or kind != "looked_for":
            tell("made" if kind == "written" and phase == "being built" else kind, name)

    tell("phase", phase)
    known = set(program.modules)
    try:
        with reads.watching(listen):
            yield
    finally:
        # The code worked out these modules' names as it ran, so they count as files that it read.
        for name in sorted(program.modules.keys() - known):
            if (file := location(program.modules[name])) and os.path.isfile(file):
                tell("files", file)


class _WatchedSettings(dict[str, Any]):
    """Tells which settings are looked at."""

    def __init__(self, settings: dict[str, Any], tell: Tell) -> None:
        super().__init__(settings)
        self.tell = tell

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "keys", "copy"):
            self.__iter__()
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[str]:
        for name in super().__iter__():
            self.tell("asked", name)
        return super().__iter__()

    def __getitem__(self, name: str) -> Any:
        self.tell("asked", name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.tell("asked", name)
        return super().get(name, default)


def serve(handle: str) -> None:
    """Answers the sandbox's calls until it goes away."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    torch.set_num_threads(1)
    # Torch loads this for its first optimizer, which takes seconds that no user's code should be blamed for.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    connection = Connection(int(handle))
    while connection.poll(IDLE_SECONDS):
        if isinstance(message := connection.recv(), str):
            received[message] = Blob(message, connection.recv_bytes())
            continue
        folder, environment, request = message
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        try:
            trial, run = pickle.loads(request)
            getattr(sys.modules[__name__], trial)(run, lambda *news: connection.send(news))
            connection.send(("done", None))
        except Exception as error:
            connection.send(("done", _cause(error)))


def _end_with(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _cause(error: Exception) -> str:
    cause = describe(error)[:400]
    if isinstance(error, AttributeError) and isinstance(error.obj, Run):
        cause += f": {suggest(error.name or '', ['channels', *dict.keys(error.obj.settings)])}"
    return f"{place_of(error)}{cause}"
