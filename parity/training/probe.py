"""The few numbers that each run records about why it did or didn't learn."""

import logging
import math

from torch import nn

from parity.diagnostics import summarise
from parity.errors import describe
from parity.runs.run import Run
from parity.tasks import Data
from parity.training.fused.network import StateDict
from parity.training.networks import Engine

log = logging.getLogger(__name__)
# The probe shrinks with a short budget, so that it stays a small part of the run.
_LEAST, _MOST, _IMAGES_PER_PATTERN = 8, 128, 200


def probe(outline: nn.Module, weights: StateDict, run: Run, data: Data, engine: Engine) -> dict[str, float]:
    """Summarises `weights` on the patterns that training would have seen next. `outline` holds no weights."""
    count = max(_LEAST, min(_MOST, run.steps * run.batch_size // _IMAGES_PER_PATTERN))
    inputs, targets = data.train(run.steps * run.batch_size, count)
    try:
        outline.load_state_dict({name: value.to(engine.device) for name, value in weights.items()}, assign=True)
        found = summarise(outline, inputs.to(engine.dtype), targets, data.loss)
    # The run is finished, and its result is worth far more than this note on it.
    except RuntimeError as error:
        log.warning("Run %s has no diagnostic summary: %s", run.id, describe(error))
        return {}
    return {name: value for name, value in found.items() if math.isfinite(value)} | {"probe_size": float(count)}
