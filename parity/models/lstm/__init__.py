"""The LSTMs of Experiment 3, which don't bear on a claim about feedforward networks."""

import math
from functools import reduce

from parity.core import work
from parity.core.run import Run
from parity.core.settings import Setting, choice, flag, half_to_double, integer, one_either_way
from parity.core.specs import Model
from parity.core.work import Work


def sequence_shape(run: Run) -> tuple[int, int]:
    """Returns the number of steps in which an image is read, and the number of values in each."""
    _, height, width = run.input_shape
    length = height if run.reads == "rows" else height * width
    return length, math.prod(run.input_shape) // length


def _lstm_work(run: Run) -> Work:
    (length, width), ways, layers = sequence_shape(run), 1 + run.bidirectional, []
    for _ in range(run.lstm_layers):
        layers += [work.dense(width + run.hidden, 4 * run.hidden, length)] * ways
        width = ways * run.hidden
    return reduce(Work.plus, layers, work.dense(width, 2))._replace(fused=False)


def _lstm_label(run: Run) -> str:
    return f"{'bi' if run.bidirectional else ''}lstm {run.lstm_layers}x{run.hidden} {run.reads}"


SPECS = [
    Model(
        "lstm",
        f"{__name__}.module:Reader",
        own=(
            Setting("reads", choice(("rows", "pixels")), "rows", "What the LSTM takes at each step"),
            Setting("hidden", integer(1, 8192), 32, "Units in each layer and direction", nearby=half_to_double),
            Setting("lstm_layers", integer(1, 32), 1, "Stacked layers", nearby=one_either_way),
            Setting("bidirectional", flag, False, "Read both ways"),
        ),
        only_that_task=True,
        work=_lstm_work,
        label=_lstm_label,
        feedforward=False,
    )
]
