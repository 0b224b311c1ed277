"""The general report, on made-up runs of a user's tasks."""

import itertools
import statistics

import numpy as np
import pytest
from scipy import stats

import parity
from parity.analysis.report import write_report
from parity.analysis.report.contents import Contents
from parity.analysis.report.effects import effects
from parity.analysis.report.leaderboard import leaderboards
from parity.core.result import Objective, Point, Result
from parity.core.result import Test as Score
from parity.core.run import Run, digest
from parity.papers.report import evidence, paper_sections
from parity.store.ledger import Link, Record
from tests.report_support import Page, ledger_of

MAE = Objective("val_mae", False)


def waves(error, test=1.0, state="finished", link=None, goal=MAE, **settings):
    usual = {"model": "net", "optimizer": "adam", "lr": 0.1, "train_images": 200, "seed": 0}
    settings = usual | {"task": "waves", "task_code": "t+data", "model_code": "m"} | settings
    result = Result(state, environment={"device": "cpu"})
    if result.done:
        metric = goal.name.removeprefix("val_")
        result.curve = [Point(100 * step, 1 / step, 2 / step, None, 0, {metric: error}) for step in (1, 2)]
        result.test, result.objective = Score(200, None, 50, metrics={metric: test}), goal
    return Record(digest(settings), "a run", settings, ["demo"], result, link=link)


def rows(board):
    table = board.table("leaderboard")
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def test_validation_alone_orders_the_leaderboard_and_gaps_stay_gaps():
    best = [waves(0.1, 9), waves(0.3, 7, seed=1), waves(0, state="diverged", seed=2), waves(0, state="failed", seed=3)]
    others = [waves(0.25, 0.01, weight_decay=0.5), waves(0, state="pending", lr=0.5)]
    [board] = leaderboards([*others, *best, waves(0, lr=0.2, link=Link("study", best[0].run_id, trial=1))])
    first, second, last = rows(board)
    assert first == {
        "lr": 0.1,
        "weight_decay": 0,
        "val_mae": pytest.approx(0.2),
        "val sd": statistics.stdev([0.1, 0.3]),
        "test_mae": 8,
        "test sd": statistics.stdev([9.0, 7.0]),
        "seeds": 2,
        "diverged": 1,
        "failed": 1,
        "missing": 0,
        "best run": best[0].run_id,
    }
    assert (second["weight_decay"], second["val sd"], last["missing"]) == (0.5, None, 1)
    assert board.table("leaderboard").cells(3)[2][:7] == ["0.5", "0.0", "–", "–", "–", "–", "0"]


def test_seeds_that_choose_the_data_share_a_row_and_edits_dont():
    seeded = [waves(0.1, seed=seed, task_code=f"t+{seed}") for seed in range(3)]
    [board] = leaderboards(seeded)
    assert ([row["seeds"] for row in rows(board)], board.edited, board.varying) == ([3], [], {})
    for edit in ({"task_code": "t+other"}, {"task_code": "u+data"}, {"model_code": "n"}):
        [board] = leaderboards([waves(0.1), waves(0.2, **edit)])
        assert (len(board.ranked), len(board.edited), list(board.varying)) == (2, 1, list(edit))


def test_a_setting_that_some_runs_lack_gets_a_column_only_if_it_tells_rows_apart():
    [board] = leaderboards([waves(0.1, model="wide", width=9), waves(0.2)])
    assert list(board.varying) == ["model"] and "width=9" in board.shared
    [board] = leaderboards([waves(0.1, eval_images=9), waves(0.2)])
    assert [row["eval_images"] for row in rows(board)] == [9, None]


def test_a_setting_may_have_the_name_of_a_column():
    [board] = leaderboards([waves(0.1, seeds=5), waves(0.2, seeds=7)])
    assert [(row["setting seeds"], row["seeds"]) for row in rows(board)] == [(5, 1), (7, 1)]


