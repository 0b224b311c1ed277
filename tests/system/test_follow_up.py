import csv
import signal

import optuna
from mlflow import MlflowClient

from tests.system.support import Driver, assert_mirrored, mlflow_runs, options, parity, records

CONTROL = [
    *options("--where", conv_layers=0, fc_layers=1, fc_units=64, optimizer="adam", lr="1e-2,1e-3,1e-6"),
    *options(patch_size=1, train_images=51_200, eval_images=500),
]


def trials(store):
    found = [record for record in records(store).values() if record.link and record.link.trial]
    return sorted(found, key=lambda record: record.link.trial)


def test_a_study_killed_midway_keeps_its_history_repeats_nothing_and_ends_on_its_budget(tmp_path):
    store = tmp_path / "store"
    arguments = ["exp2", "--store", store, "--follow-up-trials", 12, *CONTROL]
    with Driver(*arguments, log=tmp_path / "log") as driver:
        driver.until(lambda: sum(trial.result.done for trial in trials(store)) >= 3)
        driver.process.kill()
        driver.finish(-signal.SIGKILL)
    before = trials(store)
    assert len(before) < 12

    output = parity("run", *arguments).stdout
    after = trials(store)
    assert [trial.link.trial for trial in after] == list(range(1, 13))
    assert [trial.run_id for trial in after[: len(before)]] == [trial.run_id for trial in before]
    assert all(old.updated == new.updated for old, new in zip(before, after, strict=False) if old.result.done)
    assert "95% interval" in output and "Nothing to do" in parity("run", *arguments).stdout

    ledger = records(store)
    parents = {run_id for run_id, record in ledger.items() if record.result.beats_chance and not record.link}
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{store}/optuna.db")
    assert {trial.user_attrs["run_id"] for trial in study.trials} == parents | {trial.run_id for trial in after}
    assert {trial.state for trial in study.trials} == {optuna.trial.TrialState.COMPLETE}
    repeats = [record for record in ledger.values() if record.link and record.link.repeats]
    assert {record.link.repeats for record in repeats} == {study.best_trial.user_attrs["run_id"]}
    assert len({record.settings["seed"] for record in repeats} - {0}) == 5
    assert all(record.result.test.count == 5000 for record in repeats)
    assert all((store / "weights" / f"{run_id}.pt").exists() for run_id in parents)

    assert_mirrored(store)
    copies = {run.data.tags["run_id"]: run for run in mlflow_runs(MlflowClient(f"sqlite:///{store}/mlflow.db"))}
    for trial in after:
        assert copies[trial.run_id].data.tags["mlflow.parentRunId"] == copies[trial.link.parent_id].info.run_id
    parity("export", "exp2", "--store", store, "--out", tmp_path / "runs.csv")
    with (tmp_path / "runs.csv").open() as file:
        links = [row["parent_id"] for row in csv.DictReader(file) if row["parent_id"]]
    assert len(links) == 17 and set(links) <= parents
