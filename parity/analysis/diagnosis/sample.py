"""Chooses the examples on which a run's weights are examined."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from parity.analysis.diagnosis.task_pictures import TaskPictures
from parity.core.randomness import RandomState
from parity.errors import UserError
from parity.tasks import batches, splits
from parity.tasks.data import Indexed
from parity.tasks.source import Source
from parity.training.scoring import most_examples
from parity.training.tracing import module_work

# By default, as many examples as fit this many multiply-adds of one forward pass, within these bounds.
_WORK, _FEWEST, _MOST = 3e11, 64, 2048


@dataclass(frozen=True)
class Sample:
    inputs: Any
    targets: Tensor
    # Whether the run has never met them. Otherwise they are of its training set.
    is_unseen: bool = False
    # Whether they are all of its training set, so that their mean gradient is exact.
    is_whole: bool = False
    # Their indices in the training split, if it has any.
    rows: Tensor | None = None


def sample_of(source: Source, pictures: TaskPictures, count: int | None = None) -> Sample:
    """Returns the task's own choice of examples, or else training examples: of a fixed set, or the next fresh ones."""
    run, split = source.run, source.data.train
    if pictures.training_set:
        check_count(pictures, count)
        return Sample(*pictures.training_set(run), is_whole=True)
    affordable = int(_WORK / max(module_work(run).multiply_adds, 1))
    count = count or max(_FEWEST, min(affordable, most_examples(source, _MOST)))
    if pictures.unseen_examples:
        return Sample(*pictures.unseen_examples(source, count), is_unseen=True)
    size = splits.size_of(split)
    if size is None or isinstance(split, Indexed):
        start, count = (0, min(count, size)) if size else (run.steps, count)
        steps = source.steps(start, -(-count // run.batch_size))
        # Fresh batches may each have a shape of their own, as sequences of several lengths do.
        alike = [batch for batch in steps if _shapes(batch) == _shapes(steps[0])]
        inputs, targets = batches.sliced(batches.joined(alike), slice(count))
        return Sample(inputs, targets, is_unseen=callable(split), is_whole=len(targets) == size)
    rows = torch.randperm(size, generator=torch.Generator().manual_seed(0))[:count].sort().values
    with source.active(), RandomState(0).active():
        inputs, targets = (
            batches.sliced(split, rows) if isinstance(split, tuple) else splits.collate(split, rows.tolist(), "train")
        )
    return Sample(inputs, targets, is_whole=count >= size, rows=rows)


def check_count(pictures: TaskPictures, count: int | None) -> None:
    """Refuses a number of examples for a task that is always examined on its whole training set."""
    if count and pictures.training_set:
        raise UserError(f"leave out --images: {pictures.fitted} is examined on all its training {pictures.noun}")


def _shapes(batch: batches.Batch) -> list[torch.Size]:
    return [part.shape for part in batches.tensors(batch)]
