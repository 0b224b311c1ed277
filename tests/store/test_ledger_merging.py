"""No result is lost when ledger files are copied between stores, damaged or compacted."""

import json
import random
import shutil
import time

import pytest

from parity.core.result import Point, Result
from parity.core.result import Test as Score
from parity.store.ledger import Ledger, Link
from parity.store.record import from_line, to_line
from parity.store.store import Store
from tests.support import runs

RUNS = runs(seed=range(16))
RUN = RUNS[0]


def result(state="finished", points=3, **more):
    return Result(state, [Point(n, 0.6931471805, 0.6931471805, 0.5012, 1.8e9 + n) for n in range(points)], **more)


def written(folder, found, sweep="test", link=None, members=(RUN,)):
    ledger = Ledger(Store(folder))
    ledger.enrol(sweep, members, link)
    for run in members if found else ():
        ledger.report(run.id, found)
    ledger.save()
    return ledger


def copy_in(source, target):
    shutil.copytree(source / "ledger", target / "ledger", dirs_exist_ok=True)


def compact(ledger):
    """Saves often enough for the small files to be merged."""
    for number in range(34):
        ledger.enrol(f"busy {number}", RUNS[-1:])
        ledger.save()


def on_disk(store):
    return sum(store.sizes("ledger").values())


def live(ledger):
    return sum(len(to_line(record)) + 1 for record in ledger.records.values())


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda handle: None)


@pytest.mark.parametrize(
    "lesser",
    [None, result("pending"), result("running", 9), Result("failed", error="no"), result("diverged", 1), result()],
)
def test_a_later_record_with_less_in_it_displaces_no_result(tmp_path, lesser):
    full, link = result(test=Score(3, 90, 100), beats_chance=True), Link("study", "parent", trial=1)
    written(tmp_path / "old", full, "first")
    written(tmp_path / "new", lesser, "second", link)
    copy_in(tmp_path / "old", tmp_path / "new")
    (ledger := Ledger(Store(tmp_path / "new"))).recover()
    if lesser:
        ledger.report(RUN.id, lesser)
    compact(ledger)
    record = Ledger(ledger.store).records[RUN.id]
    assert (record.result, record.sweeps, record.link) == (full, ["first", "second"], link)


def test_a_run_that_was_only_enrolled_displaces_no_progress_or_error(tmp_path):
    written(tmp_path / "old", failed := result("failed", error="no"))
    written(tmp_path / "new", None)
    copy_in(tmp_path / "old", tmp_path / "new")
    assert Ledger(Store(tmp_path / "new")).records[RUN.id].result == failed


@pytest.mark.parametrize("cut", ["in a line", "between lines", "at the start"])
@pytest.mark.parametrize("recovers", [True, False])
def test_a_file_that_is_still_being_copied_in_loses_nothing(tmp_path, cut, recovers):
    source = written(tmp_path / "old", result(), members=RUNS[:4]).store
    [name], store = source.names("ledger"), written(tmp_path / "new", None).store
    whole = source.read(name)
    half = {"in a line": len(whole) // 2 + 9, "between lines": whole.index(b"\n") + 1, "at the start": 0}[cut]
    with (store.path / name).open("wb", buffering=0) as file:
        file.write(whole[:half])
        follower, driver = Ledger(store), Ledger(store)
        if recovers:
            driver.recover()
        file.write(whole[half:])
    compact(driver)
    follower.refresh()
    assert all(reader.is_done(run) for run in RUNS[:4] for reader in (follower, Ledger(store)))


def test_a_changed_digit_is_noticed_and_a_line_of_the_last_version_still_reads(tmp_path, caplog):
    store = written(tmp_path, result(), members=RUNS[:2]).store
    [name] = store.names("ledger")
    line = store.read(name).splitlines()[0]
    assert from_line(line) == from_line(json.dumps({**json.loads(line), "crc": None}).encode()) is not None
    store.write(name, store.read(name).replace(b"0.5012", b"0.9012", 1))
    assert [Ledger.view(store).is_done(run) for run in RUNS[:2]] == [False, True] and "damaged" in caplog.text


@pytest.mark.parametrize("seed", range(12))
def test_any_interleaving_of_copying_merging_and_compacting_keeps_every_result(tmp_path, seed, monkeypatch):
    dice, stores = random.Random(seed), [Store(tmp_path / name) for name in "ab"]
    monkeypatch.setattr(time, "time_ns", lambda: dice.randrange(10**18, 2 * 10**18))
    drivers = [Ledger(store) for store in stores]
    # For each store, the results and the sweeps that it has ever been given, and the copies that are under way.
    results, sweeps, unfinished = [{}, {}], [set(), set()], []

    def given(side, content):
        for record in filter(None, map(from_line, content.splitlines())):
            sweeps[side] |= {(record.run_id, name) for name in record.sweeps}
            if record.result.done:
                results[side][record.run_id] = record.result

    def train(side):
        for number in dice.sample(range(len(RUNS)), 3):
            drivers[side].enrol(dice.choice("xyz"), RUNS[number : number + 1])
            lesser = [result(state, dice.randrange(20)) for state in ("pending", "running", "failed")]
            drivers[side].report(RUNS[number].id, dice.choice([*lesser * 3, result(seconds=number)]))
            given(side, to_line(drivers[side].records[RUNS[number].id]))
        drivers[side].save()

    def copy(side):
        for name in stores[1 - side].names("ledger"):
            content = stores[1 - side].read(name)
            if dice.random() < 0.5 and not stores[side].exists(name):
                unfinished.append((side, name, content))
                stores[side].write(name, part := content[: dice.choice([dice.randrange(len(content)), None])])
                given(side, part)

    def finish_copies(_):
        while unfinished:
            side, name, content = unfinished.pop()
            stores[side].write(name, content)
            given(side, content)

    def restart(side):
        drivers[side] = Ledger(stores[side])
        drivers[side].recover()
        assert on_disk(stores[side]) <= 3 * live(drivers[side])

    for _ in range(100):
        dice.choice([train, train, train, copy, finish_copies, restart])(dice.randrange(2))
        for side, store in enumerate(stores):
            found = Ledger(store).records
            assert {run_id: found[run_id].result for run_id in results[side]} == results[side]
            assert sweeps[side] <= {(run_id, name) for run_id in found for name in found[run_id].sweeps}


@pytest.mark.parametrize("at_once", [16, 5])
def test_long_curves_never_take_three_times_their_size(tmp_path, at_once, monkeypatch):
    ledger, write, peaks = written(tmp_path, None, members=RUNS), Store.write, []
    curve = result(points=10_000).curve

    def watched(store, name, content):
        write(store, name, content)
        peaks.append(on_disk(store))

    monkeypatch.setattr(Store, "write", watched)
    for points in range(2000, 10_001, 2000):
        for first in range(0, len(RUNS), at_once):
            for run in RUNS[first : first + at_once]:
                ledger.report(run.id, Result("finished" if points == 10_000 else "running", curve[:points]))
            ledger.save()
            assert max(peaks) <= 3 * live(ledger)
    assert on_disk(ledger.store) <= 1.8 * live(ledger) and Ledger(ledger.store).records == ledger.records
