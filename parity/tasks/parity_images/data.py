"""The parity images: three black and white patches on grey, labelled 1 if their parities differ."""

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
from parity.tasks.parity_images import SIDE

# Black, background, white.
ENCODINGS = {"centered": (-1.0, 0.0, 1.0), "raw": (0.0, 0.5, 1.0), "handcrafted": (1.0, -100.0, 2.0)}
# For each label, six equally likely parity triples.
_PARITIES = [(0, 0, 0), (1, 1, 1)] * 3 + [p for p in itertools.product((0, 1), repeat=3) if 0 < sum(p) < 3]
_WORDS_PER_IMAGE = 5


@cache
def layouts(patch_size: int) -> Tensor:
    """Every set of three patches that don't touch, as the flat indices of their top left pixels."""
    places = torch.arange(SIDE - patch_size + 1)
    corners = torch.cartesian_prod(places, places)
    apart = ((corners[:, None] - corners).abs().amax(-1) > patch_size).triu()
    triples = (apart[:, :, None] & apart[:, None, :] & apart[None]).nonzero()
    return (corners[:, 0] * SIDE + corners[:, 1]).to(torch.uint8)[triples]


def split_patches(patch_size: int, share: float, seed: int) -> tuple[Tensor, int]:
    """For each parity, all its patches in a random order, and how many at the start of each row are withheld."""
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
    black, background, white = ENCODINGS[run.encoding]
    marks = [(None, 0), *itertools.product(range(run.channels), (black, white))]
    return torch.tensor(
        [[value if channel == marked else background for channel in range(run.channels)] for marked, value in marks]
    )


def encoded(run: Run, images: Tensor) -> Tensor:
    """Returns images with the values 0, 0.5 and 1, as `parity dataset` writes them, in the form that `run` sees."""
    if images.ndim != 4 or images.shape[1:] != run.input_shape:
        raise UserError(
            f"this run takes images of shape {('count', *run.input_shape)}, not {tuple(images.shape)}: "
            "write them with the run's own options, such as --pre-attention"
        )
    if not torch.isin(2 * images, torch.arange(3)).all():
        raise UserError("the images must hold only the values 0, 0.5 and 1, as `parity dataset` writes them")
    return torch.tensor(ENCODINGS[run.encoding])[(2 * images).long()]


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
    """Image i of a stream depends on nothing but the stream and i.

    Pre-attention and the encoding change how an image is shown, not which image it is, so runs that
    differ only in those see the same patches in the same places.

    With `withheld_patches`, validation and test images hold only patches that no training image does.
    """

    def __init__(self, run: Run, device: torch.device) -> None:
        self.device, self.channels = device, run.channels
        self.shape = (run.channels, SIDE, SIDE)
        self.black, self.background, self.white = ENCODINGS[run.encoding]
        size = run.patch_size
        self._train, self._validation, order = (key(name, size, run.seed) for name in ("train", "validation", "order"))
        self._test = key("test", run.id)
        self._epochs = None if run.train_set == "unlimited" else Epochs(order, run.train_set, device)
        self._layouts = layouts(size).to(device)
        self._orders = torch.tensor(list(itertools.permutations(range(3))), device=device)
        self._parities = torch.tensor(_PARITIES, device=device)
        self._free_pixels = torch.arange(size**2 - 1, device=device)
        within = [row * SIDE + column for row in range(size) for column in range(size)]
        offsets = [[patch % self.channels * SIDE**2 + pixel for pixel in within] for patch in range(3)]
        self._offsets = torch.tensor(offsets, device=device)
        self._patches, self._withheld = None, 0
        if share := run.built_in("withheld_patches"):
            patches, self._withheld = split_patches(size, share, run.seed)
            self._patches = patches.to(device)

    def train(self, start: int, count: int) -> Batch:
        if self._epochs:
            return self._draw(self._train, self._epochs.indices(start, count), balanced=True)
        return self._draw(self._train, self._positions(start, count), balanced=False)

    def train_set(self, start: int, count: int) -> Batch:
        """Part of a fixed training set, before any shuffle. A smaller set is the start of a larger one."""
        return self._draw(self._train, self._positions(start, count), balanced=True)

    def validation(self, start: int, count: int) -> Batch:
        return self._draw(self._validation, self._positions(start, count), balanced=True, unseen=3)

    def test(self, start: int, count: int, unseen: int = 3) -> Batch:
        """If patches are withheld, `unseen` of each image's three are among them."""
        # Independent labels make the score of a network that knows nothing exactly binomial.
        return self._draw(self._test, self._positions(start, count), balanced=False, unseen=unseen)

    def _positions(self, start: int, count: int) -> Tensor:
        return torch.arange(start, start + count, device=self.device)

    def _draw(self, stream: int, indices: Tensor, balanced: bool, unseen: int = 0) -> Batch:
        slots = indices[:, None] * _WORDS_PER_IMAGE + torch.arange(_WORDS_PER_IMAGE, device=self.device)
        if balanced:
            # Images 2i and 2i + 1 share one coin and read it in opposite ways.
            slots[:, 0] = (indices & -2) * _WORDS_PER_IMAGE
        words = random_words(stream, slots)
        labels = (words[:, 0] ^ indices) & 1
        shuffle, layout = words[:, 1] % 36, words[:, 1] // 36 % len(self._layouts)
        parities = self._parities.index_select(0, 6 * labels + shuffle % 6)
        corners = self._layouts.index_select(0, layout).gather(1, self._orders.index_select(0, shuffle // 6))

        patches = words[:, 2:]
        if self._patches is not None:
            ranks = self._withheld + patches % (self._patches.shape[1] - self._withheld)
            ranks[:, :unseen] = patches[:, :unseen] % self._withheld
            patches = self._patches[parities, ranks]

        # All pixels but the last are free, and the last one settles the parity.
        free = (patches[..., None] >> self._free_pixels) & 1
        is_black = torch.cat([free, ((free.sum(-1) + parities) & 1)[..., None]], -1)
        pixels = is_black.float() * (self.black - self.white) + self.white
        images = torch.full((len(indices), self.channels * SIDE**2), self.background, device=self.device)
        images.scatter_(1, (corners[..., None] + self._offsets).flatten(1), pixels.flatten(1))
        return images.view(-1, *self.shape), labels
