"""Makes a run's optimizer, and applies the settings that any can have: decay, schedule, warm-up and clipping."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from parity.core.run import Run
from parity.core.specs import optimizer_arguments
from parity.errors import UserError


def make_optimizer(build: Callable[..., Any], parameters: list[Any], run: Run) -> tuple[Any, Any]:
    """Returns the optimizer and its scheduler, which may be None."""
    assert run.optimizer_spec is not None
    decay = (
        run.built_in("weight_decay")
        if "weight_decay" not in run.specs.users or not run.optimizer_spec.is_users
        else None
    )
    own = [setting.name for setting in run.optimizer_spec.own]
    positional, named = optimizer_arguments(build, own, decay is not None)
    values = {"run": run} | ({} if "weight_decay" in own else {"weight_decay": decay or 0.0})
    keywords = {name: values[name] if name in values else getattr(run, name) for name in named}
    built = build(parameters, *[run.lr] * positional, **keywords)
    optimizer, scheduler = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if not hasattr(optimizer, "step"):
        raise UserError(
            f"it must return a torch optimizer, or one and a scheduler, but returns {type(optimizer).__name__}"
        )
    if decay is not None and "weight_decay" not in named:
        groups = [group for group in getattr(optimizer, "param_groups", ()) if "weight_decay" in group]
        if not groups:
            raise UserError(f"the optimizer {run.optimizer} has no weight_decay: give its function that argument")
        # A group that has none beside others that do is meant to have none, as biases often are.
        for group in [group for group in groups if group["weight_decay"]] or groups:
            group["weight_decay"] = decay
    return optimizer, scheduler


class Adjustments:
    """A run's schedule, warm-up and clipping. They depend on the step alone, so a checkpoint holds nothing of them."""

    def __init__(self, run: Run) -> None:
        self.schedule, warmup, self.limit = map(run.built_in, ("schedule", "warmup", "clip"))
        self.scales_rate = bool(warmup) or self.schedule != "constant"
        self.steps = run.steps if self.scales_rate else 0
        self.warmup = math.ceil(round(warmup * self.steps, 6)) if warmup < 1 else warmup

    def factor(self, step: int) -> float:
        """Returns the share of the rate for a step, counted from 0. It would reach 0 on the step after the last."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        progress = (step - self.warmup) / max(self.steps - self.warmup, 1)
        return {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[self.schedule]

    def clip(self, parameters: list[Tensor]) -> None:
        if self.limit:
            torch.nn.utils.clip_grad_norm_(parameters, self.limit)

    def step(self, optimizer: Any, step: int, take: Callable[[], object]) -> None:
        """Calls `take`, which steps the optimizer, with its rates scaled for that call alone."""
        if not self.scales_rate:
            take()
            return
        if not (groups := getattr(optimizer, "param_groups", None)):
            raise UserError("schedule and warmup need an optimizer with `param_groups`")
        rates, factor = [group["lr"] for group in groups], self.factor(step)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate * factor
        take()
        for group, rate in zip(groups, rates, strict=True):
            if group["lr"] != rate * factor:
                raise UserError("this optimizer changes its own rate as it steps, so it can't take schedule or warmup")
            group["lr"] = rate
