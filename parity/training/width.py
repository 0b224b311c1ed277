"""How many runs should step together. On a CPU, too many push each other out of the cache."""

from itertools import cycle, islice

import torch

from parity.compute import measure
from parity.core.run import Run
from parity.core.work import CACHED_VALUES, WIDTHS, memory_need, most_in_cache, values_touched, widths_up_to
from parity.training.engine import Engine
from parity.training.pack import Pack, Unlike
from parity.training.tracing import work_of

# Measuring takes about 200 steps, which a shorter job would not earn back.
_LEAST_STEPS_TO_MEASURE = 10_000


def best_width(runs: list[Run], engine: Engine) -> int:
    run, on_gpu = runs[0], engine.device.type == "cuda"
    if engine.width:
        return engine.width
    if len(runs) == 1 or not (run.optimizer_spec and run.optimizer_spec.elementwise):
        return 1
    work = work_of(run)
    if run.shipment and not work.fused:
        return 1
    touched = values_touched(work, run.batch_size)
    if on_gpu:
        fits = min(2**31 / touched, engine.memory / memory_need(work, run.batch_size))
    else:
        fits = most_in_cache(work, run.batch_size)
    options = widths_up_to(fits)

    def cost(width: int) -> float:
        try:
            pack = Pack(list(islice(cycle(runs), width)), engine)
            if width > 1 and pack.stepper.method == "plain":
                return float("inf")
            count = 8 if on_gpu else 2
            return measure.seconds(lambda: pack.steps(count), engine.device) / width
        except (torch.OutOfMemoryError, Unlike):
            return float("inf")

    if run.steps * len(runs) < _LEAST_STEPS_TO_MEASURE:
        width = max(width for width in options if width == 1 or on_gpu or width * touched <= CACHED_VALUES)
    else:
        shape = (run.architecture, run.settings.get("model_code"), run.data_shape, run.batch_size)
        width = measure.fastest((shape, str(engine.matmul_dtype(run))), engine.device, options, cost)
    return max(width, min(len(runs), int(fits))) if width == WIDTHS[-1] else width