def test_effects_are_kruskal_and_wallis_and_find_the_setting_that_matters():
    dice = np.random.default_rng(0)
    grid = list(itertools.product([8, 16, 32], [0.1, 0.01], range(4)))
    errors = [round(8 / width + dice.random() / 2, 1) for width, _, _ in grid]
    records = [waves(error, width=w, lr=lr, seed=seed) for error, (w, lr, seed) in zip(errors, grid, strict=True)]
    first, *rest = effects(*leaderboards(records))
    by_width = np.reshape(errors, (3, 8))
    assert first.explains == pytest.approx(1 - (1 - stats.kruskal(*by_width).statistic / 23) * 23 / 21)
    assert (first.setting, *first[2:]) == ("width", "32", np.median(by_width[2]), "8", np.median(by_width[0]))
    assert {each.setting for each in rest} == {"lr", "seed"} and all(each.explains < 0.1 for each in rest)


def test_a_searched_number_is_cut_into_ranges_and_a_diverged_run_is_the_worst():
    [board] = leaderboards([waves(1 / n, state="diverged" if n > 9 else "finished", lr=n / 10) for n in range(1, 13)])
    [effect] = effects(board)
    assert effect[2:] == ("0.7 to 0.9", 1 / 8, "1 to 1.2", None)


def test_a_script_keeps_its_other_data_and_leaves_earlier_data_out(tmp_path):
    present, earlier, noisy = waves(0.1), waves(0.1, task_code="t+old"), waves(0.1, task_code="t+noisy", noise=1)
    trial = waves(0.1, lr=0.3, task_code="t+old", link=Link("study", earlier.run_id, trial=1))

    class Declared(Contents):
        def runs_of(self, sweep):
            run = Run(present.settings, None)
            run.id = present.run_id
            return [run]

    contents = Declared(ledger_of(tmp_path, [present, earlier, noisy, trial]), [parity.Sweep("demo", parity.grid())])
    assert (contents.records, contents.left_out) == ([present, noisy], [earlier, trial])


def test_a_users_page_has_every_general_section_and_nothing_of_the_papers(tmp_path, monkeypatch):
    for expansion in ("paper_grid", "runs_of"):
        monkeypatch.delattr(evidence, expansion)
    name, goal = r"<b>$\bad{$", Objective(r"val_$\bad{$", False)
    common = {"task": name, "goal": goal}
    records = [waves(lr + seed / 100, lr=lr, seed=seed, **common) for lr in (0.1, 0.2) for seed in (0, 1)]
    records += [waves(0, state="diverged", lr=9, **common), waves(0, state="failed", lr=8, **common)]
    trial = waves(0.05, lr=0.05, link=Link("study", records[0].run_id, trial=1), **common)
    repeat = Link("study", records[0].run_id, repeats=trial.run_id)
    records += [trial, *(waves(0.05, seed / 10, lr=0.05, seed=seed, link=repeat, **common) for seed in range(1, 6))]
    out = tmp_path / "report.html"
    assert write_report(ledger_of(tmp_path, records), [], out, mlflow=False, sections=paper_sections) == []

    page = Page(out)
    text = page.text.lower().replace("parity-sweep", "").replace("parity diagnose", "").replace("parity run", "")
    assert not [word for word in ("parity", "hypothes", "paper", " images") if word in text]
    assert f"The task {name}" in page.text and "b" not in dict(page.tags)
    assert len([tag for tag, _ in page.tags if tag == "img"]) == 3
    assert [row[goal.name] and round(float(row[goal.name]), 3) for row in page.rows("leaderboard")] == [
        0.105,
        0.205,
        "",
        "",
    ]
    assert page.rows("effects")[0]["setting"] == "lr"
    assert float(page.rows("follow_ups")[0][r"test_$\bad{$"]) == pytest.approx(0.3)
    assert [(row["symptom"], row["runs"]) for row in page.rows("causes")] == [("diverged", "1")]
    assert (page.rows("errors")[0]["runs"], page.rows("compute")[0]["training examples"]) == ("1", "2200")
