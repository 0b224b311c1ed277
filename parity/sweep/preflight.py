"""Finds mistakes in a user's model and optimizer before anything waits for a worker."""

from collections import defaultdict
from typing import Any

from parity.core.run import Run
from parity.core.settings import show
from parity.sweep.selection import spread
from parity.training.tracing import work_of
from parity.user_code import sandbox

_MOST_ARCHITECTURES = 8
# A step of more multiply-adds than this is left to the workers, which may be far faster.
_MOST_WORK = 3e10


def preflight(runs: list[Run]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns why some of these runs fail, and why some can't resume. Each reason comes with what it applies to."""
    failing: dict[str, str] = {}
    unsavable: dict[str, str] = {}
    sound = []
    for run in runs:
        model: Any = run.model_spec.code
        if model and (problem := model.finding(run).problem):
            failing.setdefault(problem, _model(run))
        else:
            sound.append(run)
    for run in _sample(sound):
        optimizer: Any = run.optimizer_spec and run.optimizer_spec.code
        both = f"{_model(run)}, under the optimizer {run.optimizer},"

        def hear(kind: str, reason: str, culprit: str = both) -> None:
            unsavable.setdefault(reason, culprit)

        if problem := sandbox.call("try_training", run, hear).problem:
            # If it also failed on a built-in model, the optimizer is to blame.
            alone = optimizer and optimizer.finding(run).problem
            failing.setdefault(
                problem, f"the optimizer {run.optimizer}" if alone else both if optimizer else _model(run)
            )
    return failing, unsavable


def _model(run: Run) -> str:
    sizes = [f"{s.name}={show(run.settings[s.name])}" for s in run.model_spec.own if s.name in run.settings]
    return f"the model {run.model}{' with ' if sizes else ''}{' '.join(sizes)}"


def _sample(runs: list[Run]) -> list[Run]:
    """Returns some architectures of each user's model, and each optimizer on each model."""
    shapes: dict[str, dict[tuple[object, ...], Run]] = defaultdict(dict)
    pairs: dict[tuple[str, str], Run] = {}
    # Pretrained weights would have to be downloaded first.
    for run in (run for run in runs if not run.settings.get("pretrained")):
        work = work_of(run)
        if run.batch_size * work.multiply_adds + 1000 * work.parameters < _MOST_WORK:
            pairs.setdefault((run.model, run.optimizer), run)
            if run.model_spec.code:
                shapes[run.model].setdefault((*run.architecture, run.channels), run)
    picked = [found[shape] for found in shapes.values() for shape in spread(list(found), _MOST_ARCHITECTURES)]
    return list(dict.fromkeys([*picked, *pairs.values()]))
