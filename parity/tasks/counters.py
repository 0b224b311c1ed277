"""Random numbers that are a function of a key and a position, and the same on every device."""

import torch
from torch import Tensor

from parity.core.run import digest


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


_STRIDE = _signed(0x9E3779B97F4A7C15)
_ROUNDS = ((30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB)), (31, 1))


def key(*parts: object) -> int:
    return int(digest(*parts), 16) % 2**63


def random_words(stream: int, positions: Tensor) -> Tensor:
    """63 random bits for each position: the SplitMix64 generator of Steele, Lea and Flood, entered anywhere."""
    words = positions * _STRIDE + stream
    for shift, factor in _ROUNDS:
        # torch shifts int64 arithmetically, so the copies of the sign bit are masked off.
        words = (words ^ ((words >> shift) & (2 ** (64 - shift) - 1))) * factor
    return words & (2**63 - 1)


class Epochs:
    """Walks through a fixed set again and again, in a new order each time."""

    def __init__(self, stream: int, size: int, device: torch.device) -> None:
        self.stream, self.size, self.device = stream, size, device
        self._first, self._orders = 0, torch.empty(0, dtype=torch.int64, device=device)

    def indices(self, start: int, count: int) -> Tensor:
        if not self._first <= start <= start + count <= self._first + len(self._orders):
            self._first = start - start % self.size
            end = -(-(start + count) // self.size) * self.size
            words = random_words(self.stream, torch.arange(self._first, end, device=self.device))
            self._orders = words.view(-1, self.size).argsort(dim=1, stable=True).flatten()
        return self._orders[start - self._first :][:count]
