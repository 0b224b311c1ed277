"""Experiment 2's three regimes, and random draws from them."""

import random

from parity import protocol
from parity.runs.run import Run, packable

SMALL_MULTIPLY_ADDS = 100_000


def multiply_adds(run: Run) -> int:
    """For one image, with direct convolution."""
    total, width = 0, 1
    for _ in range(run.conv_layers):
        total, width = total + 196 * run.kernel_size**2 * width * run.kernels, run.kernels
    width *= 196
    for units in [run.fc_units] * run.fc_layers + [2]:
        total, width = total + width * units, units
    return total


def slices(**settings: object) -> dict[str, list[list[Run]]]:
    """The runs of each architecture, by slice. The last slice is a part of the one before."""
    packs = packable(protocol.exp2.runs({name: [value] for name, value in settings.items()}))
    large = [pack for pack in packs if pack[0].kernels == 512]
    rest = [pack for pack in packs if pack[0].kernels != 512]
    return {
        "small": [pack for pack in rest if multiply_adds(pack[0]) <= SMALL_MULTIPLY_ADDS],
        "middle": [pack for pack in rest if multiply_adds(pack[0]) > SMALL_MULTIPLY_ADDS],
        "large": large,
        "large-5-7": [pack for pack in large if pack[0].kernel_size >= 5],
    }


def draw(name: str, count: int, seed: int, **settings: object) -> list[list[Run]]:
    """Architectures at random, one from each of `count` equal bands of size, so that few still span the slice."""
    packs = sorted(slices(**settings)[name], key=lambda pack: multiply_adds(pack[0]))
    chance = random.Random(seed)
    return [
        chance.choice(packs[len(packs) * band // count : len(packs) * (band + 1) // count]) for band in range(count)
    ]
