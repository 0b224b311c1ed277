"""The few numbers that each run records about why it did or didn't learn."""

import logging
import math

from parity.diagnostics import summarise
from parity.diagnostics.isolation import is_recurrent
from parity.errors import describe
from parity.core.run import Run
from parity.tasks import Data
from parity.training.instance import input_dtype
from parity.training.plain import Loop
from parity.training.stepper import Network, Weights

log = logging.getLogger(__name__)
# The probe shrinks with a short budget, so that it stays a small part of the run.
_LEAST, _MOST, _IMAGES_PER_PATTERN = 8, 128, 200


def probe(network: Network, last: Weights, run: Run, data: Data) -> dict[str, float]:
    """Summarises a run's `last` weights on the examples that training would have seen next."""
    seen = run.steps * run.batch_size
    count = min(_MOST, seen // _IMAGES_PER_PATTERN)
    # On a large network, even the smallest probe can take longer than so short a run did.
    if isinstance(network, Loop) and count < _LEAST:
        return {}
    inputs, targets = data.train(seen, max(_LEAST, count))
    try:
        with network.as_module(last) as module:
            # It takes a backward pass for each example, and on a GPU without cuDNN.
            if is_recurrent(module):
                return {}
            found = summarise(module, inputs.to(input_dtype(module)), targets, data.loss)
    # The run is finished, and its result is worth far more than this note on it.
    except Exception as error:
        log.warning("Run %s has no diagnostic summary: %s", run.id, describe(error))
        return {}
    return {name: value for name, value in found.items() if math.isfinite(value)} | {"probe_size": float(len(inputs))}
