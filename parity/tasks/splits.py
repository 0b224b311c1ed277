"""Each kind of split as a stream, in which a batch depends on nothing but its position and a key."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from parity.core.randomness import RandomState, generators_in, reseed
from parity.errors import UserError
from parity.tasks import batches
from parity.tasks.batches import Batch
from parity.tasks.counters import Epochs, key
from parity.tasks.data import Indexed

Context = Callable[[], AbstractContextManager[object]]
# Examples are made this many at a time for an evaluation, whatever a run's batch size, so all runs see the same ones.
EVALUATION_BLOCK = 256
_CPU = torch.device("cpu")


class Stream(Protocol):
    def blocks(self, start: int, count: int) -> list[Batch]:
        """Returns the examples at positions `start` onwards, in as few batches as their shapes are known to allow."""


def is_dataset(split: Any) -> bool:
    return (
        hasattr(split, "__getitem__")
        and hasattr(split, "__len__")
        and not isinstance(split, tuple | list | dict | str)
        and not hasattr(split, "shape")
    )


def checked(split: Any, name: str) -> Any:
    """Returns a user's split in one of four forms: a pair of tensors, a dataset, a function, or an `Indexed`."""
    if isinstance(split, DataLoader | IterableDataset):
        advice = "give its `dataset`" if isinstance(split, DataLoader) else "give a map-style one, or a function"
        raise UserError(f"the {name} split is a {type(split).__name__}, which can't resume at an example: {advice}")
    if isinstance(split, Indexed):
        if name != "train" and not split.size:
            raise UserError(f"the {name} split is Indexed, and needs a size")
    elif not (is_dataset(split) or callable(split)):
        split = batches.as_batch(split, f"the {name} split")
    if size_of(split) == 0:
        raise UserError(f"the {name} split is empty")
    return split


def size_of(split: Any) -> int | None:
    """Returns None for a split that makes fresh examples without end."""
    if isinstance(split, Indexed):
        return split.size
    return len(split[1]) if isinstance(split, tuple) else len(split) if is_dataset(split) else None


def open_stream(
    split: Any, name: str, seed: int, device: torch.device, active: Context, block: int, shuffled: bool
) -> Stream:
    """Returns a checked split as a stream. Whatever makes examples is called for `block` of them at a time."""
    if isinstance(split, Indexed):
        return _Direct(lambda start, count: split.draw(start, count, device), active)
    size = size_of(split)
    order = Epochs(key("order", seed), size, _CPU) if size and shuffled else None

    def rows(start: int, count: int) -> torch.Tensor:
        return order.indices(start, count) if order else torch.arange(start, min(start + count, size or 0))

    def moved(batch: Batch) -> Batch:
        return batches.each(lambda part: part.to(device, non_blocking=True), batch)

    if isinstance(split, tuple):
        return _Direct(lambda start, count: moved(batches.sliced(split, rows(start, count))), active)

    def make(number: int) -> Batch:
        if size is None:
            # With a seed of its own, or it would repeat what the global generator draws.
            made = split(block, torch.Generator().manual_seed(key("generator", seed, number)))
            made = batches.as_batch(made, f"the {name} split's function")
            if len(made[1]) != block:
                raise UserError(f"the {name} split's function was asked for {block} examples and gave {len(made[1])}")
            return moved(made)
        return moved(collate(split, rows(number * block, block).tolist(), name))

    return _Blocks(make, block, seed, generators_in(split), active)


def collate(dataset: Any, rows: list[int], name: str) -> Batch:
    """Returns some items of a dataset as one batch."""
    items = dataset.__getitems__(rows) if hasattr(dataset, "__getitems__") else [dataset[row] for row in rows]
    try:
        pair = default_collate(items)
    except (RuntimeError, TypeError) as error:
        raise UserError(f"the items of the {name} split can't be stacked into a batch: {error}") from None
    # Collating turns a tuple of inputs into a list.
    if isinstance(pair, list) and pair and isinstance(pair[0], list):
        pair[0] = tuple(pair[0])
    return batches.as_batch(pair, f"each item of the {name} split")


class _Direct:
    def __init__(self, draw: Callable[[int, int], Batch], active: Context) -> None:
        self._draw, self._active = draw, active

    def blocks(self, start: int, count: int) -> list[Batch]:
        with self._active():
            return [self._draw(start, count)]


class _Blocks:
    """Examples that a user's code makes, with every generator that it might use seeded by the block's number."""

    def __init__(self, make: Callable[[int], Batch], block: int, seed: int, own: list[Any], active: Context) -> None:
        self._make, self._block, self._seed, self._own, self._active = make, block, seed, own, active

    def blocks(self, start: int, count: int) -> list[Batch]:
        found, size = [], self._block
        with self._seeded():
            for number in range(start // size, -(-(start + count) // size)):
                reseed(key("block", self._seed, number), self._own)
                made, rows = self._make(number), slice(max(start - number * size, 0), start + count - number * size)
                # A copy, since the code may fill the same memory again for the next block.
                found.append(batches.each(torch.clone, batches.sliced(made, rows)))
        return found

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with self._active(), RandomState(0).active():
            yield
