"""Finds mistakes in a user's model and optimizer before anything waits for a worker."""

import re
from collections import defaultdict
from typing import Any

from parity.core.run import Run
from parity.core.settings import show
from parity.errors import UserError
from parity.sweep.selection import spread
from parity.training.tracing import work_of
from parity.user_code import sandbox

_MOST_ARCHITECTURES = 8
_MACHINE = re.compile("cuda|gpu|nvidia|memory|too slow", re.IGNORECASE)
# A step of more multiply-adds than this is left to the workers, which may be far faster.
_MOST_WORK = 3e10


def preflight(runs: list[Run]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Returns why some of these runs fail, and why some can't resume. Each reason comes with what it applies to.

    It refuses a sweep in which no model fits a user's data, unless the reason may lie in this machine.
    """
    failing: dict[str, list[str]] = defaultdict(list)
    unsavable: dict[str, list[str]] = defaultdict(list)
    sound = []
    for run in runs:
        model: Any = run.model_spec.code
        if model and (problem := model.finding(run).problem):
            failing[problem].append(_model(run))
        else:
            sound.append(run)
    if failing and not sound and all(run.task_spec.is_users for run in runs) and not any(map(_MACHINE.search, failing)):
        shape, (problem, culprits) = runs[0].data_shape.inputs, next(iter(failing.items()))
        inputs = f", whose inputs have shape (batch, {', '.join(map(str, shape))})" if shape else ""
        raise UserError(f"{culprits[0]} fails on the task {runs[0].task}{inputs}: {problem}")
    for run in _sample(sound):
        optimizer: Any = run.optimizer_spec and run.optimizer_spec.code
        both = f"{_model(run)}, under the optimizer {run.optimizer},"

        def hear(kind: str, reason: str, culprit: str = both) -> None:
            unsavable[reason].append(culprit)

        if problem := sandbox.call("try_training", run, hear).problem:
            # If it also failed on another network, the optimizer is to blame.
            alone = optimizer and optimizer.finding(run).problem
            failing[problem].append(f"the optimizer {run.optimizer}" if alone else both if optimizer else _model(run))
    return failing, unsavable


def _model(run: Run) -> str:
    sizes = [f"{s.name}={show(run.settings[s.name])}" for s in run.model_spec.own if s.name in run.settings]
    return f"the model {run.model}{' with ' if sizes else ''}{' '.join(sizes)}"


def _sample(runs: list[Run]) -> list[Run]:
    """Returns some architectures of each user's model, and each optimizer on each model."""
    shapes: dict[str, dict[tuple[object, ...], Run]] = defaultdict(dict)
    pairs: dict[object, Run] = {}
    # Pretrained weights would have to be downloaded first.
    for run in (run for run in runs if not run.settings.get("pretrained")):
        work = work_of(run)
        if run.batch_size * work.multiply_adds + 1000 * work.parameters < _MOST_WORK:
            pairs.setdefault(run.specs, run)
            if run.model_spec.code:
                shapes[run.model].setdefault((*run.architecture, run.data_shape), run)
    picked = [found[shape] for found in shapes.values() for shape in spread(list(found), _MOST_ARCHITECTURES)]
    return list(dict.fromkeys([*picked, *pairs.values()]))
