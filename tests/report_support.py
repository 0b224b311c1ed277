"""Ledgers with known answers, and a reader of the report's page."""

import base64
import csv
import io
from dataclasses import replace
from html.parser import HTMLParser

from parity.core import chance
from parity.core.result import Point, Result, Test
from parity.store.ledger import Ledger, Record
from parity.store.store import Store
from tests.support import one_run


def result(run, accuracy=0.5, state="finished", onset=0):
    """A run that is at chance for `onset` evaluations, and at `accuracy` from then on."""
    stops = [step * run.batch_size for step in run.eval_steps] if run.optimizer_spec else [run.train_set]
    curve = [Point(images, 0.69, 0.69, accuracy if n >= onset else 0.5, 0.0) for n, images in enumerate(stops)]
    count = 10 * run.eval_images
    test = Test(stops[-1], round(accuracy * count), count) if accuracy > 0.5 else None
    error = "ValueError: no" if state == "failed" else None
    return Result(state, curve, 36.0, test, chance.beats_chance(test), error=error, environment={"device": "none"})


def record(accuracy=0.5, state="finished", onset=0, link=None, sweep="mine", **settings):
    run = one_run(**settings)
    return Record(run.id, run.name, run.settings, [sweep], result(run, accuracy, state, onset), link=link)


def changed(found, **changes):
    found.result = replace(found.result, **changes)
    return found


def users(found, **settings):
    """The same result, as it is recorded for a model or an optimizer from a script that isn't at hand."""
    found.settings = found.settings | settings
    found.run_id = found.run_id[::-1]
    return found


def ledger_of(folder, records):
    """Held in memory only."""
    ledger = Ledger(Store(folder))
    ledger.records = {found.run_id: found for found in records}
    assert len(ledger.records) == len(records)
    return ledger


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())
        self.text = " ".join(self.text.split())
        links = [attributes for tag, attributes in self.tags if tag == "a"]
        self.files = {a["download"]: base64.b64decode(a["href"].partition(",")[2]).decode() for a in links}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def rows(self, name):
        return list(csv.DictReader(io.StringIO(self.files[f"{name}.csv"])))
