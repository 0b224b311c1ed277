"""Has Tune report every lost worker in one way: as its trial's error, after which the driver queues what is left."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError

from parity.core import temporary


@contextmanager
def as_trial_errors() -> Iterator[None]:
    """For the length of `tune.run`."""
    plain_get = ray.get

    def get(*arguments: Any, **options: Any) -> Any:
        try:
            return plain_get(*arguments, **options)
        # A worker that Ray killed for want of memory, or a large report that went down with its node. Tune knows
        # a lost worker by one class only, and any other ends the whole sweep.
        except (OutOfMemoryError, ObjectLostError, NodeDiedError) as error:
            raise RayActorError(error_msg=str(error)) from error

    # Without the variable, Tune itself starts a preempted pack again, with the runs that had already finished.
    with temporary.attribute(ray, "get", get), temporary.environment(RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE="1"):
        yield
