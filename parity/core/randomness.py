"""The global random generators of torch, NumPy and `random`, as one run sees them."""

import inspect
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType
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
            reseed(self.seed)
            for generator in generators[1:]:
                generator.manual_seed(self.seed)
        # This is where `numpy.random.default_rng()` takes its seed from, when it is given none.
        entropy.randbits = random.getrandbits
        try:
            yield
        finally:
            self.states, entropy.randbits = read(), fresh_bits
            write(before)


def reseed(seed: int, others: Sequence[Any] = ()) -> None:
    """Seeds the global generators on the CPU, and each of the `others` that `generators_in` has found."""
    import numpy
    import torch

    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    for number, generator in enumerate(others, seed + 1):
        if isinstance(generator, numpy.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(number).state
        else:
            (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(number % 2**32)


def generators_in(root: Any, depth: int = 6) -> list[Any]:
    """Returns the random generators that a dataset or a function keeps for itself, as augmentation libraries do."""
    import numpy
    import torch

    kinds = random.Random, numpy.random.Generator, numpy.random.RandomState, torch.Generator
    found: dict[int, Any] = {}
    level = [root]
    for _ in range(depth):
        found |= {id(each): each for each in level if isinstance(each, kinds)}
        level = list({id(part): part for each in level for part in _parts(each)}.values())
    return [each for each in found.values() if not isinstance(each, random.SystemRandom)]


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple | dict):
        # A long one holds examples.
        return () if len(value) > 1000 else value.values() if isinstance(value, dict) else value
    if isinstance(value, FunctionType):
        names = value.__code__.co_names
        return [*inspect.getclosurevars(value).nonlocals.values(), *map(value.__globals__.get, names)]
    if isinstance(value, MethodType | partial):
        return (
            [value.__self__, value.__func__]
            if isinstance(value, MethodType)
            else [value.func, value.args, value.keywords]
        )
    if isinstance(value, type | ModuleType) or not hasattr(value, "__dict__"):
        return ()
    return [*vars(value).values(), *(vars(type(value)).get(name) for name in ("__getitem__", "__call__"))]
