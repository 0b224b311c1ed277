"""What the workarounds assume of Ray. That the head calls nobody is traced in tests/system/test_privacy.py."""

import inspect

import pytest
import ray
from ray._private import parameter, ray_constants, services
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError

from parity.integrations.ray import workarounds


def test_the_private_head_takes_any_port_for_its_agent(tmp_path):
    assert parameter.RayParams().dashboard_agent_listen_port != 0
    with workarounds.private_head(tmp_path):
        assert parameter.RayParams().dashboard_agent_listen_port == 0


def test_ray_reads_its_loopback_switch_where_we_set_it(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    with workarounds.on_loopback():
        assert not ray_constants.ENABLE_RAY_CLUSTER
    assert ray_constants.ENABLE_RAY_CLUSTER


def test_a_worker_that_ran_out_of_memory_is_its_trials_error(monkeypatch):
    def get(_):
        raise OutOfMemoryError("killed for memory")

    assert not any(issubclass(each, RayActorError) for each in (OutOfMemoryError, ObjectLostError, NodeDiedError))
    monkeypatch.setattr(ray, "get", get)
    with workarounds.as_trial_errors(), pytest.raises(RayActorError, match="killed for memory"):
        ray.get(None)
    assert ray.get is get
