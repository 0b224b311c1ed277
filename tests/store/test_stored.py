"""A store written by a released version opens, resumes and reports. Never write these files again: add a folder."""

import json
import shutil
import sys

import optuna
import pytest
import torch

from parity.analysis.export import columns
from parity.analysis.report import write_report
from parity.analysis.summary import counts, findings
from parity.core.files import checkpoint_steps, weights_name
from parity.core.registry import make_run
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.trainer import train_all
from tests.support import values
from tests.system.support import ROOT

CPU = Engine(torch.device("cpu"))


@pytest.fixture
def ledger(tmp_path):
    return Ledger.view(Store(shutil.copytree(ROOT / "tests" / "stores" / "format-1", tmp_path / "store")))


def test_it_opens_whole_and_its_settings_still_give_its_ids(ledger, caplog):
    records = list(ledger.records.values())
    assert counts(records) == {"pending": 1, "running": 0, "finished": 8, "diverged": 1, "failed": 0}
    assert [make_run(record.settings).id for record in records] == columns(records)["run_id"]
    [finding] = findings(records, ledger)
    assert (finding.trials, finding.seeds) == (2, 5) and not caplog.get_records("setup")
    assert len(optuna.load_study(study_name=finding.study, storage=f"sqlite:///{ledger.store}/optuna.db").trials) == 3
    parent = make_run(ledger.records[finding.parent_id].settings)
    initial_module(parent).load_state_dict(torch.load(ledger.store.path / weights_name(parent.id)))


def test_its_interrupted_run_goes_on_from_its_checkpoint(ledger):
    [run_id] = checkpoint_steps(ledger.store)
    run, before = make_run(ledger.records[run_id].settings), ledger.records[run_id].result.curve
    resumed, fresh = train_all([run], CPU, ledger.store)[run_id], train_all([run], CPU)[run_id]
    # The same clock time shows that the point was read and not trained again.
    assert resumed.curve[0] == before[0] and resumed.state == "finished"
    assert values(resumed)[-1][:3] == pytest.approx(values(fresh)[-1][:3], abs=1e-3)


def test_it_reports(ledger, tmp_path):
    write_report(ledger, [], tmp_path / "report.html", mlflow=False)
    assert "fc1x8 adam lr=0.01 patch_size=1" in (tmp_path / "report.html").read_text()


def contents(store):
    return {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}


def test_commands_that_read_leave_it_untouched(ledger, parity):
    before = contents(ledger.store)
    for command in (["status"], ["table"], ["export", "--out", "runs.csv"], ["show", next(iter(ledger.records))]):
        parity(*command, "--store", ledger.store)
    assert contents(ledger.store) == before


def test_its_upgrade_is_one_write_to_the_marker(ledger):
    before, marker = contents(ledger.store), ledger.store.path / "store.json"
    ledger.store.upgrade()
    after = contents(ledger.store)
    assert json.loads(after.pop(marker)) == json.loads(before.pop(marker)) | {"format": 2} and after == before
    assert Ledger.view(ledger.store).records == ledger.records


def test_format_2_opens_whole_and_its_interrupted_run_goes_on(tmp_path, registries, monkeypatch, caplog):
    monkeypatch.setattr(sys, "path", list(sys.path))
    store = Store(shutil.copytree(ROOT / "tests" / "stores" / "format-2", tmp_path / "store"))
    records = Ledger.view(store).records
    assert counts(list(records.values())) == {"pending": 1, "running": 0, "finished": 2, "diverged": 0, "failed": 0}
    runs = {run.id: run for run in load_script(ROOT / "tests" / "stores" / "format_2.py").runs()}
    assert runs.keys() == records.keys()
    [run_id] = checkpoint_steps(store)
    resumed = train_all([runs[run_id]], CPU, store)[run_id]
    # A checkpoint that can't be used gives a warning.
    assert not caplog.records and resumed.scores["test_mae"] < 0.1
