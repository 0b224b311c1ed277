"""Where scheduling leans on Ray's own behaviour. The checks share one private Ray, which takes seconds to start."""

import os
import subprocess
import sys

from tests.system.support import ROOT

SCRIPT = """
import logging, os, sys
from contextlib import suppress
from pathlib import Path

from parity.errors import UserError
from parity.store.store import Store
from parity.integrations.ray import cluster, downloads
from parity.integrations.ray import workarounds
from parity.integrations.ray.nodes import Nodes
from parity.integrations.ray.health_checks import HealthChecks
from tests.support import runs
import ray
from ray.air.execution import FixedResourceManager, ResourceRequest
from ray.air.execution._internal.actor_manager import RayActorManager

def weights_are_looked_for_before_training(connection):
    Path(os.environ["PARITY_WEIGHTS"], "vgg16.tv_in1k.pth").touch()
    downloads.fetch_weights(runs(model=["vgg16", "resnet34"], pretrained=[True, False], seed=range(3)), connection)

def a_kill_for_memory_is_the_error_of_one_worker():
    class Worker:
        def step(self):
            # `ray.get` raises an error of Ray's that it finds in place of an answer, as it does after a real kill.
            return ray.exceptions.OutOfMemoryError("low on memory")

    manager, errors = RayActorManager(FixedResourceManager()), []
    worker = manager.add_actor(Worker, {}, ResourceRequest([{"CPU": 1}]))
    while not manager.is_actor_started(worker):
        manager.next(timeout=1)
    manager.schedule_actor_task(worker, "step", on_error=lambda worker, error: errors.append(error))
    with workarounds.as_trial_errors():
        while not errors:
            manager.next(timeout=1)
    assert isinstance(errors[0], ray.exceptions.RayActorError) and str(errors[0]) == "low on memory"
    assert manager.num_live_actors == 0

def time_in_which_the_driver_was_held_up_is_no_wait_for_a_worker():
    watch, looks = HealthChecks(Nodes(on_gpus=False, wait_seconds=5)), 0
    with suppress(UserError):
        for looks in range(1, 9):
            watch._looked -= 600
            watch.check_activity([])
    assert looks == 3

logging.basicConfig(stream=sys.stdout, format="%(message)s")
with cluster.connect(Store(sys.argv[1])) as connection:
    weights_are_looked_for_before_training(connection)
    a_kill_for_memory_is_the_error_of_one_worker()
    time_in_which_the_driver_was_held_up_is_no_wait_for_a_worker()
"""


def test_missing_weights_are_named_at_the_start_and_a_kill_for_memory_costs_one_worker(tmp_path):
    offline = {"PARITY_WEIGHTS": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, env=os.environ | offline, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    [warning] = [line for line in done.stdout.splitlines() if line.startswith("WARNING")]
    assert "3 run(s) will fail" in warning and str(tmp_path / "resnet34.tv_in1k.safetensors") in warning
