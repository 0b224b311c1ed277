"""Gets a run's weights: those that the store kept, or else by training it again. Nothing is written to the store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import torch

from parity.compute import measure
from parity.core.files import Files
from parity.core.result import Result
from parity.core.run import Run
from parity.errors import UserError
from parity.sweep import forecast
from parity.tasks.source import Source
from parity.training.allocator import Trimmer
from parity.training.checkpoints import Checkpoints, Doubtful
from parity.training.engine import Engine
from parity.training.instance import Instance
from parity.training.pack import Pack
from parity.training.plain import UsersLoop
from parity.training.state import Unsavable
from parity.training.stepper import Weights
from parity.training.tracing import work_of
from parity.training.train_loop import train_loop

# Losses that differ by less than this share count as the same curve.
SAME_CURVE = 1e-3
# Below this many multiply-adds a step, more threads save nothing, and one gives the digits that a worker got.
_LEAST_FOR_THREADS = 1e9
_QUICK_STEP_SECONDS = 1e-3


@dataclass(frozen=True)
class Recovered:
    """A run's weights, and where they come from."""

    weights: Weights
    # How many examples they were trained on.
    images: int
    moment: Literal["final", "best", "checkpoint", "last finite"]
    # What training again gave, if they weren't kept.
    again: Result | None = None


def kept(run: Run, result: Result, files: Files) -> Recovered | None:
    """Returns the weights that the store has, or None if the run is done and must be trained again."""
    saved = Checkpoints(files)
    if not result.done:
        if step := saved.latest().get(run.id):
            with suppress(Doubtful):
                return Recovered(Weights(saved.load(run, step)["weights"]), step * run.batch_size, "checkpoint")
        raise UserError(f"run {run.id[:8]} is {result.state} and has no checkpoint yet: let `parity run` train it")
    if (weights := saved.kept_weights(run.id)) is None:
        return None
    if result.test:
        return Recovered(weights, result.test.images, "best")
    return Recovered(weights, run.steps * run.batch_size, "final")


def steps_needed(run: Run, result: Result) -> int:
    """Returns how far `retrained` trains. It follows a diverged run through the step whose loss wasn't finite."""
    return run.steps if result.diverged_at is None else min(run.steps, result.diverged_at // run.batch_size + 1)


def seconds_to_retrain(run: Run, result: Result, engine: Engine) -> float:
    """Returns a forecast of the time that `retrained` takes on this machine."""
    step = forecast.local_device().seconds(run) / run.steps
    # Quick steps are bound by calls, which a pack shares and a lone run doesn't, so a few of them are timed.
    if step <= _QUICK_STEP_SECONDS:
        with threads_for(run):
            pack = Pack([run], engine)
            step = max(step, measure.seconds(lambda: pack.steps(32), engine.device) / 32)
    return step * steps_needed(run, result)


def retrained(run: Run, result: Result, engine: Engine, progress: Callable[[int], None] | None = None) -> Recovered:
    """Trains a run again, and returns its final weights, or the last ones whose loss was finite.

    `progress` is told the number of steps taken so far.
    """
    wanted = _last_sound_step(run, result)
    with threads_for(run):
        weights, again = _train(run, engine, wanted, steps_needed(run, result), progress)
        # Other rounding can bring a divergence forward. This process repeats itself, so a second pass is enough.
        if _last_sound_step(run, again) < wanted:
            wanted = _last_sound_step(run, again)
            weights, _ = _train(run, engine, wanted, wanted, progress)
    return Recovered(weights, wanted * run.batch_size, "final" if wanted == run.steps else "last finite", again)


def restored(run: Run, weights: Weights, engine: Engine) -> Instance:
    """Builds the run's module with these weights, on the engine's device and in evaluation mode."""
    instance = Instance(run, engine.device)
    # What a user's module holds beside its `state_dict` is numbered as it was after the optimizer had been built.
    if weights.state and instance.program and run.optimizer_spec:
        loop = UsersLoop(instance, Source(run, engine.device), Engine(engine.device))
        try:
            with loop.evaluating():
                loop.load(weights)
        except Unsavable as reason:
            raise UserError(f"the weights of run {run.id[:8]} don't fit its model: {reason}") from None
    else:
        with instance.active():
            instance.module.load_state_dict(weights.state_dict)
    with instance.active():
        instance.move_to(engine)
        instance.module.eval()
    return instance


def _last_sound_step(run: Run, result: Result) -> int:
    return run.steps if result.diverged_at is None else max(0, result.diverged_at // run.batch_size - 1)


def _train(
    run: Run, engine: Engine, wanted: int, end: int, progress: Callable[[int], None] | None
) -> tuple[Weights, Result]:
    """Trains for `end` steps, and returns the weights as they were after `wanted`."""
    pack, trimmer = Pack([run], engine), Trimmer()

    def train_to(step: int) -> None:
        for _ in train_loop(pack, step, trimmer):
            if progress:
                progress(pack.step)

    train_to(wanted)
    weights = pack.stepper.weights(0)
    train_to(end)
    return weights, pack.members[0].result


@contextmanager
def threads_for(run: Run) -> Iterator[None]:
    """Returns a context in which torch uses one thread, as a worker does, unless the run is large."""
    before = torch.get_num_threads()
    if run.batch_size * work_of(run).multiply_adds < _LEAST_FOR_THREADS:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def departure(recorded: Result, again: Result) -> float:
    """Returns the largest relative difference between two curves' losses, or infinity if they end apart."""
    if recorded.diverged_at != again.diverged_at or len(recorded.curve) != len(again.curve):
        return float("inf")
    pairs = [
        pair
        for old, new in zip(recorded.curve, again.curve, strict=True)
        for pair in ((old.train_loss, new.train_loss), (old.val_loss, new.val_loss))
    ]
    return max((abs(old - new) / max(abs(old), abs(new)) for old, new in pairs if old != new), default=0.0)
