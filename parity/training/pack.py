"""Runs of one architecture taking their steps together."""

import math
from functools import partial

from torch import Tensor

from parity.core.result import Point
from parity.core.run import Run
from parity.tasks.source import Source
from parity.training.engine import Engine
from parity.training.fused.stepper import FusedStepper, fusable_layers
from parity.training.instance import instances
from parity.training.member import Member
from parity.training.plain import PlainStepper
from parity.training.stepper import Snapshot, Stepper, Weights


class Unlike(Exception):
    """The runs' modules differ in a way that their settings didn't show, so each must train on its own."""


class Pack:
    def __init__(self, runs: list[Run], engine: Engine) -> None:
        """Starts each run from its first weights."""
        self.run, self.engine, self.step = runs[0], engine, 0
        self.members = [Member(run, Source(run, engine.device)) for run in runs]
        built, sources = instances(runs, engine.device), [member.source for member in self.members]
        distinct = dict(zip(built, sources, strict=True))
        parts, *others = (fusable_layers(instance, source, engine) for instance, source in distinct.items())
        if any(other != parts for other in others):
            raise Unlike
        self.stepper: Stepper = (
            FusedStepper(built, sources, parts, engine) if parts else PlainStepper(built, sources, engine)
        )

    def steps(self, count: int) -> Tensor:
        """Takes `count` steps without waiting for the device. Returns their losses, by step and member."""
        losses = self.stepper.steps(self.step, count)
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
        images = self.step * self.run.batch_size
        for number, (member, validation) in enumerate(zip(self.members, self.stepper.validate(), strict=True)):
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
            "learnt": member.result.learnt,
            "best": member.best and (tuple(member.best[0]), *member.best[1]),
        }

    def restore(self, number: int, snapshot: Snapshot) -> None:
        member = self.members[number]
        self.step = snapshot["step"]
        self.stepper.restore(number, snapshot)
        member.result.curve = [Point(*point) for point in snapshot["curve"]]
        member.result.seconds, member.loss_sum = snapshot["seconds"], snapshot["loss_sum"]
        member.result.learnt = snapshot.get("learnt")
        member.best = snapshot["best"] and (Point(*snapshot["best"][0]), Weights(*snapshot["best"][1:]))

    def _diverge(self, member: Member, step: int) -> None:
        # Its state stays "running" until it has been tested, since a report may go out at any moment.
        member.result.diverged_at = step * self.run.batch_size
