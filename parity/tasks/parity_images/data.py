"""The parity images: black and white patches on grey, labelled 1 if their parities differ."""

import itertools
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from parity.core import chance
from parity.core.result import ACCURACY
from parity.core.run import Run
from parity.errors import UserError
from parity.tasks.batches import Batch
from parity.tasks.counters import Epochs, key, random_words
from parity.tasks.data import Data, Indexed
from parity.tasks.losses import CrossEntropy, accuracy
from parity.tasks.parity_images import PATCHES, SIDE
from parity.tasks.parity_images.layouts import paper_layouts, scattered

# Black, background, white.
ENCODINGS = {"centered": (-1.0, 0.0, 1.0), "raw": (0.0, 0.5, 1.0), "handcrafted": (1.0, -100.0, 2.0)}
# For each label, six equally likely parity triples.
_PARITIES = [(0, 0, 0), (1, 1, 1)] * 3 + [p for p in itertools.product((0, 1), repeat=3) if 0 < sum(p) < 3]


def split_patches(patch_size: int, share: float, seed: int) -> tuple[Tensor, int]:
    """Returns a row for each parity with its patches in a random order, and how many at its start are withheld."""
    count = 2 ** (patch_size**2 - 1)
    words = random_words(key("withheld", patch_size, seed), torch.arange(2 * count))
    return words.view(2, count).argsort(dim=1, stable=True), min(max(round(share * count), 1), count - 1)


def parity_images(run: Run) -> Data:
    """Returns a run's images, which are made on whichever device asks for them."""
    on = cache(partial(ParityImages, run))
    tested = chance.TEST_IMAGES_PER_EVAL_IMAGE * run.eval_images
    return Data(
        train=Indexed(lambda start, count, device: on(device).train(start, count)),
        validation=Indexed(lambda start, count, device: on(device).validation(start, count), run.eval_images),
        test=Indexed(lambda start, count, device: on(device).test(start, count), tested, fresh=True),
        loss=TwoClassEntropy(),
        metrics={"accuracy": accuracy},
        objective=ACCURACY,
        chance=0.5,
        colours=colours(run),
    )


def colours(run: Run) -> Tensor:
    """Returns every value that a pixel can have. Patches don't overlap, so at most one of its channels isn't grey."""
    black, background, white = ENCODINGS[run.built_in("encoding")]
    marks = [(None, 0), *itertools.product(range(run.channels), (black, white))]
    return torch.tensor(
        [[value if channel == marked else background for channel in range(run.channels)] for marked, value in marks]
    )


def encoded(run: Run, images: Tensor) -> Tensor:
    """Returns images with the values 0, 0.5 and 1, as `parity dataset` writes them, in the form that `run` sees."""
    shape = ("count", *(run.data_shape.inputs or ()))
    if not isinstance(images, Tensor):
        raise UserError(f"this run takes one array of images, of shape {shape}: pass the file's `images` alone")
    if images.shape[1:] != shape[1:]:
        raise UserError(
            f"this run takes images of shape {shape}, not {tuple(images.shape)}: "
            "write them with the run's own options, such as --pre-attention, --patches and --image-size"
        )
    if not torch.isin(2 * images, torch.arange(3)).all():
        raise UserError("the images must hold only the values 0, 0.5 and 1, as `parity dataset` writes them")
    return torch.tensor(ENCODINGS[run.built_in("encoding")])[(2 * images).long()]


