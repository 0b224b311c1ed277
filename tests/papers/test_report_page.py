"""The page with the papers' sections, its files, the command and MLflow."""

import csv

import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from benchmarks import synthetic
from parity.analysis.report.table import COUNT, MOST_ROWS, TEXT, Table
from parity.cli.entry import app
from parity.errors import UserError
from parity.integrations.mlflow.reports import EXPERIMENT, log_report
from parity.papers.report import write_report
from parity.store.store import Store
from tests.report_support import Page, changed, ledger_of, record, users
from tests.system.support import free_port

MARKUP = '<script>alert("x")</script><img src=//example.invalid>'
FORMULA = '=HYPERLINK("x") & 100% \\input{x}'


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False).output


def test_the_command_writes_every_section_and_logs_the_page(tmp_path):
    store, out = Store(tmp_path / "store"), tmp_path / "new" / "report.html"
    ledger = synthetic.fill(store, 36, learners=1, troubles=0.1, studies=1)
    printed = report("--store", store, "--out", out, "--tables", tmp_path / "tables")
    page = Page(out)
    assert "Hypothesis 1. The paper's own grid: " in printed
    assert "Trained on SYNTHETIC" in page.text
    assert len([tag for tag, _ in page.tags if tag == "h2"]) == 14
    addresses = [value for _, found in page.tags for name, value in found.items() if name in ("src", "href")]
    assert all(address.startswith("data:") for address in addresses)
    assert page.files == {path.name: path.read_bytes().decode() for path in (tmp_path / "tables").iterdir()}
    learners = {run_id for run_id, found in ledger.records.items() if found.result.beats_chance}
    assert {row["id"] for row in page.rows("beats_chance")} == learners
    assert {row["setting"] for row in page.rows("importance")} == {"lr", "batch_size"}

    out.write_text("<p>The second page</p>")
    log_report(store, None, out, "the whole store", ["Verdict"])
    client = MlflowClient(f"sqlite:///{store}/mlflow.db")
    assert {found.name for found in client.search_experiments()} == {"Default", EXPERIMENT}
    [run] = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])
    assert (run.info.status, run.data.tags["mlflow.note.content"]) == ("FINISHED", "Verdict")
    [logged] = (store.path / "artifacts").rglob("report.html")
    assert logged.read_text() == "<p>The second page</p>"


def test_users_text_stays_text(tmp_path, caplog):
    own = users(record(1, sweep=MARKUP), model=r"$\bad{$", model_code="abc", optimizer=r"$\bad{$")
    own.name = r"@own $\bad{$" + MARKUP
    failed = changed(record(state="failed", sweep=FORMULA), error=f"-{MARKUP}")
    ledger = ledger_of(tmp_path, [own, failed, record(1, head="max", sweep="unnamed")])
    write_report(ledger, [MARKUP, FORMULA], tmp_path / "report.html", mlflow=False)
    page = Page(tmp_path / "report.html")
    assert "script" not in dict(page.tags)
    assert all(found["src"].startswith("data:") for tag, found in page.tags if tag == "img")
    assert f"The parity task: {MARKUP}, {FORMULA}" in page.text
    assert [row["sweep"] for row in page.rows("sweeps")] == [MARKUP, f"'{FORMULA}"]
    assert page.rows("beats_chance")[0]["run"] == f"'{own.name}"
    assert page.rows("errors")[0]["error"] == f"'-{MARKUP}"
    assert r"\& 100\% \textbackslash{}input\{x\} & launched" in page.files["sweeps.tex"]
    # Neither the user's model nor the sweep that wasn't named gives a verdict, and the page owns up to both.
    assert "refuted by these runs" not in page.text
    assert "Users' own models and optimizers: not judged" in page.text
    left_out = "leaves out 1 result of other sweeps or of earlier code (beat chance: 1; solve their task: 1)"
    assert left_out in page.text and left_out in caplog.text


def test_runs_with_nothing_to_draw_still_give_a_page(tmp_path):
    records = [changed(record(state="diverged"), curve=[]), changed(record(model="mlp"), beats_chance=None)]
    records += [record(state="pending", lr=0.5), record(model="svm")]
    verdicts = write_report(ledger_of(tmp_path, records), [], tmp_path / "report.html", mlflow=False)
    assert [each.verdict for each in verdicts] == ["not refuted within this budget", "no evidence", "no evidence"]
    others = Page(tmp_path / "report.html").rows("other_runs")
    assert [(row["runs"], row["beat chance"]) for row in others] == [("LSTMs and SVMs", "0"), ("Regression", "")]


def test_an_absent_server_costs_a_warning(tmp_path, caplog):
    store, page, port = Store(tmp_path), tmp_path / "report.html", free_port()
    page.write_text("kept")
    log_report(store, f"http://me:secret@127.0.0.1:{port}", page, "title", [])
    assert f"The page is written, but MLflow at http://127.0.0.1:{port} didn't take it" in caplog.text
    assert "secret" not in caplog.text


def test_bad_input_gets_one_line_and_writes_nothing(tmp_path):
    with pytest.raises(UserError, match="holds no runs"):
        report("--store", tmp_path / "none", "--out", tmp_path / "report.html")
    with pytest.raises(UserError, match="did you mean demo"):
        report("dmeo", "--store", tmp_path / "none", "--out", tmp_path / "report.html")
    with pytest.raises(UserError, match=r"end its name in \.html"):
        write_report(ledger_of(tmp_path, [record()]), [], tmp_path / "report.pdf")
    assert not list(tmp_path.iterdir())


def test_a_table_is_bounded_and_its_latex_has_no_live_characters(tmp_path):
    table = Table("long", {"name_1": TEXT, "n": COUNT}, [["[a]\n\n~^#$", 1000]] + [["*", None]] * MOST_ROWS)
    as_csv, as_latex = table.write(tmp_path)
    assert len(list(csv.reader(as_csv.open(newline="")))) == 1 + MOST_ROWS
    assert as_latex.read_text().splitlines()[:6] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"name\_1 & n \\",
        r"\midrule",
        r"{[}a{]} \textasciitilde{}\textasciicircum{}\#\$ & 1,000 \\",
        r"{*} &  \\",
    ]


def test_synthetic_results_never_join_a_stores_own(tmp_path):
    ledger = ledger_of(tmp_path, [record()])
    ledger.report(*next((found.run_id, found.result) for found in ledger.records.values()))
    ledger.save()
    with pytest.raises(UserError, match="holds runs"):
        synthetic.fill(Store(tmp_path), 5)
