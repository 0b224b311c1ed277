"""The copy from the ledger to a real MLflow database."""

import json
import math
import shutil
import sqlite3
from contextlib import closing

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from parity.core.result import Point, Result
from parity.integrations.mlflow import contents
from parity.integrations.mlflow.copier import Copier
from parity.integrations.mlflow.database import local_database
from parity.integrations.mlflow.experiment import Experiment
from parity.integrations.mlflow.private import VIEW_TAG
from parity.store.ledger import Ledger, Link
from parity.store.store import Store
from tests.made_up_tasks import mixed, stored
from tests.support import runs
from tests.system.support import assert_mirrored, mlflow_runs

RUNS = runs(seed=range(3))


def result(state, points, loss=0.5, **more):
    return Result(state, [Point(n + 1, loss, loss, 0.9, 1e9 + n) for n in range(points)], **more)


@pytest.fixture
def ledger(tmp_path):
    (store := Store(tmp_path)).create()
    ledger = Ledger(store)
    ledger.enrol("it's <b>a</b> sweep", RUNS)
    return ledger


def report(ledger, *results):
    for run, each in zip(RUNS, results, strict=False):
        ledger.report(run.id, each)
    ledger.save()


def catch_up(ledger):
    (copier := Copier(ledger.store, None)).catch_up()
    return copier.client


@pytest.mark.parametrize("call", ["create_run", "log_batch", "set_terminated", "set_experiment_tag"])
def test_a_call_whose_answer_is_lost_duplicates_nothing(ledger, call, monkeypatch):
    report(ledger, result("finished", 400), result("finished", 2), result("finished", 2))
    real = getattr(MlflowClient, call)

    def lost(*arguments, **options):
        real(*arguments, **options)
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(MlflowClient, call, lost)
        catch_up(ledger)
    catch_up(ledger)
    assert_mirrored(ledger.store.path)


def test_points_trained_again_after_a_kill_appear_once_with_the_ledgers_values(ledger):
    report(ledger, *[result("running", 3)] * 3)
    catch_up(ledger)
    report(ledger, *[result("running", 1)] * 3)
    catch_up(ledger)
    report(ledger, result("finished", 5), result("finished", 5), result("finished", 5, loss=0.500001))
    for _ in range(2):
        client = catch_up(ledger)
        copies = mlflow_runs(client, ViewType.ACTIVE_ONLY)
        found = {copy.data.tags["run_id"]: copy.info.run_id for copy in copies}
        curves = [[metric.value for metric in client.get_metric_history(found[run.id], "val_loss")] for run in RUNS]
        assert len(copies) == 3 and curves == [[0.5] * 5, [0.5] * 5, [0.500001] * 5]
        # The mirror restores a deleted experiment, which brings back the copy that was replaced, too.
        client.delete_experiment(client.get_experiment_by_name("it's <b>a</b> sweep").experiment_id)


def test_any_tasks_metrics_arrive_and_its_view_puts_the_best_run_first(tmp_path):
    client = catch_up(stored(tmp_path, records := mixed()))
    for sweep, metric, order in (("waves", "val_mae", [1, 0]), ("fit", "val_r2", [7, 6])):
        experiment = client.get_experiment_by_name(sweep)
        view = json.loads(experiment.tags[VIEW_TAG])
        assert view["orderByKey"] == f"metrics.`{metric}`" and "params.`lr`" in view["selectedColumns"]
        sorting = f"{view['orderByKey']} {'ASC' if view['orderByAsc'] else 'DESC'}"
        found = client.search_runs([experiment.experiment_id], order_by=[sorting])
        assert [run.data.tags["run_id"] for run in found[:2]] == [records[place].run_id for place in order]
    [copy] = [run for run in mlflow_runs(client) if run.data.tags["run_id"] == records[0].run_id]
    assert [point.value for point in client.get_metric_history(copy.info.run_id, "val_mae")] == [0.001, 0.5]
    assert (copy.data.metrics["test_mae"], copy.data.metrics["test_loss"]) == (1.5, 3)
    assert (copy.data.params["task"], copy.data.params["weight_decay"]) == ("waves", "0.0")


