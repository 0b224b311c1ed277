"""What a task adds to the diagnosis page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from parity.core.run import Run
from parity.core.specs import load
from parity.tasks.batches import Batch
from parity.tasks.source import Source


@dataclass(frozen=True)
class TaskPictures:
    """The module that a task names as its `pictures` may define any of these. The defaults suit every task."""

    # What the task's examples are called, and what a regression fits.
    noun: str = "examples"
    fitted: str = "the targets"
    # Either of these chooses the examples: the whole training set, or so many that the run has never met.
    training_set: Callable[[Run], Batch] | None = None
    unseen_examples: Callable[[Source, int], Batch] | None = None
    # Names one example, given its input.
    place: Callable[[Tensor], str] | None = None
    # A sentence on what a run's outcome doesn't show, or "".
    caveat: Callable[[Run], str] | None = None
    # (run, inputs, targets, outputs, losses, groups, drawing) -> a picture, its description and its caption, for each.
    # `groups` holds the indices of the "worst" and the "best" examples, and `drawing` is that of `analysis.pages`.
    # A picture is a matplotlib figure, to be yielded inside its `drawing` block, or a PIL image.
    draw: Callable[..., Iterator[tuple[Any, str, str]]] | None = None
    # The batch size to propose where batch norm needs more than one example.
    batch_size: int = 32


def pictures_of(run: Run) -> TaskPictures:
    module = load(run.task_spec.pictures)
    return TaskPictures(**{f.name: getattr(module, f.name) for f in fields(TaskPictures) if hasattr(module, f.name)})
