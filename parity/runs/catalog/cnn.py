"""The small convolutional networks: Experiment 2's grid, and those of the preliminary experiments."""

from functools import reduce
from typing import Any

from parity.runs import work
from parity.runs.catalog.common import DESCENT, IMAGES, PARITY, SIDE, add, with_defaults
from parity.runs.run import Model, Run
from parity.runs.settings import Setting, choice, half_to_double, integer, one_either_way
from parity.runs.work import Work


def _kernel_size(value: Any) -> int:
    size = integer(1, SIDE - 1)(value)
    if size % 2 == 0:
        raise ValueError("it takes an odd number, so that padding is the same on both sides")
    return size


def _nearby_kernel_sizes(size: int) -> list[int]:
    return [other for other in (size - 2, size, size + 2) if 0 < other < SIDE]


_HAS_CONV = ("conv_layers", bool)
CONV_LAYERS = Setting("conv_layers", integer(0, 32), 1, "Convolution layers", nearby=one_either_way)
KERNELS = Setting("kernels", integer(1, 8192), 8, "Kernels in each convolution", _HAS_CONV, half_to_double)
DENSE = (
    Setting("fc_layers", integer(0, 32), 1, "Hidden fully connected layers", nearby=one_either_way),
    Setting("fc_units", integer(1, 2**16), 8, "Units in each of them", ("fc_layers", bool), half_to_double),
)


def _cnn_work(run: Run) -> Work:
    layers, width = [], run.channels
    for _ in range(run.conv_layers):
        layers.append(work.convolution(width, run.kernels, run.kernel_size, SIDE))
        width = run.kernels
    if run.head in (None, "flatten"):
        width *= SIDE**2
    for units in [run.fc_units] * run.fc_layers + [2]:
        layers.append(work.dense(width, units))
        width = units
    return reduce(Work.plus, layers)


def _cnn_label(run: Run) -> str:
    words = []
    if run.conv_layers:
        words.append(f"conv{run.conv_layers}x{run.kernels}k{run.kernel_size}")
        words += [word for word in (run.head, run.init) if word not in ("flatten", "he")]
    if run.fc_layers:
        words.append(f"fc{run.fc_layers}x{run.fc_units}")
    return " ".join(words) or "linear"


add(
    Model(
        "cnn",
        PARITY,
        "parity.models.cnn:grid_cnn",
        own=(
            CONV_LAYERS,
            Setting("kernel_size", _kernel_size, 3, "The side of a kernel", _HAS_CONV, _nearby_kernel_sizes),
            KERNELS,
            *DENSE,
            Setting("head", choice(("flatten", "max", "sum")), "flatten", "How maps become a vector", _HAS_CONV),
            Setting("init", choice(("he",)), "he", "How the first convolution starts", _HAS_CONV),
        ),
        common=DESCENT + IMAGES,
        work=_cnn_work,
        label=_cnn_label,
    )
)


add(
    Model(
        "pooled_cnn",
        PARITY,
        "parity.models.cnn:pooled_cnn",
        own=(
            CONV_LAYERS,
            KERNELS,
            Setting(
                "first_kernels", integer(1, 8192), None, "Kernels in the first convolution", _HAS_CONV, half_to_double
            ),
            *DENSE,
        ),
        common=DESCENT + IMAGES,
    )
)

add(
    Model(
        "handcrafted",
        PARITY,
        "parity.models.handcrafted:handcrafted",
        own=(Setting("init", choice(("handcrafted", "he")), "handcrafted", "The paper's weights, or random ones"),),
        common=DESCENT + with_defaults(IMAGES, encoding="handcrafted"),
    )
)