def test_the_papers_runs_keep_their_view_and_a_copy_by_an_earlier_version_is_completed(ledger, monkeypatch):
    report(ledger, result("running", 1))
    with monkeypatch.context() as patch:
        patch.setattr(contents, "all_settings", dict)
        catch_up(ledger)
    report(ledger, result("finished", 2))
    [copy] = mlflow_runs(client := catch_up(ledger))
    assert (copy.data.params["task"], copy.info.status) == ("parity", "FINISHED")
    columns = json.loads(client.get_experiment(copy.info.experiment_id).tags[VIEW_TAG])["selectedColumns"]
    assert [column.split("`")[1] for column in columns] == [
        *("val_accuracy", "test_accuracy", "val_loss", "train_loss"),
        *("optimizer", "lr", "patch_size", "seed", "beats_chance", "state"),
    ]


def test_a_diverged_run_never_sorts_as_best_and_a_run_never_started_is_absent(ledger):
    report(ledger, result("diverged", 2, diverged_at=2), Result("finished", [Point(1, 0.7, 0.7, 0.5, 1e9)]))
    client = catch_up(ledger)
    experiment = client.get_experiment_by_name("it's <b>a</b> sweep").experiment_id
    first, second = client.search_runs([experiment], order_by=["metrics.val_accuracy DESC"])
    assert (first.info.run_name, first.data.params["lr"]) == (RUNS[1].name, "0.001")
    assert second.data.tags["state"] == "diverged" and math.isnan(second.data.metrics["val_accuracy"])


def other_store(ledger, monkeypatch, sweep="other"):
    """A ledger whose clock is years behind."""
    other = Ledger(Store(ledger.store.path / "other"))
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: 10**18)
        other.enrol(sweep, RUNS)
        report(other, *[result("finished", 2)] * 3)
    return other


@pytest.mark.parametrize("restarted", [True, False])
@pytest.mark.parametrize("sweep", ["it's <b>a</b> sweep", "other"])
def test_older_results_that_are_copied_in_later_arrive_once(ledger, monkeypatch, restarted, sweep):
    report(ledger, result("running", 1), result("finished", 2))
    (copier := Copier(ledger.store, None)).catch_up()
    shutil.copytree(other_store(ledger, monkeypatch, sweep).store.path, ledger.store.path, dirs_exist_ok=True)
    ledger.store.write("store.json", b'{"format": 1, "id": "of the other store"}')
    (Copier(ledger.store, None) if restarted else copier).catch_up()
    assert_mirrored(ledger.store.path)
    assert all(sweep in copy.data.tags["sweeps"] for copy in mlflow_runs(copier.client))


def test_a_follow_up_that_arrives_before_its_parent_is_put_under_it_later(ledger):
    [trial] = runs(lr=0.5)
    ledger.enrol("other", [trial], Link("study", RUNS[0].id, trial=1))
    ledger.report(trial.id, result("finished", 1))
    for parent in (None, result("finished", 1), result("finished", 1, loss=0.4)):
        report(ledger, *filter(None, [parent]))
        copies = {run.data.tags["run_id"]: run for run in mlflow_runs(catch_up(ledger), ViewType.ACTIVE_ONLY)}
        assert copies[trial.id].data.tags.get("mlflow.parentRunId") == (parent and copies[RUNS[0].id].info.run_id)


def test_a_level_mirror_reads_no_run_back_and_a_deleted_run_returns(ledger, monkeypatch):
    report(ledger, result("finished", 1), result("failed", 0, error="no"))
    client = catch_up(ledger)
    with monkeypatch.context() as patch:
        patch.delattr(Experiment, "started_in")
        catch_up(ledger)
    client.delete_run(mlflow_runs(client)[0].info.run_id)
    assert len(mlflow_runs(catch_up(ledger), ViewType.ACTIVE_ONLY)) == 2


def test_a_record_that_mlflow_refuses_holds_no_other_back(ledger):
    ledger.records[RUNS[0].id].settings = RUNS[0].settings | {"no=name": 1}
    report(ledger, *[result("finished", 1)] * 3)
    with pytest.raises(MlflowException, match="no=name"):
        (copier := Copier(ledger.store, None)).catch_up()
    assert sum(copy.info.status == "FINISHED" for copy in mlflow_runs(copier.client)) == 2


def test_damage_deep_in_the_database_costs_one_try(ledger):
    database = ledger.store.path / "mlflow.db"
    local_database(ledger.store)
    with closing(sqlite3.connect(database)) as connection:
        [[page]] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
    with database.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"junk" * 1024)
    report(ledger, *[result("finished", 1)] * 3)
    with pytest.raises(MlflowException, match="malformed"):
        catch_up(ledger)
    catch_up(ledger)
    assert_mirrored(ledger.store.path)
