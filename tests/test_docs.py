"""The manual's links lead somewhere, and its commands and examples run. Those that take long are only parsed."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from parity import Sweep, load
from parity.cli.entry import app
from parity.cli.lookup import select_runs
from tests.system.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The first serves until it is stopped, and the second names a run that only a long sweep makes.
SLOW = ("ui", "diagnose")


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{target}#{anchor}"


def blocks(language):
    for page in PAGES:
        for kind, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text().replace("\\\n", " "), re.DOTALL):
            if re.fullmatch(language, kind):
                yield block


def commands():
    for block in blocks("|sh|console"):
        yield from re.findall(r"^ *(?:\$ )?(?:\.venv/bin/)?parity (.+)$", block, re.MULTILINE)


@pytest.fixture
def folder(tmp_path, registries, monkeypatch):
    """A reader's folder: the scripts, and a small store."""
    for name in ("sweeps", "studies"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "tests" / "stores" / "format-1", tmp_path / "mlruns")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("line", sorted(set(commands())))
def test_commands_run_or_else_parse(line, parity, folder):
    name, *arguments = shlex.split(line, comments=True)
    given = typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params
    if name == "run":
        assert select_runs(given["name"], given["overrides"], given["where"], given["sample"])[1]
    elif name not in SLOW:
        # The page's own store and file may lie anywhere.
        out = folder / Path(given.get("out") or "none").name
        for option, place in {"--store": "mlruns", "--out": out}.items():
            if option in arguments:
                arguments[arguments.index(option) + 1] = place
        assert parity(name, *arguments, *(["--no-mlflow"] if name == "report" else []))
        assert out.exists() == ("--out" in arguments)


@pytest.mark.parametrize("code", list(blocks("python")), ids=lambda code: code.split("\n")[-2][:40])
def test_python_examples_run(code, parity, folder, monkeypatch):
    import optuna

    signature = inspect.signature(Sweep.run)

    def run_without_training(sweep, *arguments, **keywords):
        assert sweep.runs()
        return load(signature.bind(sweep, *arguments, **keywords).arguments.get("store"))

    monkeypatch.setattr(Sweep, "run", run_without_training)
    if "images.npz" in code:
        [line] = [line for line in commands() if line.endswith("images.npz")]
        parity(*shlex.split(line))
    [summary] = optuna.get_all_study_summaries("sqlite:///mlruns/optuna.db")
    given = {"name": summary.study_name}
    exec(code, given)
    assert given.keys() - {"name", "__builtins__"}
