"""`parity table`, on results whose means can be checked by eye."""

import shutil
import subprocess

import pytest

from parity.analysis.latex import comment, tabular
from parity.analysis.over_seeds import over_seeds
from parity.core import result as results
from parity.core.result import Point, Result
from parity.errors import UserError
from parity.store.ledger import Link, Record
from tests.support import one_run


def record(accuracy=None, state="finished", tested=False, link=None, **settings):
    run, curve = one_run(**settings), [Point(128, 0.7, 2e-5, accuracy, 1.0)]
    test = results.Test(128, round(1000 * accuracy), 1000) if tested else None
    result = Result(state, curve, 3.0, test, beats_chance=tested if state in results.DONE else None)
    return Record(run.id, run.name, run.settings, ["test"], result, started=1, link=link)


RECORDS = [
    record(0.5, lr=0.1, seed=0),
    record(0.7, lr=0.1, seed=1, tested=True),
    record(0.9, lr=0.1, seed=2, tested=True),
    record(0.6, lr=0.01, seed=0),
    record(0.99, "diverged", lr=0.01, seed=1),
    record(0.99, "failed", lr=0.01, seed=2),
    record(0.99, "pending", lr=0.1, optimizer="sgd"),
    record(1.0, lr=0.1, seed=3, tested=True, link=Link("study", "parent", trial=0)),
]


def test_cells_average_seeds_alone_and_show_what_they_lack():
    table = over_seeds(RECORDS, ["val_accuracy", "Test-Accuracy", "beats_chance", "val_loss", "seconds"], None, None)
    assert table.header[:4] == ["optimizer", "lr", "val_accuracy (%)", "test_accuracy (%)"]
    assert [row[:5] for row in table.rows] == [
        ["adam", "0.01", "60.00 (1 of 3)", "–", "0/2 (of 3)"],
        ["adam", "0.1", "70.00 ± 20.00 (3)", "80.00 ± 14.14 (2 of 3)", "2/3"],
        ["sgd", "0.1", "–", "–", "–"],
    ]
    assert table.rows[0][5:] == ["2.00e-05 (1 of 3)", "3.00 (1 of 3)"]
    unfinished, untested, follow_ups = table.cautions
    assert "1 diverged, 1 failed, 1 pending" in unfinished and "too high" in untested and follow_ups.endswith(": 1.")


def test_a_setting_can_run_across_and_a_pair_that_was_never_run_is_missing():
    table = over_seeds([*RECORDS[:6], record(0.55, lr=0.1, optimizer="sgd")], [], "lr", 0)
    assert table.header == ["optimizer", "lr=0.01", "lr=0.1"]
    assert table.rows == [["adam", "60 (1 of 3)", "70 ± 20 (3)"], ["sgd", "–", "55 (1)"]]


def test_a_near_miss_never_reads_as_perfect_and_a_diverged_seeds_test_is_left_out():
    seeds = [record(0.99997, seed=0), record(0.99997, seed=1, tested=True), record(0.6, "diverged", True, seed=2)]
    [row] = over_seeds(seeds, ["val_accuracy", "test_accuracy", "beats_chance"], None, None).rows
    assert row == ["99.99 ± 0.00 (2 of 3)", "100.00 (1 of 3)", "2/3"]


def test_sizes_sort_as_numbers_before_words():
    sizes = [record(0.5, train_set=size) for size in ("unlimited", 1000, 200)]
    assert [row[0] for row in over_seeds(sizes, [], None, None).rows] == ["200", "1000", "unlimited"]


@pytest.mark.parametrize(("columns", "message"), [(["lr"], "differ in optimizer"), (["val_acc"], "mean val_accuracy")])
def test_columns_that_would_mislead_or_dont_exist_are_refused(columns, message):
    with pytest.raises(UserError, match=message):
        over_seeds(RECORDS, columns, None, None)


TEXT = "[1] *\\undefined{x} & 5% $ # _ ~ ^ <|>\n\nnext ± –"


def test_text_stays_text_in_latex():
    assert comment("a\n\\undefined") == "% a \\undefined\n"
    assert tabular(["a_b"], [[TEXT]], [False]).splitlines()[4] == (
        r"{[}1{]} {*}\textbackslash{}undefined\{x\} \& 5\% \$ \# \_ \textasciitilde{} \textasciicircum{} "
        r"\textless{}\textbar{}\textgreater{} next $\pm$ -- \\"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    body = comment(TEXT) + tabular([TEXT, "n"], [[TEXT, "1"], [TEXT, "–"]], [False, True])
    page = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(page, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
