"""The small convolutional networks of Experiment 2's grid. They also fit any other task's images."""

import math
from collections import Counter
from functools import reduce
from typing import Any

from parity.compute import LARGEST_SPECTRAL_SIDE
from parity.core import work
from parity.core.run import Run
from parity.core.settings import Setting, choice, half_to_double, integer, one_either_way, share
from parity.core.specs import Model
from parity.core.work import Work

_LARGEST_KERNEL = 13


def _kernel_size(value: Any) -> int:
    size = integer(1, _LARGEST_KERNEL)(value)
    if size % 2 == 0:
        raise ValueError("it takes an odd number, so that padding is the same on both sides")
    return size


def _nearby_kernel_sizes(size: int) -> list[int]:
    return [other for other in (size - 2, size, size + 2) if 0 < other <= _LARGEST_KERNEL]


def _nearby_shifts(shift: float) -> list[float]:
    return [shift * 0.8, min(shift / 0.8, (shift + 1) / 2)]


SIGNED_INITS, SHIFTED_INITS = ("sparse", "signs"), ("sparse", "shifted")
HAS_CONV = ("conv_layers", bool)
CONV_LAYERS = Setting("conv_layers", integer(0, 32), 1, "Convolution layers", nearby=one_either_way)
KERNELS = Setting("kernels", integer(1, 8192), 8, "Kernels in each convolution", HAS_CONV, half_to_double)
DENSE = (
    Setting("fc_layers", integer(0, 32), 1, "Hidden fully connected layers", nearby=one_either_way),
    Setting("fc_units", integer(1, 2**16), 8, "Units in each of them", ("fc_layers", bool), half_to_double),
)


def convolutions(run: Run) -> list[tuple[int, int]]:
    """Returns the number of kernels and their side, for each convolution of a `cnn`."""
    first = (run.kernels, run.kernel_size)
    later = (run.pointwise_kernels, 1) if run.pointwise_kernels else first
    return [later if number else first for number in range(run.conv_layers)]


def _cnn_work(run: Run) -> Work:
    layers, (width, *sides) = [], run.data_shape.inputs or (1,)
    pixels = math.prod(sides)
    # A user's optimizer gets the plain module, which has none of the fast paths.
    fused = bool(run.optimizer_spec and run.optimizer_spec.elementwise)
    spectral = fused and len(set(sides)) == 1 and sides[0] <= LARGEST_SPECTRAL_SIDE
    for kernels, size in convolutions(run):
        layers.append(work.convolution(width, kernels, size, math.isqrt(pixels), spectral))
        width = kernels
    if run.head in (None, "flatten"):
        width *= pixels
    for units in [run.fc_units] * run.fc_layers + [run.data_shape.outputs]:
        layers.append(work.dense(width, units))
        width = units
    if fused and run.kernel_size == 1 and run.head == "flatten" and not run.task_spec.is_users:
        count = run.conv_layers
        layers[: count + 1] = [work.by_colour(layers[:count], layers[count], 1 + 2 * run.channels, pixels)]
    return reduce(Work.plus, layers)


def image_conflict(run: Run) -> str | None:
    """Says why a network of convolutions and dense layers can't take the task's inputs, if it can't."""
    if (shape := run.data_shape.inputs) is None or (run.conv_layers and len(shape) != 3):
        found = "several tensors, or vary in shape" if shape is None else f"of shape {shape}"
        return (
            f"the model {run.model} takes images of shape (channels, height, width), and the inputs of {run.task} are "
            f"{found}: give the grid a model of your own{'' if shape is None else ', or conv_layers=0'}"
        )
    return None


def _cnn_conflict(run: Run) -> str | None:
    if run.task_spec.name == "parity" and not run.task_spec.is_users:
        return None
    if run.init in (*SIGNED_INITS, *SHIFTED_INITS):
        return f"init={run.init} is made for the parity images' patches, and not for the task {run.task}"
    return image_conflict(run)


def _cnn_label(run: Run) -> str:
    words = []
    if run.conv_layers:
        alike = Counter(convolutions(run)).items()
        words.append("conv" + "+".join(f"{count}x{kernels}k{size}" for (kernels, size), count in alike))
        words += [word for word in (run.head, run.init) if word not in ("flatten", "he")]
        if run.init_shift:
            words[-1] += f"({run.init_shift:g})"
    if run.fc_layers:
        words.append(f"fc{run.fc_layers}x{run.fc_units}")
    return " ".join(words) or "linear"


SPECS = [
    Model(
        "cnn",
        f"{__name__}.module:grid_cnn",
        own=(
            CONV_LAYERS,
            Setting("kernel_size", _kernel_size, 3, "The side of a kernel", HAS_CONV, _nearby_kernel_sizes),
            KERNELS,
            Setting(
                "pointwise_kernels",
                integer(1, 8192),
                None,
                "Make each convolution after the first 1×1, with this many kernels",
                ("conv_layers", lambda count: count > 1),
                half_to_double,
            ),
            *DENSE,
            Setting("head", choice(("flatten", "max", "sum")), "flatten", "How maps become a vector", HAS_CONV),
            Setting(
                "init",
                choice(("he", "sparse", "signs", "shifted")),
                "he",
                "How the first convolution starts",
                HAS_CONV,
            ),
            Setting(
                "init_shift",
                share,
                0.6,
                "The share of a perfect match that a first kernel's starting bias takes away",
                ("init", SHIFTED_INITS.__contains__),
                _nearby_shifts,
            ),
        ),
        work=_cnn_work,
        label=_cnn_label,
        conflict=_cnn_conflict,
    )
]
