"""`status`, `show`, `table` and `export` on a store that holds several of a user's tasks."""

import csv
import json

import pytest
from pyarrow import parquet

from parity.analysis import export, summary
from parity.analysis.over_seeds import over_seeds
from parity.core.result import ACCURACY, Result
from parity.errors import UserError
from parity.store.ledger import Link, Record
from tests.made_up_tasks import MAE, classification, mixed, record, regression, stored
from tests.support import one_run

RECORDS = mixed()


@pytest.fixture
def store(tmp_path):
    return stored(tmp_path / "mlruns", RECORDS)


def test_an_export_fills_in_the_task_and_implied_settings_and_has_each_metric():
    run = one_run()
    clash = record("waves", regression(0.5), val_mae="mine", chance=3)
    table = export.columns([*RECORDS, clash, Record(run.id, run.name, run.settings, ["test"], Result())])
    first, _, unscored, diverged, _, pending, fit, _, plain, decayed, _, clash, built_in = export.rows(table)
    assert (first["val_mae"], first["test_mae"], first["test_loss"], first["chance"]) == (0.5, 1.5, 3.0, None)
    assert unscored["val_mae"] is diverged["val_mae"] is fit["test_r2"] is pending["objective"] is None
    assert [row["objective"] for row in (first, fit, plain)] == ["val_mae", "val_r2", "val_accuracy"]
    assert (plain["weight_decay"], decayed["weight_decay"], plain["schedule"], plain["chance"]) == (
        0,
        0.1,
        "constant",
        0.1,
    )
    assert (clash["setting_val_mae"], clash["val_mae"], clash["setting_chance"]) == ("mine", 0.5, 3)
    assert (built_in["task"], built_in["clip"], first["task"]) == ("parity", 0, "waves")
    assert export.columns([])["task"] == []


def test_curves_have_a_row_for_each_evaluation_in_every_format(tmp_path):
    for suffix in ("csv", "parquet", "json"):
        export.export(RECORDS, tmp_path / f"curves.{suffix}", curves=True)
    rows = json.loads((tmp_path / "curves.json").read_text())
    assert len(rows) == 15 and rows == parquet.read_table(tmp_path / "curves.parquet").to_pylist()
    assert rows[1] == {"run_id": RECORDS[0].run_id, "images": 128, "val_accuracy": None, "val_r2": None} | (
        RECORDS[0].result.final.scores
    )
    assert len(list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))) == 15


def test_status_ranks_each_task_by_its_own_objective(parity, store):
    best = [(row["task"], row[row["objective"]]) for row in json.loads(parity("status", "--json"))["best"]]
    assert best == [
        *(("digits", 0.95), ("digits", 0.9), ("fit", 0.75), ("fit", -2.0), ("untested", 0.8)),
        *(("waves", 0.25), ("waves", 0.5), ("waves", None)),
    ]
    text = parity("status")
    assert "lowest val_mae" in text and "highest val_r2" in text and "2 runs beat chance, which is 10.00%" in text
    assert text.count("beat chance") == 1 and "test_r2" not in text and not parity.warnings
    assert json.loads(parity("status", "digits", "--where", "weight_decay=0", "--json"))["runs"] == 1


def test_status_counts_the_causes_that_it_leaves_out(parity, tmp_path):
    stored(tmp_path / "mlruns", [record("t", Result("failed", error=f"cause {n // 2}"), seed=n) for n in range(14)])
    assert "and 2 more causes, of 4 runs" in parity("status")


def test_show_gives_every_score_and_setting(parity, store):
    words = " ".join(parity("show", RECORDS[0].run_id).split())
    assert "the lowest val_mae" in words and "test_mae 1.5" in words and "weight_decay 0.0" in words
    assert "accuracy" not in words and "chance" not in words
    assert "test_mae not finite" in " ".join(parity("show", RECORDS[2].run_id).split())


def test_a_table_defaults_to_the_objective_and_takes_any_metric():
    assert over_seeds(RECORDS[:6], [], None, None).header == ["lr", "val_mae"]
    assert over_seeds(RECORDS[:2], ["test_mae"], "lr", None).rows == [["1.50 (1)", "1.25 (1)"]]
    assert over_seeds(RECORDS[8:10], [], None, 0).rows == [["0.0", "90 (1)", "1/1"], ["0.1", "95 (1)", "1/1"]]
    assert over_seeds(RECORDS, [], None, None).header[-4:] == ["val_accuracy (%)", "val_mae", "val_r2", "beats_chance"]
    assert not over_seeds(RECORDS[10:], ["test_accuracy"], None, None).cautions


def seeds(code, data="{seed}"):
    return [record("t", regression(0.5), code=f"{code}+{data.format(seed=seed)}", seed=seed) for seed in (0, 1)]


def test_data_that_depends_on_the_seed_is_one_version(parity, tmp_path):
    stored(tmp_path / "mlruns", seeds("old"))
    assert "task_code" not in parity("status") and not parity.warnings
    assert over_seeds(seeds("old"), [], None, 1).rows == [["0.5 ± 0.0 (2)"]]


@pytest.mark.parametrize(
    ("records", "shown"),
    [(seeds("old") + seeds("new"), ["new", "old"]), (seeds("same", "a") + seeds("same", "b"), ["same+a", "same+b"])],
)
def test_versions_are_never_pooled(parity, tmp_path, records, shown):
    assert over_seeds(records, [], None, 1).rows == [[code, "0.5 ± 0.0 (2)"] for code in shown]
    with pytest.raises(UserError, match="differ in task_code"):
        over_seeds(records, ["lr"], None, 1)
    stored(tmp_path / "mlruns", records)
    assert "task_code=" in parity("status") and "has been edited" in parity.warnings


def finding(folder, winner, repeats):
    parent = record("t", winner)
    link = Link("study", parent.run_id, repeats=parent.run_id)
    ledger = stored(folder, [parent, *(record("t", each, link, seed=n + 1) for n, each in enumerate(repeats))])
    [found] = summary.findings(list(ledger.records.values()), ledger)
    return found


@pytest.mark.parametrize(("tested", "name", "mean"), [(True, "test_mae", 4), (False, "val_mae", 3)])
def test_a_follow_up_is_scored_by_its_objective(parity, tmp_path, tested, name, mean):
    winner, *repeats = (regression(value, tested=tested) for value in (1.0, 1.0, 2.0, 3.0, 4.0, 5.0))
    found = finding(tmp_path / "mlruns", winner, repeats)
    assert (found.score_name, found.score, found.test_accuracy) == (name, mean, None)
    assert found.interval == pytest.approx((mean - 1.963, mean + 1.963), abs=1e-3)
    assert f"{mean - 1.963:.4g} to" in parity("status")


def test_a_diverged_seed_counts_as_chance_or_leaves_no_mean(parity, tmp_path):
    lost = Result("diverged", objective=ACCURACY)
    assert finding(tmp_path / "a", classification(1), [*[classification(1)] * 4, lost]).score == pytest.approx(0.82)
    found = finding(tmp_path / "mlruns", regression(1), [*[regression(1)] * 4, Result("diverged", objective=MAE)])
    assert found.score is found.interval is None and "a seed has none" in parity("status")


@pytest.mark.parametrize(("learnt", "examples"), [(True, 200), (None, 1000)])
def test_a_shared_test_set_counts_once_in_the_interval(tmp_path, learnt, examples):
    winner, *repeats = [classification(1, learnt=learnt)] * 6
    assert finding(tmp_path, winner, repeats).interval == pytest.approx((0.025 ** (1 / examples), 1))
