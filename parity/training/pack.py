"""Runs of one architecture taking their steps together."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from parity.core.result import Point
from parity.core.run import Run
from parity.tasks import Batch, Data
from parity.training.engine import Engine
from parity.training.fused.stepper import FusedStepper, fusable_layers
from parity.training.instance import data_of, instances
from parity.training.member import Member, score
from parity.training.plain import PlainStepper
from parity.training.stepper import Snapshot, Stepper, Weights


class Unlike(Exception):
    """The runs' modules differ in a way that their settings didn't show, so each must train on its own."""


class Pack:
    def __init__(self, runs: list[Run], engine: Engine) -> None:
        """Starts each run from its first weights."""
        self.run, self.engine, self.step = runs[0], engine, 0
        self.streams = {stream: data_of(run, engine.device) for stream, run in {r.stream: r for r in runs}.items()}
        self.data = self.streams[self.run.stream]
        self._stream_of = torch.tensor([list(self.streams).index(run.stream) for run in runs], device=engine.device)
        built = instances(runs, engine.device)
        parts, *others = (fusable_layers(instance, self.data, engine) for instance in dict.fromkeys(built))
        if any(other != parts for other in others):
            raise Unlike
        self.stepper: Stepper = (
            FusedStepper(runs, built, parts, self.data, engine)
            if parts
            else PlainStepper(runs, built, self.data, engine)
        )
        self.members = [Member(run) for run in runs]

    def steps(self, count: int) -> Tensor:
        """Takes `count` steps without waiting for the device. Returns their losses, by step and member."""
        size = self.run.batch_size
        losses = self.stepper.steps(*self._batch(lambda data: data.train(self.step * size, count * size)), self.step)
        self.step += count
        return losses

    def advance(self, count: int) -> None:
        """Takes `count` steps, and marks the members whose loss stopped being finite."""
        first = self.step
        for member, losses in zip(self.members, self.steps(count).T.tolist(), strict=True):
            for step, loss in enumerate(losses, first):
                if not math.isfinite(loss):
                    self._diverge(member, step)
                    break
                member.loss_sum += loss

    def evaluate(self) -> None:
        size, images = self.data.validation_size, self.step * self.run.batch_size
        with self.stepper.predicting() as predict:
            scores = score(predict, self.data, self.run, size, lambda *at: self._batch(lambda d: d.validation(*at)))
        for number, (member, validation) in enumerate(zip(self.members, scores, strict=True)):
            if member.diverged:
                continue
            if not math.isfinite(validation.loss):
                self._diverge(member, self.step)
                continue
            curve = member.result.curve
            steps = (images - (curve[-1].images if curve else 0)) // self.run.batch_size
            member.note(images, member.loss_sum / steps, validation, partial(self.stepper.weights, number))
            member.loss_sum = 0.0

    def split_finished(self) -> tuple[list[Member], dict[Run, Snapshot]]:
        """Returns the members that have diverged or taken their last step, and snapshots of the others."""
        ended, rest = [], {}
        for number, member in enumerate(self.members):
            if member.diverged or self.step == self.run.steps:
                member.network = self.stepper.detach(number)
                member.last = None if member.diverged else self.stepper.weights(number)
                ended.append(member)
            else:
                rest[member.run] = self.snapshot(number)
        return ended, rest

    def snapshot(self, number: int) -> Snapshot:
        """Returns all that a member needs to go on in any other pack, as tensors and plain values."""
        member = self.members[number]
        return self.stepper.snapshot(number) | {
            "step": self.step,
            "curve": [tuple(point) for point in member.result.curve],
            "seconds": member.result.seconds,
            "loss_sum": member.loss_sum,
            "best": member.best and (tuple(member.best[0]), *member.best[1]),
        }

    def restore(self, number: int, snapshot: Snapshot) -> None:
        member = self.members[number]
        self.step = snapshot["step"]
        self.stepper.restore(number, snapshot)
        member.result.curve = [Point(*point) for point in snapshot["curve"]]
        member.result.seconds, member.loss_sum = snapshot["seconds"], snapshot["loss_sum"]
        member.best = snapshot["best"] and (Point(*snapshot["best"][0]), Weights(*snapshot["best"][1:]))

    def _diverge(self, member: Member, step: int) -> None:
        # Its state stays "running" until it has been tested, since a report may go out at any moment.
        member.result.diverged_at = step * self.run.batch_size

    def _batch(self, draw: Callable[[Data], Batch]) -> Batch:
        if len(self.streams) == 1:
            inputs, targets = draw(self.data)
            return inputs[None], targets[None]
        all_inputs, all_targets = zip(*map(draw, self.streams.values()), strict=True)
        return torch.stack(all_inputs)[self._stream_of], torch.stack(all_targets)[self._stream_of]
