"""Experiment 3: LSTMs and support vector machines. Neither bears on a claim about feedforward networks."""

from dataclasses import replace
from functools import reduce

from parity.core import work
from parity.core.registry import DESCENT, IMAGES, PARITY, SIDE, add
from parity.core.run import Model, Run
from parity.core.settings import Setting, choice, flag, half_to_double, integer, one_either_way, positive, tenfold
from parity.core.work import Work

# An exact SVM holds the whole Gram matrix, which is 7.2 GB at this size. Above it, the kernel is approximated.
LARGEST_EXACT_SVM = 30_000
LANDMARKS = 3_000


def _lstm_work(run: Run) -> Work:
    length = SIDE if run.reads == "rows" else SIDE**2
    width, ways, layers = run.channels * SIDE**2 // length, 1 + run.bidirectional, []
    for _ in range(run.lstm_layers):
        layers += [work.dense(width + run.hidden, 4 * run.hidden, length)] * ways
        width = ways * run.hidden
    return reduce(Work.plus, layers, work.dense(width, 2))._replace(fused=False)


def _lstm_label(run: Run) -> str:
    return f"{'bi' if run.bidirectional else ''}lstm {run.lstm_layers}x{run.hidden} {run.reads}"


add(
    Model(
        "lstm",
        PARITY,
        "parity.models.lstm.module:Reader",
        own=(
            Setting("reads", choice(("rows", "pixels")), "rows", "What the LSTM takes at each step"),
            Setting("hidden", integer(1, 8192), 32, "Units in each layer and direction", nearby=half_to_double),
            Setting("lstm_layers", integer(1, 32), 1, "Stacked layers", nearby=one_either_way),
            Setting("bidirectional", flag, False, "Read both ways"),
        ),
        common=DESCENT + IMAGES,
        work=_lstm_work,
        label=_lstm_label,
        feedforward=False,
    )
)


def is_approximate(run: Run) -> bool:
    return bool(run.svm_kernel != "linear" and run.train_set > LARGEST_EXACT_SVM)


def _svm_work(run: Run) -> Work:
    """The solver's time depends on the data, so this is an order of magnitude."""
    pixels, images = run.channels * SIDE**2, run.train_set
    if run.svm_kernel == "linear" or is_approximate(run):
        width = LANDMARKS if is_approximate(run) else pixels
        # liblinear keeps 16 bytes a value beside our 8.
        return Work(width, width, width, 1, scratch=5 * images * width, fixed_multiply_adds=2e4 * images * width)
    return Work(images * pixels, images, images, 1, scratch=2 * images**2, fixed_multiply_adds=1e4 * images**2)


def _svm_label(run: Run) -> str:
    kernel = f"{run.svm_kernel}{run.degree or ''}" + (f" gamma_scale={run.gamma_scale:g}" if run.gamma_scale else "")
    return f"svm {kernel}{' nystroem' if is_approximate(run) else ''} c={run.c:g}"


_FIXED_IMAGES = tuple(
    replace(setting, parser=integer(2, 200_000), default=20_000) if setting.name == "train_set" else setting
    for setting in IMAGES
)
add(
    Model(
        "svm",
        PARITY,
        "parity.models.svm.module:KernelMachine",
        own=(
            Setting("svm_kernel", choice(("linear", "poly", "rbf")), "rbf", "The kernel"),
            Setting("degree", integer(1, 30), 3, "Of the polynomial", ("svm_kernel", "poly".__eq__), one_either_way),
            Setting("gamma_scale", positive, 1.0, "Times the usual gamma", ("svm_kernel", "rbf".__eq__), tenfold),
        ),
        common=(Setting("c", positive, 1.0, "The penalty C", nearby=tenfold), *_FIXED_IMAGES),
        fit="parity.models.svm.module:fit",
        mixes=("c",),
        work=_svm_work,
        label=_svm_label,
        feedforward=False,
    )
)
