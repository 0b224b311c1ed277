"""The global random generators of torch, NumPy and `random`, as one run sees them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class RandomState:
    """Random streams that start from a seed, and go on from where they were each time that they are active."""

    def __init__(self, seed: int, cuda: bool = False) -> None:
        self.seed, self.cuda = seed, cuda
        self.states: tuple[Any, ...] | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes these the global streams for the length of the block, and then puts the earlier ones back."""
        # Imported here, since commands that don't train start without them.
        import numpy
        import torch

        generators = [torch.default_generator]
        if self.cuda:
            index = torch.cuda.current_device()
            generators.append(torch.cuda.default_generators[index])

        def read() -> tuple[Any, ...]:
            return random.getstate(), numpy.random.get_state(), *(each.get_state() for each in generators)

        def write(states: tuple[Any, ...]) -> None:
            random.setstate(states[0])
            numpy.random.set_state(states[1])
            for generator, state in zip(generators, states[2:], strict=False):
                generator.set_state(state.cpu())

        entropy: Any = numpy.random.bit_generator
        before, fresh_bits = read(), entropy.randbits
        if self.states:
            write(self.states)
        else:
            random.seed(self.seed)
            numpy.random.seed(self.seed % 2**32)
            for generator in generators:
                generator.manual_seed(self.seed)
        # This is where `numpy.random.default_rng()` takes its seed from, when it is given none.
        entropy.randbits = random.getrandbits
        try:
            yield
        finally:
            self.states, entropy.randbits = read(), fresh_bits
            write(before)
