"""Goes over a user's data once, to hash it and to find what is wrong with it before any run trains."""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from parity.errors import UserError
from parity.tasks import batches, splits
from parity.tasks.batches import Batch
from parity.tasks.data import Data
from parity.tasks.losses import CrossEntropy

# Of a split with no end, and of one that is larger than any that is loaded example by example.
_FRESH_EXAMPLES, _MOST_EXAMPLES = 1024, 10**7
_CPU = torch.device("cpu")


@dataclass
class Survey:
    """What one split holds."""

    checksum: str
    # For each input and then the targets: the shape of one example, or None if that varies, and whether it is floats.
    forms: list[tuple[list[int] | None, bool]]
    # Of the targets, if they are labels.
    lowest: int
    highest: int
    is_one_tensor: bool


def survey(split: Any, name: str) -> Survey:
    """Raises a `UserError` if a split holds NaNs, or gives other examples when it is asked again."""
    checksum, shapes, lowest, highest, position = hashlib.sha256(), set(), 0, 0, 0
    for block in _blocks(split, name):
        parts = batches.tensors(block)
        if position == 0 and not isinstance(split, tuple):
            again = batches.tensors(next(_blocks(split, name)))
            if not all(
                a.shape == b.shape and torch.allclose(a, b, 0, 0, True) for a, b in zip(parts, again, strict=True)
            ):
                raise UserError(
                    f"the {name} split gives other examples each time, even when seeded, so no run on it "
                    "could resume: draw from the generator that it is given, or from torch's, NumPy's or `random`"
                )
        for part in parts:
            # A later input may be an attention mask, which holds -inf.
            is_mask = part is not parts[0] and part is not parts[-1]
            _refuse_nans(part, "targets" if part is parts[-1] else "inputs", name, position, is_mask)
            checksum.update(f"{part.dtype}{tuple(part.shape)}".encode())
            checksum.update(part.to_dense().contiguous().view(-1).view(torch.uint8).numpy())  # type: ignore[arg-type]
        shapes.add(tuple(tuple(part.shape[1:]) for part in parts))
        if not (parts[-1].is_floating_point() or parts[-1].is_complex()):
            lowest, highest = min(lowest, int(parts[-1].min())), max(highest, int(parts[-1].max()))
        position += len(parts[-1])
    varied = zip(zip(*shapes, strict=True), parts, strict=True)
    forms = [(list(seen[0]) if len(set(seen)) == 1 else None, part.is_floating_point()) for seen, part in varied]
    return Survey(checksum.hexdigest(), forms, lowest, highest, isinstance(block[0], Tensor))


def compare(data: Data, surveys: dict[str, Survey]) -> None:
    """Raises a `UserError` if the splits are of different kinds, or the labels don't suit the default loss."""
    train = surveys["train"].forms
    for name, found in surveys.items():
        if [floats for _, floats in found.forms] != [floats for _, floats in train]:
            raise UserError(
                f"the {name} split and the train split differ in their number of inputs, or in which tensors are floats"
            )
        if isinstance(data.loss, CrossEntropy) and found.lowest < 0:
            raise UserError(
                f"the {name} split has the label {found.lowest}, and labels must count from 0: "
                "renumber them, give targets that are floats, or give Data a loss"
            )


def sketch(data: Data) -> list[float]:
    """Returns a few sums that tell two copies of the data apart, unless they differ only by rounding."""
    sums = []
    for split in (data.train, data.validation, data.test):
        if type(split) is tuple:
            for part in batches.tensors(split):
                rows = part.reshape(len(part), -1).abs()[:: -(-part.numel() // 2**22)].sum(1, dtype=torch.float64)
                sums += [len(part), float(rows.nan_to_num(0, 0, 0) @ torch.linspace(1, 2, len(rows), dtype=rows.dtype))]
    return sums


def _blocks(split: Any, name: str) -> Iterator[Batch]:
    size, block = min(splits.size_of(split) or _FRESH_EXAMPLES, _MOST_EXAMPLES), splits.EVALUATION_BLOCK
    if type(split) is tuple:
        example = sum(part[0].numel() for part in batches.tensors(split))
        yield from batches.pieces(batches.each(Tensor.cpu, split), max(1, 2**22 // example))
        return
    stream = splits.open_stream(split, name, 0, _CPU, nullcontext, block, shuffled=False)
    for start in range(0, size, block):
        yield from stream.blocks(start, min(block, size - start))


def _refuse_nans(part: Tensor, kind: str, name: str, position: int, is_mask: bool) -> None:
    if part.is_floating_point() and (bad := part.isnan() | part.isposinf() if is_mask else ~part.isfinite()).any():
        row = position + int(bad.reshape(len(bad), -1).any(1).nonzero()[0])
        what = "NaN" if part.isnan().any() else "an infinity"
        raise UserError(
            f"the {kind} of the {name} split hold {what}, first in example {row:,}: drop or fill those values"
        )
