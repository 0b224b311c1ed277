"""The weights of a run: those that the store kept, or the result of training it again. Nothing is written."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import torch

from parity.compute import measure
from parity.core.files import Files, weights_name
from parity.core.result import Result
from parity.core.run import Run
from parity.errors import UserError
from parity.training.allocator import Trimmer
from parity.training.checkpoints import Checkpoints, Doubtful
from parity.training.engine import Engine
from parity.training.pack import Pack
from parity.training.stepper import StateDict
from parity.training.tracing import work_of
from parity.training.train_loop import train_loop

log = logging.getLogger(__name__)
# Losses that differ by less than this share count as the same curve.
SAME_CURVE = 1e-3
# Below this many multiply-adds a step, more threads save nothing, and one gives the digits that a worker got.
_LEAST_FOR_THREADS = 1e9
_QUICK_STEP_SECONDS = 1e-3


@dataclass(frozen=True)
class Weights:
    state: StateDict
    # How many patterns they were trained on.
    images: int
    moment: Literal["final", "best", "checkpoint", "last finite"]
    # What training again gave, if they weren't kept.
    again: Result | None = None


def kept(run: Run, result: Result, files: Files) -> Weights | None:
    """None for a run that is done and must be trained again."""
    saved = Checkpoints(files)
    if not result.done:
        if step := saved.latest().get(run.id):
            with suppress(Doubtful):
                return Weights(saved.load(run, step)["weights"], step * run.batch_size, "checkpoint")
        raise UserError(f"run {run.id[:8]} is {result.state} and has no checkpoint yet: let `parity run` train it")
    name = weights_name(run.id)
    if name not in files.names("weights"):
        return None
    try:
        state = saved.read(name)
    except Doubtful as reason:
        log.warning("%s is damaged (%s), so its run has to be trained again", name, reason)
        return None
    if result.test and result.beats_chance:
        return Weights(state, result.test.images, "best")
    return Weights(state, run.steps * run.batch_size, "final")


def steps_needed(run: Run, result: Result) -> int:
    """A diverged run is followed through the step whose loss wasn't finite, to see that it happens again."""
    return run.steps if result.diverged_at is None else min(run.steps, result.diverged_at // run.batch_size + 1)


def seconds_alone(run: Run, engine: Engine, in_a_pack: float) -> float:
    """Quick steps are bound by calls, which a pack shares and a lone run doesn't, so a few of them are timed."""
    if in_a_pack / run.steps > _QUICK_STEP_SECONDS:
        return in_a_pack
    with _threads_for(run):
        pack = Pack([run], engine)
        return max(in_a_pack, measure.seconds(lambda: pack.steps(32), engine.device) / 32 * run.steps)


def retrained(run: Run, result: Result, engine: Engine, progress: Callable[[int], None] | None = None) -> Weights:
    """The final weights, or the last ones whose loss was finite. `progress` is told the steps taken so far."""
    wanted = _last_sound_step(run, result)
    with _threads_for(run):
        state, again = _train(run, engine, wanted, steps_needed(run, result), progress)
        # Other rounding can bring a divergence forward. This process repeats itself, so a second pass is enough.
        if _last_sound_step(run, again) < wanted:
            wanted = _last_sound_step(run, again)
            state, _ = _train(run, engine, wanted, wanted, progress)
    return Weights(state, wanted * run.batch_size, "final" if wanted == run.steps else "last finite", again)


def _last_sound_step(run: Run, result: Result) -> int:
    return run.steps if result.diverged_at is None else max(0, result.diverged_at // run.batch_size - 1)


def _train(
    run: Run, engine: Engine, wanted: int, end: int, progress: Callable[[int], None] | None
) -> tuple[StateDict, Result]:
    """Trains for `end` steps, and returns the weights as they were after `wanted`."""
    pack, trimmer = Pack([run], engine), Trimmer()

    def train_to(step: int) -> None:
        for _ in train_loop(pack, step, trimmer):
            if progress:
                progress(pack.step)

    train_to(wanted)
    state = pack.stepper.weights(0).state_dict
    train_to(end)
    return state, pack.members[0].result


@contextmanager
def _threads_for(run: Run) -> Iterator[None]:
    before = torch.get_num_threads()
    if run.batch_size * work_of(run).multiply_adds < _LEAST_FOR_THREADS:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def departure(recorded: Result, again: Result) -> float:
    """The largest relative difference between two curves' losses. Infinite if they end at different points."""
    if recorded.diverged_at != again.diverged_at or len(recorded.curve) != len(again.curve):
        return float("inf")
    pairs = [
        pair
        for old, new in zip(recorded.curve, again.curve, strict=True)
        for pair in ((old.train_loss, new.train_loss), (old.val_loss, new.val_loss))
    ]
    return max((abs(old - new) / max(abs(old), abs(new)) for old, new in pairs if old != new), default=0.0)
