"""Parity images as a file: arrays to train on elsewhere, or a sheet to look at."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from parity.core.output import check_writable, replacing
from parity.core.run import Run
from parity.errors import UserError
from parity.tasks.parity_images.data import ParityImages

MOST = {".npz": 2_000_000, ".png": 1024}
# Large images lower those counts: arrays hold at most this many values, and a sheet this many pixels.
_MOST_VALUES = {".npz": 1_200_000_000, ".png": 50_000_000}
_VALUES_AT_A_TIME = 2**22
_LEAST_TILE, _GAP, _CAPTION = 112, 12, 20


def write_dataset(run: Run, count: int, path: Path) -> None:
    """Writes the training set of `count` images that `run` would have. Its encoding must be raw."""
    kind = path.suffix.lower()
    if kind not in MOST:
        raise UserError(f"can't tell the format of {path}: end its name in .npz or .png")
    source = ParityImages(run, torch.device("cpu"))
    values = math.prod(source.shape)
    most = min(MOST[kind], _MOST_VALUES[kind] // (values * (_zoom(source.shape[1]) ** 2 if kind == ".png" else 1)))
    if not 1 <= count <= most:
        size = " of this size" if most < MOST[kind] else ""
        raise UserError(f"a {kind} file holds 1 to {most:,} images{size}, not {count:,}")
    check_writable(path)
    images, labels = np.empty((count, *source.shape), np.float32), np.empty(count, np.int64)
    stride = _VALUES_AT_A_TIME // values
    for start in range(0, count, stride):
        part = slice(start, min(start + stride, count))
        images[part], labels[part] = source.train_set(start, part.stop - start)
    with replacing(path) as draft:
        if kind == ".npz":
            np.savez(draft, images=images, labels=labels)
        else:
            sheet(images, [("same", "mixed")[label] for label in labels]).save(draft)


def sheet(images: np.ndarray, captions: list[str]) -> Image.Image:
    """Returns a sheet of enlarged images over their captions. The channels of an image stand side by side."""
    channels, side = images.shape[1], images.shape[2] * _zoom(images.shape[2])
    width, height = channels * (side + 2) + _GAP, side + _CAPTION + _GAP
    columns = math.ceil(math.sqrt(len(images) / channels))
    page = Image.new("L", (columns * width + _GAP, math.ceil(len(images) / columns) * height + _GAP), 225)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(14)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        for channel, pixels in enumerate(image):
            tile = Image.fromarray((255 * pixels).astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST)
            page.paste(tile, (left + channel * (side + 2), top))
        pen.text((left, top + side + 2), caption, fill=0, font=font)
    return page


def _zoom(side: int) -> int:
    """Returns the whole factor by which an image is enlarged on a sheet."""
    return -(-_LEAST_TILE // side)
