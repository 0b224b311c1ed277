"""Experiment 2's three regimes and the networks of Experiments 1 and 3, and random draws from them."""

import random

from parity import protocol
from parity.core.run import Run, packable
from parity.training.tracing import work_of

GRID = ["small", "middle", "large"]
NAMES = [*GRID, "exp1", "exp3"]
SMALL_MULTIPLY_ADDS = 100_000


def multiply_adds(run: Run) -> int:
    """Returns the multiply-adds for one image, with direct convolution."""
    total, width = 0, 1
    for _ in range(run.conv_layers):
        total, width = total + 196 * run.kernel_size**2 * width * run.kernels, run.kernels
    width *= 196
    for units in [run.fc_units] * run.fc_layers + [2]:
        total, width = total + width * units, units
    return total


def architectures(name: str, **settings: object) -> list[list[Run]]:
    """Returns the runs of each architecture in a slice, from the cheapest to the dearest."""
    overrides = {setting: [value] for setting, value in settings.items()}
    if name in ("exp1", "exp3"):
        where = {"pretrained": [False]} if name == "exp1" else {"model": ["lstm"]}
        packs = packable(protocol.SWEEPS[name].runs(overrides, where))
        return sorted(packs, key=lambda pack: work_of(pack[0]).multiply_adds)
    packs = sorted(packable(protocol.exp2.runs(overrides)), key=lambda pack: multiply_adds(pack[0]))
    if name == "large":
        # By kernel size first, so that a draw has as many of each as the slice does.
        return sorted((pack for pack in packs if pack[0].kernels == 512), key=lambda pack: pack[0].kernel_size)
    rest = [pack for pack in packs if pack[0].kernels != 512]
    return [pack for pack in rest if (multiply_adds(pack[0]) <= SMALL_MULTIPLY_ADDS) == (name == "small")]


def draw(name: str, count: int, seed: int, **settings: object) -> list[list[Run]]:
    """Draws one architecture at random from each of `count` equal bands, so that a few still span the slice."""
    packs, chance = architectures(name, **settings), random.Random(seed)
    count = min(count, len(packs))
    return [
        chance.choice(packs[len(packs) * band // count : len(packs) * (band + 1) // count]) for band in range(count)
    ]
