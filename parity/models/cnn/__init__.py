"""The small convolutional networks: Experiment 2's grid, and those of the preliminary experiments."""

from collections import Counter
from functools import reduce
from typing import Any

from parity.core import work
from parity.core.registry import DESCENT, IMAGES, PARITY, SIDE, add, with_defaults
from parity.core.run import Model, Run
from parity.core.settings import Setting, choice, half_to_double, integer, one_either_way, real
from parity.core.work import Work


def _kernel_size(value: Any) -> int:
    size = integer(1, SIDE - 1)(value)
    if size % 2 == 0:
        raise ValueError("it takes an odd number, so that padding is the same on both sides")
    return size


def _nearby_kernel_sizes(size: int) -> list[int]:
    return [other for other in (size - 2, size, size + 2) if 0 < other < SIDE]


def _share(value: Any) -> float:
    if not 0 < (share := real(value)) < 1:
        raise ValueError("it takes a share above 0 and below 1, such as 0.25")
    return share


def _nearby_shifts(shift: float) -> list[float]:
    return [shift * 0.8, min(shift / 0.8, (shift + 1) / 2)]


SIGNED_INITS, SHIFTED_INITS = ("sparse", "signs"), ("sparse", "shifted")
_HAS_CONV = ("conv_layers", bool)
CONV_LAYERS = Setting("conv_layers", integer(0, 32), 1, "Convolution layers", nearby=one_either_way)
KERNELS = Setting("kernels", integer(1, 8192), 8, "Kernels in each convolution", _HAS_CONV, half_to_double)
DENSE = (
    Setting("fc_layers", integer(0, 32), 1, "Hidden fully connected layers", nearby=one_either_way),
    Setting("fc_units", integer(1, 2**16), 8, "Units in each of them", ("fc_layers", bool), half_to_double),
)


def convolutions(run: Run) -> list[tuple[int, int]]:
    """The number of kernels and their side, for each convolution of a `cnn`."""
    first = (run.kernels, run.kernel_size)
    later = (run.pointwise_kernels, 1) if run.pointwise_kernels else first
    return [later if number else first for number in range(run.conv_layers)]


def _cnn_work(run: Run) -> Work:
    layers, width = [], run.channels
    # A user's optimizer gets the plain module, which has none of the fast paths.
    fused = bool(run.optimizer_spec and run.optimizer_spec.elementwise)
    for kernels, size in convolutions(run):
        layers.append(work.convolution(width, kernels, size, SIDE, spectral=fused))
        width = kernels
    if run.head in (None, "flatten"):
        width *= SIDE**2
    for units in [run.fc_units] * run.fc_layers + [2]:
        layers.append(work.dense(width, units))
        width = units
    if fused and run.kernel_size == 1 and run.head == "flatten":
        count = run.conv_layers
        layers[: count + 1] = [work.by_colour(layers[:count], layers[count], 1 + 2 * run.channels, SIDE**2)]
    return reduce(Work.plus, layers)


def _cnn_conflict(run: Run) -> str | None:
    if run.withheld_patches and not 2 <= run.patch_size <= 4:
        return f"withheld_patches needs a patch_size from 2 to 4, not {run.patch_size}: change one of the two"
    return None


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


add(
    Model(
        "cnn",
        PARITY,
        "parity.models.cnn.module:grid_cnn",
        own=(
            CONV_LAYERS,
            Setting("kernel_size", _kernel_size, 3, "The side of a kernel", _HAS_CONV, _nearby_kernel_sizes),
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
            Setting("head", choice(("flatten", "max", "sum")), "flatten", "How maps become a vector", _HAS_CONV),
            Setting(
                "init",
                choice(("he", "sparse", "signs", "shifted")),
                "he",
                "How the first convolution starts",
                _HAS_CONV,
            ),
            Setting(
                "init_shift",
                _share,
                0.6,
                "The share of a perfect match that a first kernel's starting bias takes away",
                ("init", SHIFTED_INITS.__contains__),
                _nearby_shifts,
            ),
        ),
        common=(
            *DESCENT,
            *IMAGES,
            Setting("withheld_patches", _share, None, "A control: keep this share of patches for validation and test"),
        ),
        work=_cnn_work,
        label=_cnn_label,
        conflict=_cnn_conflict,
    )
)


add(
    Model(
        "pooled_cnn",
        PARITY,
        "parity.models.cnn.module:pooled_cnn",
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


def _handcrafted_conflict(run: Run) -> str | None:
    if run.init == "handcrafted" and (run.encoding, run.precision) != ("handcrafted", "float32"):
        return "the handcrafted weights need encoding=handcrafted and precision=float32; for others, set init=he"
    return None


add(
    Model(
        "handcrafted",
        PARITY,
        "parity.models.handcrafted.module:handcrafted",
        own=(Setting("init", choice(("handcrafted", "he")), "handcrafted", "The paper's weights, or random ones"),),
        # The set weights count exactly, with sums in the thousands, and bf16 can't.
        common=with_defaults(DESCENT, precision="float32") + with_defaults(IMAGES, encoding="handcrafted"),
        conflict=_handcrafted_conflict,
    )
)
