"""How much work a model is, in units that no machine changes."""

from functools import reduce
from typing import NamedTuple


class Work(NamedTuple):
    """Per image and forward pass, unless a field says otherwise."""

    multiply_adds: float
    # Values that the layers write, which training keeps for the backward pass.
    activations: float
    parameters: float
    layers: int
    # Values that a step holds or writes whatever its batch size: the spectra of convolution weights.
    scratch: float = 0.0
    # Multiply-adds that don't grow with the batch: passes over the weights, or solving an SVM.
    fixed_multiply_adds: float = 0.0
    # Multiply-adds that a processor's vectors spend on nothing, in layers that are narrower than they are.
    idle_multiply_adds: float = 0.0
    # Whether a pack's members share their calls. Other modules run one by one, through autograd.
    fused: bool = False

    def plus(self, other: "Work") -> "Work":
        total = Work(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]
        return total._replace(fused=self.fused and other.fused)


# About as many values as stay in a CPU's cache from one step to the next.
CACHED_VALUES = 2**21
# The numbers of runs that may step together.
WIDTHS = (1, 6, 18)
_LANES = 16


def dense(inputs: int, outputs: int, places: int = 1) -> Work:
    idle = places * inputs * (-outputs % _LANES)
    return Work(places * inputs * outputs, places * outputs, (inputs + 1) * outputs, 1, 0, 0, idle, fused=True)


def by_colour(convolutions: list[Work], first: Work, colours: int, pixels: int) -> Work:
    """1×1 convolutions and the `first` dense layer after them, when they see each colour once and not each pixel."""
    whole, units = reduce(Work.plus, convolutions, first), int(first.activations)
    return dense(pixels * colours, units)._replace(
        parameters=whole.parameters,
        layers=whole.layers,
        # Three products with the dense layer's weights, so narrow that they run at a small share of the full rate.
        fixed_multiply_adds=140 * first.parameters,
    )


def convolution(inputs: int, outputs: int, kernel: int, side: int, spectral: bool = True) -> Work:
    """A same-padded convolution, by the spectral method if that is allowed and needs fewer products."""
    pixels, taps = side**2, kernel**2
    direct = dense(inputs * taps, outputs, pixels)
    products = 1.5 * (side + kernel // 2) ** 2
    # A separable transform takes about 3 * side multiply-adds for each factor, at half the rate of a large product.
    per_image = products * (inputs * outputs + 6 * side * (inputs + outputs))
    if not spectral or 2 * per_image > direct.multiply_adds:
        return direct
    return direct._replace(
        multiply_adds=per_image,
        activations=direct.activations + products * inputs,
        scratch=products * inputs * outputs,
        idle_multiply_adds=0,
    )


def values_touched(work: Work, batch: int) -> float:
    """By one run's step."""
    return batch * work.activations + 4 * work.parameters + work.scratch


def most_in_cache(work: Work, batch: int) -> float:
    """On a CPU, more runs than this never gain by stepping together."""
    return 4 * CACHED_VALUES / values_touched(work, batch)


def widths_up_to(most: float) -> list[int]:
    return [width for width in WIDTHS if width <= max(most, 1)]


def memory_need(work: Work, batch: int) -> float:
    """Bytes that one run holds at its peak, with the hungriest optimizer and room for a snapshot."""
    return 4 * (6 * work.parameters + 3 * batch * work.activations + 1.3 * work.scratch)
