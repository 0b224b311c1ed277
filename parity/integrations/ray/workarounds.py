"""PRIVATE RAY API AND WORKAROUNDS: look here first after an upgrade of Ray.

`tests/integrations/test_ray_workarounds.py` fails when one of these stops working, or is no longer needed.
"""

import site
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._private import parameter, ray_constants
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError

from parity.core import temporary


@contextmanager
def private_head(scratch: Path) -> Iterator[None]:
    """Makes `ray.init` start a head that stays on loopback, calls nobody, and doesn't wait for a fixed port."""
    # The head asks cloud metadata addresses where it is, unless its HOME holds this file. No switch exists.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    # The head posts an "opted out" report even with statistics off. A URL with no scheme sends nothing.
    quiet = {"HOME": str(scratch), "RAY_USAGE_STATS_REPORT_URL": "nowhere", "PYTHONUSERBASE": site.getuserbase()}
    # `ray.init` gives its agent a fixed port, and retries it for seconds where another Ray on the machine has it.
    any_port = partial(parameter.RayParams, dashboard_agent_listen_port=0)
    with temporary.environment(**quiet), temporary.attribute(parameter, "RayParams", any_port):
        yield


def on_loopback() -> AbstractContextManager[None]:
    """Ray reads the switch for this as it is imported, and a notebook may have imported it before we could set that."""
    return temporary.attribute(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def as_trial_errors() -> Iterator[None]:
    """Has `tune.run` report every lost worker as its trial's error, after which the driver queues what is left."""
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
