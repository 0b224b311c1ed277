"""The few numbers that each run records about why it did or didn't learn."""

import logging
import math

from parity.diagnostics import summarise
from parity.diagnostics.isolation import is_recurrent
from parity.errors import describe
from parity.tasks import batches
from parity.tasks.source import Source
from parity.training.instance import fitted, input_dtype
from parity.training.plain import Loop
from parity.training.stepper import Network, Weights

log = logging.getLogger(__name__)
# The probe shrinks with a short budget, so that it stays a small part of the run.
_LEAST, _MOST, _TRAINED_PER_EXAMPLE = 8, 128, 200


def probe(network: Network, last: Weights, source: Source) -> dict[str, float]:
    """Summarises a run's `last` weights on the examples that training would have seen next."""
    run = source.run
    seen = run.steps * run.batch_size
    count = min(_MOST, seen // _TRAINED_PER_EXAMPLE)
    # On a large network, even the smallest probe can take longer than so short a run did.
    if isinstance(network, Loop) and count < _LEAST:
        return {}
    try:
        inputs, targets = source.draw("train", seen, max(_LEAST, count))
        with network.as_module(last) as module:
            # It takes a backward pass for each example, and on a GPU without cuDNN.
            if is_recurrent(module):
                return {}
            found = summarise(
                *batches.unpacking(module, *fitted((inputs, targets), input_dtype(module))), source.losses
            )
    # The run is finished, and its result is worth far more than this note on it.
    except Exception as error:
        log.warning("Run %s has no diagnostic summary: %s", run.id, describe(error))
        return {}
    return {name: value for name, value in found.items() if math.isfinite(value)} | {"probe_size": float(len(targets))}
