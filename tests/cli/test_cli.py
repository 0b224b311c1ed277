"""The commands that need no Ray, in this process."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

from parity.core.result import Point, Result
from parity.store.ledger import Ledger
from parity.store.lock import claim
from parity.store.store import Store
from tests.support import runs

NAME = "=1+1 [red]é"


@pytest.fixture
def stored(tmp_path):
    """One run in each state that needs no live driver, with made-up scores."""
    four = runs(lr=[0.1, 0.01], train_set=["unlimited", 1000])
    curve = [Point(128, 0.75, 0.5, 0.51, 1.0)]
    results = [
        Result("finished", curve, beats_chance=False),
        Result("diverged", [curve[0]._replace(val_accuracy=0.9)], beats_chance=False, diverged_at=256),
        Result("failed", error="@cmd went wrong"),
    ]
    with claim(store := Store(tmp_path / "mlruns"), "test"):
        ledger = Ledger(store)
        ledger.enrol(NAME, four)
        for run, result in zip(four, results, strict=False):
            ledger.report(run.id, result)
        ledger.save()
    return four


def test_plan_counts_and_forecasts_without_leaving_anything(parity, tmp_path):
    plan = json.loads(parity("plan", "exp2", "--json"))
    assert (plan["runs"], plan["done"]) == (23_328, 0) and plan["memory_bytes"] > 2e9 and plan["disk_bytes"] > 0
    many = json.loads(parity("plan", "exp2", "--json", "--devices", 4 * plan["devices"]))
    assert many["seconds"] == pytest.approx(plan["seconds"] / 4, rel=0.05)
    assert not list(tmp_path.iterdir())


def test_a_sweep_of_years_says_so_and_shows_a_slice_that_works(parity):
    output = parity("plan", "exp2", "--set", "train_images=1e11")
    assert "years" in output
    [advice] = [line.split() for line in output.splitlines() if line.startswith("  parity run")]
    assert "Use more GPUs" not in parity("plan", *advice[2:])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run exp2 --set kernals=8", "did you mean kernels"),
        ("run exp2 --where kernels=7", "no run has kernels=7"),
        ("run exp2 --set seed=0..999", "limit is 2,000,000"),
        ("run exp2 --sample 0", "at least 1"),
        ("run exp22", "did you mean exp2"),
        ("run missing.py", "no Python script"),
        ("table", "holds no runs"),
        ("table --out a.csv", "end its name in .tex"),
        ("export --out a.tex", "`parity table` writes LaTeX"),
        ("status --current", "give the script's path"),
        ("report --out .", "is a folder"),
        ("diagnose abc --out /dev/null/why.html", "/dev/null is no folder"),
        ("show abc", "no run in"),
        ("export --out a.csv", "holds no runs"),
        ("ui", "holds no runs"),
        ("status --store nosuch://bucket", "can't open the store"),
        ("dataset --out a.txt", ".npz or .png"),
        ("dataset --out a.png --count 5000", "1 to 1,024"),
        ("dataset --out a.npz --seed -1", "seed can't be"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(parity, tmp_path, words, message):
    error = parity(*words.split(), code=2)
    assert message in error and error.count("\n") == 1 and not list(tmp_path.iterdir())


def test_status_counts_states_and_never_ranks_a_diverged_run(parity, stored):
    status = json.loads(parity("status", NAME, "--json"))
    assert [status[state] for state in ("pending", "running", "finished", "diverged", "failed")] == [1, 0, 1, 1, 1]
    assert [row["run_id"] for row in status["best"]] == [stored[0].id]
    assert NAME in parity("status", NAME) and "@cmd went wrong" in parity("status")
    assert json.loads(parity("status", "--where", "LR=1e-2", "--json"))["runs"] == 2
    assert json.loads(parity("status", "exp2", "--sample", 2, "--json"))["runs"] == 36


def test_show_takes_a_prefix_and_refuses_an_ambiguous_one(parity, stored):
    assert "not finite after 256 images" in parity("show", stored[1].id[:7])
    assert "4 run ids start with" in parity("show", "", code=2)


def test_exports_agree_in_every_format_and_keep_text_as_text(parity, stored, tmp_path):
    for suffix in ("csv", "parquet", "json"):
        parity("export", "--out", f"new folder/runs.{suffix}")
    rows = json.loads((tmp_path / "new folder/runs.json").read_text())
    assert {row["state"]: row["val_accuracy"] for row in rows} == {"finished": 0.51} | dict.fromkeys(
        ("diverged", "failed", "pending")
    )
    assert {"pretrained", "head", "init", "test_accuracy", "beats_chance", "parent_id", "seconds"} < rows[0].keys()
    as_text = [row | {"train_set": str(row["train_set"])} for row in rows]
    assert parquet.read_table(tmp_path / "new folder/runs.parquet").to_pylist() == as_text
    with (tmp_path / "new folder/runs.csv").open(encoding="utf-8") as file:
        cells = list(csv.DictReader(file))
    assert [float(row["lr"]) for row in cells] == [row["lr"] for row in rows]
    assert {row["sweeps"] for row in cells} == {f"'{NAME}"} and "'@cmd went wrong" in {row["error"] for row in cells}


def test_dataset_writes_arrays_and_a_sheet(parity, tmp_path):
    parity("dataset", "--count", 20_000, "--seed", 3, "--pre-attention", "--out", "a.npz")
    parity("dataset", "--count", 9, "--seed", 3, "--pre-attention", "--out", "b.NPZ")
    parity("dataset", "--count", 9, "--out", "sheet.png")
    large, small = np.load(tmp_path / "a.npz"), np.load(tmp_path / "b.NPZ")
    assert large["images"].shape == (20_000, 3, 14, 14) and set(np.unique(large["images"])) == {0, 0.5, 1}
    odd = (large["images"] == 0).sum((2, 3)) % 2
    assert (large["labels"] == (odd.min(1) != odd.max(1))).all() and large["labels"].sum() == 10_000
    assert (small["images"] == large["images"][:9]).all()
    assert {0, 127, 255} < set(np.unique(Image.open(tmp_path / "sheet.png")))


def test_reading_a_store_loads_none_of_the_heavy_libraries(stored, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "parity", "status", "exp1"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    loaded = {line.split()[-1] for line in log.splitlines()}
    assert "typer" in loaded and not loaded & {"torch", "ray", "mlflow", "optuna", "pandas", "matplotlib"}


def test_a_terminal_gets_lines_folded_between_words_and_a_log_gets_them_whole(parity, stored, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    logged = parity("status", "--where", "nothing=1", code=2)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = parity("status", "--where", "nothing=1", code=2)
    assert logged.count("\n") == 1 and max(map(len, shown.splitlines())) <= 40 and shown.split() == logged.split()
