"""Faults that users of Ray Tune and MLflow report, with real processes and real signals."""

import json
import os
import random
import signal
import time

import pytest
from mlflow import MlflowClient

from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all
from tests.support import TINY, values
from tests.system import scripts
from tests.system.support import (
    Driver,
    assert_mirrored,
    count,
    free_port,
    mlflow_runs,
    mlflow_server,
    options,
    parity,
    records,
    wait_for,
)

pytestmark = pytest.mark.slow
SMALL = [*options("--where", conv_layers=0, fc_layers=1, optimizer="adam,sgd", lr="1e-2,1e-3"), *options(**TINY)]


@pytest.fixture
def script(tmp_path, registries):
    def write(text):
        (path := tmp_path / "my sweep é.py").write_text(text)
        return path

    return write


def progress(store):
    return sum(len(record.result.curve) for record in records(store).values())


def assert_equal_to_uninterrupted(store, path):
    expected = train_all(load_script(path).runs(), Engine.on("cpu"))
    found = {run_id: record.result for run_id, record in records(store).items()}
    assert {i: (r.state, values(r)) for i, r in found.items()} == {i: (r.state, values(r)) for i, r in expected.items()}


def test_a_killed_driver_resumes_to_the_results_of_an_uninterrupted_sweep(tmp_path, script):
    store, path, chance = tmp_path / "store", script(scripts.SLOW), random.Random(1)
    done_at, saw_checkpoint = {}, False
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        before = progress(store)
        arguments = (path, "--store", store, "--checkpoint-seconds", 0.3)
        with Driver(*arguments, log=tmp_path / "log", env={"NAP": "0.05"}) as driver:
            driver.until(lambda: progress(store) > before and count(store, "running"))  # noqa: B023
            time.sleep(chance.uniform(0, 2))
            # A terminal sends these two to the whole group.
            (os.killpg if number in (signal.SIGHUP, signal.SIGINT) else os.kill)(driver.process.pid, number)
            driver.finish(code=-number if number == signal.SIGKILL else 128 + number)
            wait_for(lambda: not driver.family(), 60)
            assert "Traceback" not in driver.output
        assert count(store, "running") == count(store, "failed") == 0
        saw_checkpoint |= any((store / "checkpoints").glob("*.pt"))
        done_at = {i: r.updated for i, r in records(store).items() if r.result.done} | done_at

    parity("run", path, "--store", store)
    assert_equal_to_uninterrupted(store, path)
    assert_mirrored(store)
    assert saw_checkpoint and not list((store / "checkpoints").iterdir())
    assert {run_id: records(store)[run_id].updated for run_id in done_at} == done_at


def test_a_finished_sweep_does_nothing_and_a_widened_one_trains_only_the_new_runs(tmp_path):
    store = tmp_path / "störe 100% #1"
    narrow = ["exp2", "--store", store, *SMALL, "--where", "fc_units=8"]
    parity("run", *narrow)
    first = {run_id: record.updated for run_id, record in records(store).items()}
    assert len(first) == 4
    assert "Nothing to do" in parity("run", *narrow).stdout

    wide = [*narrow, "--where", "fc_units=64"]
    plan = json.loads(parity("plan", *wide, "--json").stdout)
    assert (plan["runs"], plan["done"]) == (8, 4)
    assert "4 runs to train" in parity("run", *wide).stdout
    assert count(store, "finished") == 8
    assert {run_id: records(store)[run_id].updated for run_id in first} == first
    assert [path.name for path in tmp_path.iterdir()] == [store.name]

    # MLflow is only a mirror, and comes back from the ledger.
    (store / "mlflow.db").unlink()
    assert "Nothing to do" in parity("run", *wide).stdout
    assert_mirrored(store.rename(tmp_path / "moved"))


def test_runs_that_raise_exhaust_memory_crash_or_diverge_leave_their_pack_mates_alone(tmp_path, script, monkeypatch):
    store, path = tmp_path / "store", script(scripts.TROUBLED)
    (tmp_path / "mood.py").write_text("COMPLAINT = 'a [bold]bad mood'")
    output = parity("run", path, "--store", store, code=1).stdout
    found = {(r.settings["optimizer"], r.settings["lr"]): r for r in records(store).values()}
    assert "a [bold]bad mood" in found["Moody", 0.01].result.error and "a [bold]bad mood" in output
    assert "allocate" in found["Moody", 0.02].result.error
    assert "worker died" in found["Moody", 0.03].result.error
    assert [count(store, state) for state in ("failed", "diverged", "finished")] == [3, 2, 3]
    assert all(r.result.beats_chance is None for r in found.values() if r.result.state == "failed")
    best = json.loads(parity("status", "--store", store, "--json").stdout)["best"]
    assert [row["state"] for row in best] == ["finished"] * 3
    assert "raise ValueError(mood" in parity("show", found["Moody", 0.01].run_id[:8], "--store", store).stdout
    assert_mirrored(store)

    monkeypatch.setenv("MENDED", "1")
    assert "3 runs to train" in parity("run", path, "--store", store).stdout
    assert_equal_to_uninterrupted(store, path)
    assert_mirrored(store)


def test_training_outlasts_an_mlflow_outage_and_a_second_driver_is_refused(tmp_path, script):
    store, path, port = tmp_path / "store", script(scripts.SLOW), free_port()
    uri, backend = f"http://127.0.0.1:{port}", f"sqlite:///{tmp_path}/server.db"
    arguments = (path, "--store", store, "--tracking-uri", uri)
    with Driver(*arguments, log=tmp_path / "log", env={"NAP": "0.5"}) as driver:
        with mlflow_server(backend, port, tmp_path):
            client = MlflowClient(uri)
            # Only these runs are slow enough to be still running a few commands later.
            driver.until(lambda: any(r.data.params.get("model") == "napper" for r in mlflow_runs(client)))
            driver.until(lambda: any(r.info.status == "RUNNING" and r.data.metrics for r in mlflow_runs(client)))
            refusal = parity("run", *arguments, code=2).stderr
            assert f"process {driver.process.pid}" in refusal and refusal.count("\n") == 1
            assert json.loads(parity("status", path, "--store", store, "--json").stdout)["running"] > 0
        driver.until(lambda: "can't be written" in driver.output)
        before = progress(store)
        driver.until(lambda: progress(store) > before)
        with mlflow_server(backend, port, tmp_path):
            driver.until(lambda: "has caught up" in driver.output)
            driver.process.terminate()
            driver.finish(128 + signal.SIGTERM)
            assert "RUNNING" not in {run.info.status for run in mlflow_runs(client)}

    # The sweep also ends well with no server at all, and a later run catches up.
    assert "is behind" in parity("run", *arguments).stderr
    with mlflow_server(backend, port, tmp_path):
        assert "Nothing to do" in parity("run", *arguments).stdout
        assert_mirrored(store, uri)
    assert not (store / "mlflow.db").exists()
