"""Fills in what a task's `Data` leaves to the defaults: its loss, its metrics and its objective."""

import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from parity.core.result import ACCURACY, LOSS, Objective
from parity.errors import UserError, suggest
from parity.tasks import losses, splits
from parity.tasks.data import Data

_WAYS = {"min": False, "minimise": False, "minimize": False, "max": True, "maximise": True, "maximize": True}


def completed(data: Any) -> Data:
    """Returns a user's data with checked splits, a loss, and an `Objective`."""
    if not isinstance(data, Data):
        raise UserError(f"a task must return a parity.Data, not {type(data).__name__}")
    given = {"train": data.train, "validation": data.validation} | ({} if data.test is None else {"test": data.test})
    checked = {name: splits.checked(split, name) for name, split in given.items()}
    stream = splits.open_stream(checked["train"], "train", 0, torch.device("cpu"), nullcontext, 64, shuffled=True)
    [(_, targets)] = stream.blocks(0, 64)
    has_labels = not (targets.is_floating_point() or targets.is_complex())
    if not hasattr(data.metrics, "items"):
        raise UserError('metrics takes functions by name, as in metrics={"mae": mae}')
    metrics = ({"accuracy": losses.accuracy} if has_labels else {}) | dict(data.metrics)
    for name, metric in [*metrics.items(), ("loss", data.loss or len)]:
        if not callable(metric):
            raise UserError(f"{name} must be a function of (outputs, targets), not {metric!r}")
    for name in metrics:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .\-]{0,99}(?<! )", name) or name == "loss":
            raise UserError(f"a metric can't be named {name!r}: use letters, digits and _, and not the name loss")
    loss = data.loss or (losses.CrossEntropy() if has_labels else losses.SquaredError())
    default = ACCURACY if has_labels else LOSS
    objective = default if data.objective is None else _objective(data.objective, metrics, targets)
    return replace(data, **checked, loss=loss, metrics=metrics, objective=objective)


def _objective(text: Any, metrics: dict[str, Callable[..., Any]], targets: Tensor) -> Objective:
    if not isinstance(text, str):
        raise UserError(f'objective takes the name of a score, as in "val_loss" or "min val_mae", not {text!r}')
    first, _, rest = text.strip().partition(" ")
    way, name = (_WAYS[first.lower()], rest.strip()) if first.lower() in _WAYS and rest else (None, text.strip())
    name = name if name in metrics else name.removeprefix("val_")
    if name.startswith("test_") and name not in metrics:
        raise UserError(f"the objective can't be {name}, since a test set must not choose between runs")
    if name != "loss" and name not in metrics:
        raise UserError(
            f"the objective {text!r} is no score: {suggest(f'val_{name}', [f'val_{n}' for n in ('loss', *metrics)])}"
        )
    if way is None:
        way = name == "accuracy" if name in ("loss", "accuracy") else _rises_when_right(metrics[name], targets)
    if way is None:
        raise UserError(f'say which way {name} is better, as objective="min val_{name}" or objective="max val_{name}"')
    return Objective(f"val_{name}", way)


def _rises_when_right(metric: Callable[..., Any], targets: Tensor) -> bool | None:
    """Says whether perfect outputs score higher than others' do, or None if the metric takes no outputs that we try."""
    if targets.is_floating_point():
        forms = [targets, targets[..., None]]
    else:
        forms = [10.0 * F.one_hot(targets.clamp(min=0), max(2, int(targets.max()) + 1))]
    for perfect in forms:
        # The outputs of the user's model may have any other form.
        with suppress(Exception):
            right, wrong = (torch.as_tensor(metric(each.clone(), targets)) for each in (perfect, perfect.roll(1, 0)))
            if right.numel() == len(targets) and (gap := float(right.double().mean() - wrong.double().mean())):
                return None if gap != gap else gap > 0
    return None
