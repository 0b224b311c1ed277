"""The support vector machines of Experiment 3, which don't bear on a claim about feedforward networks."""

import math
from dataclasses import replace

from parity.core.run import Run
from parity.core.settings import Setting, choice, integer, one_either_way, positive, tenfold
from parity.core.specs import Model
from parity.core.work import Work
from parity.tasks.parity_images import TRAIN_SET

# An exact SVM holds the whole Gram matrix, which is 7.2 GB at this size. Above it, the kernel is approximated.
LARGEST_EXACT_SVM = 30_000
LANDMARKS = 3_000
# The solvers hold all training images at once in float64, and a linear machine a square matrix over their values.
_MOST_VALUES, _MOST_LINEAR_INPUTS = 2**28, 2**13


def is_approximate(run: Run) -> bool:
    return bool(run.svm_kernel != "linear" and run.train_set > LARGEST_EXACT_SVM)


def _svm_work(run: Run) -> Work:
    """Returns the work to an order of magnitude, since the solver's time depends on the data."""
    pixels, images = math.prod(run.input_shape), run.train_set
    if run.svm_kernel == "linear" or is_approximate(run):
        width = LANDMARKS if is_approximate(run) else pixels
        # liblinear keeps 16 bytes a value beside our 8.
        return Work(width, width, width, 1, scratch=5 * images * width, fixed_multiply_adds=2e4 * images * width)
    return Work(images * pixels, images, images, 1, scratch=2 * images**2, fixed_multiply_adds=1e4 * images**2)


def _conflict(run: Run) -> str | None:
    values = math.prod(run.input_shape)
    if run.svm_kernel == "linear" and values > _MOST_LINEAR_INPUTS:
        return f"a linear svm takes images of up to {_MOST_LINEAR_INPUTS:,} values, not {values:,}: lower image_size"
    if run.train_set > (most := _MOST_VALUES // values):
        return f"an svm can hold {most:,} images of {values:,} values, not {run.train_set:,}: lower train_set"
    return None


def _svm_label(run: Run) -> str:
    kernel = f"{run.svm_kernel}{run.degree or ''}" + (f" gamma_scale={run.gamma_scale:g}" if run.gamma_scale else "")
    return f"svm {kernel}{' nystroem' if is_approximate(run) else ''} c={run.c:g}"


SPECS = [
    Model(
        "svm",
        f"{__name__}.module:KernelMachine",
        own=(
            Setting("svm_kernel", choice(("linear", "poly", "rbf")), "rbf", "The kernel"),
            Setting("degree", integer(1, 30), 3, "Of the polynomial", ("svm_kernel", "poly".__eq__), one_either_way),
            Setting("gamma_scale", positive, 1.0, "Times the usual gamma", ("svm_kernel", "rbf".__eq__), tenfold),
        ),
        overrides=(
            Setting("c", positive, 1.0, "The penalty C", nearby=tenfold),
            replace(TRAIN_SET, parser=integer(2, 200_000), default=20_000),
        ),
        conflict=_conflict,
        only_that_task=True,
        fit=f"{__name__}.module:fit",
        mixes=("c",),
        work=_svm_work,
        label=_svm_label,
        feedforward=False,
    )
]
