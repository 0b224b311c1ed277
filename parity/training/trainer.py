"""Trains runs to their end: in packs, from checkpoints, and apart from any member that fails."""

import gc
import logging
import math
import platform
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from parity.compute import measure
from parity.core.files import Files
from parity.core.result import Result
from parity.core.run import Run, packable
from parity.core.specs import load
from parity.core.version import code_version
from parity.errors import StoreError, UserError, describe
from parity.printable import printable
from parity.tasks.source import Source
from parity.training.allocator import Trimmer
from parity.training.checkpoints import Checkpoints, Doubtful
from parity.training.conclusion import conclude, is_worth_keeping
from parity.training.engine import Engine
from parity.training.member import Member
from parity.training.pack import Pack, Unlike
from parity.training.plain import FittedNetwork
from parity.training.resuming import prove_resumable
from parity.training.state import Unsavable
from parity.training.stepper import Weights
from parity.training.train_loop import train_loop
from parity.training.width import best_width

log = logging.getLogger(__name__)
# The results that changed, by run id. An empty one only says that training goes on.
Updates = dict[str, Result]


def train(
    runs: list[Run], engine: Engine, files: Files | None = None, checkpoint_seconds: float = 60
) -> Iterator[Updates]:
    """Trains runs that have one `pack_key`, until each is finished, diverged or failed.

    With `files`, runs go on from their checkpoints and write new ones, and weights that beat chance are kept.
    """
    return _Trainer(engine, Checkpoints(files) if files else None, checkpoint_seconds).train(runs)


def train_all(runs: list[Run], engine: Engine, files: Files | None = None) -> dict[str, Result]:
    """The final results of any runs, trained in this process."""
    results: dict[str, Result] = {}
    for pack in packable(runs):
        for updates in train(pack, engine, files):
            results |= updates
    return results


def train_for_weights(run: Run, engine: Engine) -> tuple[Result, Weights | None]:
    """Trains one run in this process. Returns its result, and the weights that were tested or else its last ones."""
    trainer = _Trainer(engine, None, math.inf, kept={})
    *_, updates = trainer.train([run])
    return updates[run.id], (trainer.kept or {}).get(run.id)


def environment(engine: Engine, precision: torch.dtype, method: str) -> dict[str, str]:
    return {
        "code_version": code_version(),
        "torch": str(torch.__version__),
        "host": platform.node(),
        "device": f"{engine.device.type}: {measure.device_name(engine.device)}",
        "effective_precision": str(precision).removeprefix("torch."),
        "method": method,
    }


def _updates(pack: Pack) -> Updates:
    return {member.run.id: member.result for member in pack.members}


class _SetAside(Exception):
    """A checkpoint has been set aside, so its run no longer belongs with those that resume."""


