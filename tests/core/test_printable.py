"""Control codes and huge texts from a user's code reach neither the terminal nor any file."""

import re

import pytest

from parity.analysis import pages
from parity.core.result import Point, Result
from parity.errors import UserError, describe
from parity.printable import LONGEST_LINE, printable
from parity.store.ledger import Ledger, Record
from parity.store.lock import claim
from parity.store.store import Store
from tests.support import runs

CODES = "a\x1b[2J\x1b]0;title\x07\x00\x08\x7f\x9b\u202eb"
RAW = re.compile("[\x00\x07\x08\x1b\x7f\x9b\u202e]")


def test_codes_are_spelt_out_and_other_text_is_left_alone():
    assert printable("a\x1b[2J\r\udcff") == r"a\x1b[2J\r\udcff"
    assert printable("é ± 日本\n\tx\u00a0y") == "é ± 日本\n\tx\u00a0y"
    cut = printable("start" + "x" * 3_000_000 + "end")
    assert len(cut) == LONGEST_LINE and re.fullmatch(r"startx+ .*3,000,008 characters.* x+end", cut)


def test_any_exception_becomes_one_short_line():
    class Mute(Exception):
        def __str__(self):
            raise TypeError

    assert describe(ValueError("\x1b[31mred\x1b[0m\nnext\x07")) == r"ValueError: red next\x07"
    assert len(describe(ValueError("x" * 3_000_000))) == LONGEST_LINE
    assert describe(Mute()).startswith("Mute: ") and not RAW.search(str(UserError(CODES)))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A store such as an earlier version wrote, with codes in each text and an error of 3 MB."""
    huge = CODES + "x" * 3_000_000
    results = [Result("finished", [Point(128, 0.7, 0.5, 0.5, 1.0)], beats_chance=False) for _ in range(2)]
    results.append(Result("failed", error=huge, traceback=huge, environment={"host": CODES}))
    records = {
        run.id: Record(
            run.id, run.name + CODES, run.settings | {CODES: f"{CODES}{run.seed}"}, [CODES], result, started=1
        )
        for run, result in zip(runs(seed=range(3)), results, strict=True)
    }
    with claim(store := Store(tmp_path / "mlruns"), "test"):
        ledger = Ledger(store)
    ledger.records.update(records)
    monkeypatch.setattr(Ledger, "view", lambda store: ledger)
    return list(records)


def test_no_command_prints_or_writes_them(parity, stored, tmp_path):
    files = ["runs.csv", "runs.json", "scores.tex"]
    commands = [["status", CODES], ["status", "--json"], ["table"], ["show", stored[2]]]
    commands += [["table" if file.endswith(".tex") else "export", "--out", file] for file in files]
    outputs = [parity(*words) + parity.warnings for words in commands]
    outputs += [parity("status", "--where", f"{CODES}=other", code=2)]
    outputs += [(tmp_path / file).read_text(encoding="utf-8") for file in files]
    for output in outputs:
        assert not RAW.search(output) and r"\u001b" not in output and len(output) < 30_000


def test_a_page_holds_neither_but_keeps_its_pictures_whole(tmp_path, monkeypatch):
    template = pages._templates().from_string("{{ text }} {{ picture }}")
    monkeypatch.setattr(pages._templates(), "get_template", lambda name: template)
    picture = pages.data_uri(bytes(9_000), "image/png")
    pages.write_page(tmp_path / "page.html", "any", text=CODES * 10_000, picture=picture)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not RAW.search(page + pages.literal(CODES)) and page.endswith(picture) and len(page) < 16_000
