"""What a dry run does with a user's code. Only the process that `sandbox` starts imports this."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import torch

from parity.errors import describe, suggest
from parity.core.code import Program
from parity.core.run import Run
from parity.training.engine import Engine
from parity.training.instance import Instance, data_of, input_dtype
from parity.training.plain import UsersLoop
from parity.training.resuming import prove_resumable
from parity.training.state import Unsavable
from parity.training.tracing import count_work
from parity.user_code import reads
from parity.user_code.ownership import location, place_of
from parity.user_code.sandbox import IDLE_SECONDS

Tell = Callable[[str, Any], None]
_CPU = Engine(torch.device("cpu"))


def try_model(run: Run, tell: Tell) -> None:
    """Builds the model and passes a few examples through it."""
    # It sets the shape of the inputs, whether or not the code looks at it.
    tell("asked", "pre_attention")
    program = _opened(run)
    build, watched = program.functions["model"], Run(run.settings, run.model_spec, run.optimizer_spec)
    watched.settings = _WatchedSettings(run.settings, tell)
    program.functions["model"] = lambda _: build(watched)
    with _watching(program, tell, "being built"):
        instance = Instance(run, program=program)
    data, module = data_of(run, _CPU.device), instance.module
    with _watching(program, tell, "taking a step"), instance.active():
        try:
            module.train()
            work = count_work(module, data.train(0, 2)[0].to(input_dtype(module)))
        # It may count on its batch size.
        except Exception:
            work = count_work(module, data.train(0, watched.batch_size)[0].to(input_dtype(module)))
    tell("work", work)


def try_optimizer(run: Run, tell: Tell) -> None:
    """Builds the optimizer for a small built-in model, and takes one step."""
    tell("asked", "lr")
    program, data = _opened(run), data_of(run, _CPU.device)
    instance = Instance(run, program=program)
    with _watching(program, tell, "being built"):
        loop = UsersLoop(run, instance, data, _CPU)
    with _watching(program, tell, "taking a step"):
        loop.steps(*data.train(0, run.batch_size), 0)


def try_training(run: Run, tell: Tell) -> None:
    """Trains the run for a few steps as a worker would, with a checkpoint between them."""
    tell("phase", "taking a step")
    try:
        prove_resumable(run, _CPU)
    except Unsavable as reason:
        tell("unsavable", str(reason))


def _opened(run: Run) -> Program:
    assert run.shipment is not None
    return run.shipment.open()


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


def serve(handle: int) -> None:
    """Answers the sandbox's calls until it goes away."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    torch.set_num_threads(1)
    # Torch loads this for its first optimizer, which takes seconds that no user's code should be blamed for.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    connection = Connection(handle)
    while connection.poll(IDLE_SECONDS):
        folder, environment, request = connection.recv()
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