class _Trainer:
    def __init__(
        self,
        engine: Engine,
        checkpoints: Checkpoints | None,
        checkpoint_seconds: float,
        kept: dict[str, Weights | None] | None = None,
    ) -> None:
        # If given, it is filled with each run's weights.
        self.kept = kept
        self.engine, self.checkpoints, self.checkpoint_seconds = engine, checkpoints, checkpoint_seconds
        self.saved = checkpoints.latest() if checkpoints else {}
        self.unsavable: set[str] = set()
        self.width, self.trimmer = 0, Trimmer(engine.host_memory)

    def train(self, runs: list[Run]) -> Iterator[Updates]:
        queue = [runs]
        done: set[str] = set()
        while queue:
            group = [run for run in queue.pop() if run.id not in done]
            if not group:
                continue
            try:
                if len(parts := self._parts(group)) > 1:
                    queue += reversed(parts)
                    continue
                for updates in self._fit(group) if group[0].model_spec.fit else self._train_pack(group):
                    done.update(run_id for run_id, result in updates.items() if result.done)
                    yield updates
                continue
            except StoreError:
                raise
            except _SetAside:
                queue.append(group)
            except Unlike:
                queue += [[run] for run in reversed(group)]
            except Exception as error:
                if self.engine.device.type == "cuda":
                    # This raises if the error broke the CUDA context. The worker must then be replaced,
                    # or it would fail every pack that it is given.
                    torch.cuda.synchronize()
                # Halving finds the member at fault, and is also the cure for running out of memory.
                if len(group) > 1:
                    queue += [group[len(group) // 2 :], group[: len(group) // 2]]
                else:
                    trace = None if isinstance(error, UserError) else printable(traceback.format_exc(), 20_000)
                    yield {group[0].id: Result("failed", error=describe(error), traceback=trace)}
            gc.collect()
            torch.cuda.empty_cache()

    def _parts(self, runs: list[Run]) -> list[list[Run]]:
        """Even groups that can step together: at the same checkpoint, and no wider than is fastest."""
        is_fitted, alike = runs[0].model_spec.fit is not None, defaultdict(list)
        for run in runs:
            alike[run.stream if is_fitted else self.saved.get(run.id)].append(run)
        if is_fitted or len(alike) > 1:
            return list(alike.values())
        # Decided once: a part that was cut to this width must not be cut again as a shorter job.
        self.width = self.width or best_width(runs, self.engine)
        count = -(-len(runs) // self.width)
        return [runs[len(runs) * part // count : len(runs) * (part + 1) // count] for part in range(count)]

    def _fit(self, runs: list[Run]) -> Iterator[Updates]:
        """For models that a solver fits to a fixed set in one go, on a CPU."""
        self.engine, clock = Engine(torch.device("cpu"), torch.float64), time.perf_counter()
        size, fit = runs[0].train_set, load(runs[0].model_spec.fit)
        yield {run.id: Result("running") for run in runs}
        for run, state, method, summary in fit(runs, *Source(runs[0], self.engine.device).draw("train", 0, size)):
            source, network, weights = Source(run, self.engine.device), FittedNetwork(run), Weights(state)
            member = Member(run, source, network=network)
            seen = network.score(weights, source, "train", min(size, source.sizes["validation"]))
            member.note(size, seen.loss, network.score(weights, source, "validation"), partial(Weights, state))
            member.result.summary = summary | {"train_accuracy": seen.means["accuracy"]}
            member.result.environment = environment(self.engine, self.engine.dtype, method)
            member.result.seconds = time.perf_counter() - clock
            yield {run.id: self._conclude(member)}
            clock = time.perf_counter()

    def _train_pack(self, runs: list[Run]) -> Iterator[Updates]:
        run, clock = runs[0], time.perf_counter()
        checkpoints, pack = self.checkpoints, self._start(runs)
        next_checkpoint = clock + self.checkpoint_seconds
        while True:
            self._note_environment(pack)
            yield _updates(pack)
            for evaluated in train_loop(pack, run.steps, self.trimmer):
                now = time.perf_counter()
                for member in pack.members:
                    member.result.seconds += (now - clock) / len(pack.members)
                clock = now
                if pack.step == run.steps or any(member.diverged for member in pack.members):
                    break
                if checkpoints and now >= next_checkpoint:
                    next_checkpoint = self._save(pack, checkpoints)
                yield _updates(pack) if evaluated else {}

            # Again, since the first step decides whether a graph is used.
            self._note_environment(pack)
            ended, rest = pack.split_finished()
            # Its memory is needed for the tests and the probes.
            del pack
            for member in ended:
                yield {member.run.id: self._conclude(member)}
            if not rest:
                return
            clock = time.perf_counter()
            pack = Pack(list(rest), self.engine)
            for number, member in enumerate(pack.members):
                pack.restore(number, rest.pop(member.run))

    def _start(self, runs: list[Run]) -> Pack:
        """Returns a pack at the runs' checkpoints, which are all of one step, or at the start if they have none."""
        if not (self.checkpoints and (step := self.saved.get(runs[0].id))):
            return Pack(runs, self.engine)
        for run in runs:
            if run.shipment:
                with self._doubting(run, step):
                    prove_resumable(run, self.engine)
        pack = Pack(runs, self.engine)
        for number, run in enumerate(runs):
            with self._doubting(run, step):
                snapshot = self.checkpoints.load(run, step)
                try:
                    pack.restore(number, snapshot)
                except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
                    raise error if isinstance(error, torch.OutOfMemoryError) else Doubtful(describe(error)) from None
        return pack

    @contextmanager
    def _doubting(self, run: Run, step: int) -> Iterator[None]:
        try:
            yield
        except (Doubtful, Unsavable) as reason:
            assert self.checkpoints is not None
            self.checkpoints.set_aside(run, step, str(reason))
            self.saved = self.checkpoints.latest()
            raise _SetAside from None

    def _note_environment(self, pack: Pack) -> None:
        where = environment(self.engine, self.engine.matmul_dtype(pack.run), pack.stepper.method)
        for member in pack.members:
            member.result.environment = where | pack.stepper.provenance

    def _save(self, pack: Pack, checkpoints: Checkpoints) -> float:
        """Returns when to save next: later if saving is slow, but never much later than was asked."""
        started = time.perf_counter()
        self.trimmer.between_phases()
        for number, member in enumerate(pack.members):
            run = member.run
            try:
                checkpoints.save(run, pack.step, pack.snapshot(number), self.saved.get(run.id))
                self.saved[run.id] = pack.step
            except Unsavable as reason:
                if run.id not in self.unsavable:
                    log.warning("Run %s gets no checkpoint, so an interruption would set it back: %s.", run.id, reason)
                self.unsavable.add(run.id)
        self.trimmer.between_phases()
        now = time.perf_counter()
        return now + min(max(self.checkpoint_seconds, 30 * (now - started)), 5 * self.checkpoint_seconds)

    def _conclude(self, member: Member) -> Result:
        started = time.perf_counter()
        kept = conclude(member, self.trimmer)
        if self.kept is not None:
            self.kept[member.run.id] = kept
        if kept and self.checkpoints and is_worth_keeping(member, kept):
            self.checkpoints.keep_weights(member.run, kept)
        member.result.state = "diverged" if member.diverged else "finished"
        member.result.seconds += time.perf_counter() - started
        return member.result