class TwoClassEntropy(CrossEntropy):
    """With two classes, cross-entropy needs only the margin, which is much cheaper than a softmax."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -F.logsigmoid((outputs[..., 1] - outputs[..., 0]) * (2 * targets - 1))

    def packed(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        sign = 2 * targets - 1
        margin = (outputs[..., 1] - outputs[..., 0]) * sign
        gradient = torch.sigmoid(-margin) * sign
        return -F.logsigmoid(margin), torch.stack([gradient, -gradient], -1)

    def check(self, outputs: Tensor, targets: Tensor, wanted: int) -> None:
        if outputs.shape != (len(targets), 2):
            raise UserError(f"the model must return shape (batch, 2), but returns {tuple(outputs.shape)}")


class ParityImages:
    """A run's images, where image i of a stream depends on nothing but the stream and i.

    Pre-attention and the encoding change how an image is shown, not which image it is, so runs that
    differ only in those, or in `label_noise`, see the same patches in the same places.

    With `withheld_patches`, validation and test images hold only patches that no training image does.
    """

    def __init__(self, run: Run, device: torch.device) -> None:
        self.device, self.channels = device, run.channels
        self.black, self.background, self.white = ENCODINGS[run.built_in("encoding")]
        count, size, side, train_set = map(run.built_in, ("patches", "patch_size", "image_size", "train_set"))
        self._count, self._size, self._side = count, size, side
        self.shape = (self.channels, side, side)
        is_papers = (count, side) == (PATCHES, SIDE)
        identity = (size, run.seed) if is_papers else (size, run.seed, count, side)
        self._train, self._validation, self._flips, order = (
            key(name, *identity) for name in ("train", "validation", "flips", "order")
        )
        self._test, self._noise = key("test", run.id), run.built_in("label_noise")
        self._epochs = None if train_set == "unlimited" else Epochs(order, train_set, device)
        self._layouts = paper_layouts(size).to(device) if is_papers else None
        self._orders = torch.tensor(list(itertools.permutations(range(PATCHES))), device=device)
        self._parities = torch.tensor(_PARITIES, device=device)
        self._free_pixels = torch.arange(size**2 - 1, device=device)
        within = [row * side + column for row in range(size) for column in range(size)]
        offsets = [[patch % self.channels * side**2 + pixel for pixel in within] for patch in range(count)]
        self._offsets = torch.tensor(offsets, device=device)
        self._patches, self._withheld = None, 0
        if share := run.built_in("withheld_patches"):
            patches, self._withheld = split_patches(size, share, run.seed)
            self._patches = patches.to(device)

    def train(self, start: int, count: int) -> Batch:
        if self._epochs:
            return self._training(self._epochs.indices(start, count), balanced=True)
        return self._training(self._positions(start, count), balanced=False)

    def train_set(self, start: int, count: int) -> Batch:
        """Returns part of a fixed training set, before any shuffle. A smaller set is the start of a larger one."""
        return self._training(self._positions(start, count), balanced=True)

    def validation(self, start: int, count: int) -> Batch:
        return self._draw(self._validation, self._positions(start, count), balanced=True, unseen=self._count)

    def test(self, start: int, count: int, unseen: int | None = None) -> Batch:
        """Returns test images. If patches are withheld, `unseen` of each image's are among them, by default all."""
        unseen = self._count if unseen is None else unseen
        # Independent labels make the score of a network that knows nothing exactly binomial.
        return self._draw(self._test, self._positions(start, count), balanced=False, unseen=unseen)

    def _positions(self, start: int, count: int) -> Tensor:
        return torch.arange(start, start + count, device=self.device)

    def _training(self, indices: Tensor, balanced: bool) -> Batch:
        images, labels = self._draw(self._train, indices, balanced)
        if self._noise:
            # By the image's index and not by its place in an epoch, so that a fixed set keeps its wrong labels.
            labels = labels ^ (random_words(self._flips, indices) >> 10 < round(self._noise * 2**53))
        return images, labels

    def _draw(self, stream: int, indices: Tensor, balanced: bool, unseen: int = 0) -> Batch:
        # An image takes a random word for its label, one for its arrangement, and one for each patch.
        width = 2 + self._count
        slots = indices[:, None] * width + torch.arange(width, device=self.device)
        if balanced:
            # Images 2i and 2i + 1 share one coin and read it in opposite ways.
            slots[:, 0] = (indices & -2) * width
        words = random_words(stream, slots)
        labels = (words[:, 0] ^ indices) & 1
        parities, corners = self._arrangement(words[:, 1], labels)

        patches = words[:, 2:]
        if self._patches is not None:
            ranks = self._withheld + patches % (self._patches.shape[1] - self._withheld)
            ranks[:, :unseen] = patches[:, :unseen] % self._withheld
            patches = self._patches[parities, ranks]

        # All pixels but the last are free, and the last one settles the parity.
        free = (patches[..., None] >> self._free_pixels) & 1
        is_black = torch.cat([free, ((free.sum(-1) + parities) & 1)[..., None]], -1)
        pixels = is_black.float() * (self.black - self.white) + self.white
        images = torch.full((len(indices), *self.shape), self.background, device=self.device)
        images.flatten(1).scatter_(1, (corners[..., None] + self._offsets).flatten(1), pixels.flatten(1))
        return images, labels

    def _arrangement(self, words: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each patch's parity, drawn evenly among those that fit the label, and its top left pixel."""
        if self._layouts is not None:
            shuffle, layout = words % 36, words // 36 % len(self._layouts)
            corners = self._layouts.index_select(0, layout).gather(1, self._orders.index_select(0, shuffle // 6))
            return self._parities.index_select(0, 6 * labels + shuffle % 6), corners
        # The parities are the bits of a number, and they agree only in the lowest and the highest.
        highest = 2**self._count - 1
        bits = torch.where(labels == 0, (words & 1) * highest, 1 + words % (highest - 1))
        parities = (bits[:, None] >> torch.arange(self._count, device=self.device)) & 1
        return parities, scattered(words, self._count, self._size, self._side)
