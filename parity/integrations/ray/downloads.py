"""Has the nodes fetch a sweep's pretrained weights before training, so that a lack of them shows at the start."""

import logging
import os
import platform
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parity.core.run import Run
from parity.errors import describe
from parity.integrations.ray.cluster import Cluster

log = logging.getLogger(__name__)


def fetch_weights(runs: list[Run], cluster: Cluster) -> None:
    """Only warns, since the other runs are still worth training. A node that joins later fetches at its first need."""
    needed = Counter(name for run in runs if run.model_spec.weights and (name := run.model_spec.weights(run)))
    if not needed:
        return
    log.info("Getting %d set(s) of pretrained weights ready.", len(needed))
    # The process ends afterwards, and gives back the memory that torch took.
    fetch = ray.remote(num_cpus=0, max_calls=1)(_fetch)
    places = [NodeAffinitySchedulingStrategy(node_id, soft=False) for node_id in cluster.nodes.training_ids()]
    for task in [fetch.options(scheduling_strategy=place).remote([*needed], cluster.environment) for place in places]:
        # A node that is lost meanwhile needs no weights.
        with suppress(ray.exceptions.RayError):
            host, problems = ray.get(task)
            for name, problem in problems.items():
                log.warning("WARNING: %d run(s) will fail if they train on %s: %s", needed[name], host, problem)


def _fetch(names: list[str], environment: dict[str, str]) -> tuple[str, dict[str, str]]:
    os.environ.update(environment)
    from parity.models.standard.pretrained import weights_file

    # Side by side: on a node with no network, each takes its own time to fail.
    with ThreadPoolExecutor() as pool:
        tasks = {name: pool.submit(weights_file, name) for name in names}
    return platform.node(), {name: describe(error) for name, task in tasks.items() if (error := task.exception())}
