"""Where the patches of an image lie. No two touch, even at a corner."""

import math
from functools import cache

import torch
from torch import Tensor

from parity.tasks.counters import random_words
from parity.tasks.parity_images import SIDE

# Each patch is offered this many moves.
_ROUNDS = 12


@cache
def paper_layouts(patch_size: int) -> Tensor:
    """Returns every layout of three patches on the paper's image, as the flat indices of their top left pixels."""
    places = torch.arange(SIDE - patch_size + 1)
    corners = torch.cartesian_prod(places, places)
    apart = ((corners[:, None] - corners).abs().amax(-1) > patch_size).triu()
    triples = (apart[:, :, None] & apart[:, None, :] & apart[None]).nonzero()
    return (corners[:, 0] * SIDE + corners[:, 1]).to(torch.uint8)[triples]


def scattered(seeds: Tensor, patches: int, patch_size: int, side: int) -> Tensor:
    """Returns a layout for each random word in `seeds`, as the flat indices of the patches' top left pixels.

    There are too many layouts to list, and drawing until no patches touch would never end on a crowded image. So
    the patches start apart and then take Metropolis steps, under which all layouts tend to be equally likely.
    """
    pitch, places = patch_size + 1, side - patch_size + 1
    # [patch, axis, image], in a small type, which makes the many comparisons below several times faster.
    corners = _on_shelves(seeds, patches, pitch, places).to(torch.int16)
    for number in range(1, _ROUNDS + 1):
        words = _words(seeds, number, patches)
        draws = torch.stack([words, words >> 20], 1) & (2**20 - 1)
        # On a crowded image a jump to anywhere seldom finds room, so every third move is a short one.
        offers = corners + (draws % 3 - 1) if number % 3 == 0 else draws * places >> 20
        # An offer outside the image becomes one to stay.
        offers = offers.clamp(0, places - 1).to(torch.int16)
        for patch, offer in enumerate(offers):
            distances = (corners - offer).abs_().amax(1)
            distances[patch] = pitch
            corners[patch] += (offer - corners[patch]) * (distances.amin(0) >= pitch)
    return (corners[:, 0].long() * side + corners[:, 1]).T


def _on_shelves(seeds: Tensor, patches: int, pitch: int, places: int) -> Tensor:
    """Returns patches in random slots of a few shelves, with random gaps. This fits whenever any layout does."""
    shelves = math.isqrt(patches - 1) + 1
    slots, slack = shelves**2, places - (shelves - 1) * pitch
    gaps, ranks, coin = _words(seeds, 0, 2 * slots + shelves + 1).T.split([slots + shelves, slots, 1], 1)
    starts = (gaps % slack).unflatten(1, (-1, shelves)).sort(2).values
    starts += pitch * torch.arange(shelves, device=seeds.device)
    chosen = ranks.argsort(dim=1, stable=True)[:, :patches]
    down, across = starts[:, 0].gather(1, chosen // shelves), starts[:, 1:].flatten(1).gather(1, chosen)
    # Half of the images have their shelves upright.
    upright = (coin & 1).bool()
    return torch.stack([torch.where(upright, across, down).T, torch.where(upright, down, across).T], 1)


def _words(seeds: Tensor, number: int, count: int) -> Tensor:
    """Returns the `count` random words of one round for each seed, as [word, image]."""
    return random_words(0, seeds + (number * 2**16 + torch.arange(1, count + 1, device=seeds.device))[:, None])
