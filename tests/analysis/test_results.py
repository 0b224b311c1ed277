"""`parity.load` and `Results`, on the stores that are checked in."""

import shutil
import sys

import numpy as np
import pandas
import pytest
import torch

from parity import UserError, load
from parity.core.registry import TASKS
from tests.system.support import ROOT

STORES = ROOT / "tests" / "stores"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(STORES / "format-1", tmp_path / "old")


def test_the_frames_are_the_exports(old, parity, tmp_path):
    parity("export", "--out", tmp_path / "runs.csv", "--store", old)
    parity("export", "--out", tmp_path / "curves.csv", "--curves", "--store", old)
    results = load(old)
    for frame, name in ((results.runs(), "runs.csv"), (results.curves(), "curves.csv")):
        written = pandas.read_csv(tmp_path / name)
        assert list(frame.columns) == list(written.columns) and sorted(frame.run_id) == sorted(written.run_id)
        assert frame.val_loss.sum() == pytest.approx(written.val_loss.sum())
    assert len(results.runs()) == 10 and set(results.runs("lr=1e-2").lr) == {0.01}


def test_the_images_of_the_dataset_command_score_what_the_test_did(old, parity, tmp_path):
    parity("dataset", "--out", tmp_path / "images.npz", "--count", 4000, "--patch-size", 1)
    results, file = load(old), np.load(tmp_path / "images.npz")
    row = results.runs().sort_values("test_accuracy", ascending=False).iloc[0]
    classes = results.classify(row.run_id[:8], file["images"], retrain=True)
    assert row.test_accuracy > 0.7 and (classes == file["labels"]).mean() == pytest.approx(row.test_accuracy, abs=0.03)


def test_weights_that_were_not_kept_are_trained_again_on_request(old):
    kept = next((old / "weights").glob("*.pt"))
    results, run_id = load(old), kept.name[:20]
    expected = results.model(run_id).state_dict()
    kept.unlink()
    with pytest.raises(UserError, match=r"takes about .* retrain=True"):
        results.model(run_id)
    torch.testing.assert_close(results.model(run_id, retrain=True).state_dict(), expected, atol=0.02, rtol=0.02)
    assert not kept.exists()


def test_a_users_model_needs_its_script_and_then_gives_its_recorded_score(tmp_path, registries, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    store = shutil.copytree(STORES / "format-2", tmp_path / "store")
    best = load(store).best()
    with pytest.raises(UserError, match="needs the task line"):
        load(store).model(best)
    results = load(store, "line", script=STORES / "format_2.py")
    inputs, targets = results.examples(best, "test")
    runs = results.runs().set_index("run_id")
    assert runs.val_mae[best] == runs[runs.state == "finished"].val_mae.min()
    assert (results.model(best)(inputs).flatten() - targets).abs().mean().item() == pytest.approx(runs.test_mae[best])
    assert len(results.examples(best, "test", 500)[1]) == 20
    assert results.best({"task": TASKS["line"].build}) == best
    with pytest.raises(UserError, match="has no classes"):
        results.classify(best, inputs)
    with pytest.raises(UserError, match="is pending"):
        results.model(runs.index[runs.state == "pending"][0])
