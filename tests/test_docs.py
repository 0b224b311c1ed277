"""The manual's links lead somewhere, and its commands are ones that the program takes."""

import re
import shlex

import pytest
import typer

from parity.cli.entry import app
from parity.cli.lookup import select_runs
from tests.system.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{target}#{anchor}"


def commands():
    for page in PAGES:
        for block in re.findall(r"```\w*\n(.*?)```", page.read_text().replace("\\\n", " "), re.DOTALL):
            yield from re.findall(r"^(?:\$ )?(?:\.venv/bin/)?parity (.+)$", block, re.MULTILINE)


@pytest.mark.parametrize("line", sorted(set(commands())))
def test_commands_parse_and_their_sweeps_have_runs(line, registries, monkeypatch):
    monkeypatch.chdir(ROOT)
    name, *arguments = shlex.split(line, comments=True)
    given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    if name in ("run", "plan"):
        assert select_runs(given["name"], given["overrides"], given["where"], given["sample"])[1]
