import errno
import json
import os
import random
import stat
import threading

import pytest

from parity.core.files import checkpoint_steps
from parity.core.result import Point, Result
from parity.errors import StoreError, UserError
from parity.store.ledger import Ledger
from parity.store.lock import claim, has_driver
from parity.store.store import Store
from tests.support import runs

RUNS = runs(seed=range(40))


def finished(loss):
    return Result("finished", [Point(128, loss, loss, 0.5, 1.0)], beats_chance=False)


@pytest.fixture
def ledger(tmp_path):
    with claim(Store(tmp_path), "test"):
        ledger = Ledger(Store(tmp_path))
        ledger.enrol("test", RUNS)
        ledger.save()
        yield ledger


def results(ledger):
    return {run_id: record.result for run_id, record in ledger.records.items()}


def test_readers_see_the_latest_result_of_every_run_while_files_are_written_and_merged(ledger):
    chance, expected, follower = random.Random(0), results(ledger), Ledger(ledger.store)
    stop, sizes = threading.Event(), set()

    def read():
        while not stop.wait(0.002):
            sizes.add(len(Ledger(ledger.store).records))

    reader = threading.Thread(target=read)
    reader.start()
    for _ in range(120):
        for run in chance.sample(RUNS, 2):
            expected[run.id] = finished(chance.random())
            ledger.report(run.id, expected[run.id])
        ledger.save()
        if chance.random() < 0.1:
            follower.refresh()
            assert results(follower) == expected
    stop.set()
    reader.join()
    assert results(Ledger(ledger.store)) == expected and sizes == {40}
    assert len(ledger.store.names("ledger")) <= 33


@pytest.mark.parametrize("cut", [2, 40])
def test_a_record_cut_short_is_named_and_costs_only_itself(ledger, cut, caplog):
    for run in RUNS[:3]:
        ledger.report(run.id, finished(1.0))
    ledger.save()
    last = ledger.store.path / ledger.store.names("ledger")[-1]
    last.write_bytes(last.read_bytes()[:-cut])

    again = Ledger(ledger.store)
    again.recover()
    assert last.name in caplog.text and "cut short" in caplog.text
    caplog.clear()
    assert [Ledger.view(ledger.store).is_done(run) for run in RUNS[:3]] == [True, True, False]
    assert not caplog.text and (ledger.store.path / "damaged" / last.name).exists()


def test_a_run_is_running_only_while_a_driver_is_alive(tmp_path):
    store = Store(tmp_path)
    with claim(store, "parity run first"):
        ledger = Ledger(store)
        ledger.enrol("test", RUNS[:1])
        ledger.report(RUNS[0].id, Result("running"))
        ledger.save()
        assert has_driver(store) and Ledger.view(store).find(RUNS[0].id[:6].upper()).result.state == "running"
        with pytest.raises(UserError, match="in use by `parity run first`"), claim(store, "second"):
            pass
    assert not has_driver(store) and Ledger.view(store).find(RUNS[0].id).result.state == "pending"


def test_sweeps_share_runs_and_the_one_that_trains_a_run_comes_first(ledger):
    ledger.report(RUNS[0].id, finished(1.0))
    ledger.enrol("other", RUNS[:2])
    assert [ledger.records[run.id].sweeps for run in RUNS[:3]] == [["test", "other"], ["other", "test"], ["test"]]
    assert ledger.is_done(RUNS[0])


def test_a_store_from_a_newer_format_is_refused_and_left_untouched(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format": 99, "id": "x"}))
    with pytest.raises(StoreError, match="format 99"):
        Ledger.view(Store(tmp_path))
    with pytest.raises(StoreError, match="format 99"), claim(Store(tmp_path), "test"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["store.json"]


def test_a_store_in_a_folder_of_the_users_own_files_touches_none_of_them(tmp_path):
    theirs = ["drivers/train.json", "paper/intro.draft", "ledger/notes.jsonl", "checkpoints/net.1.pt"]
    for name in theirs:
        Store(tmp_path).write(name, b"theirs")
    with claim(Store(tmp_path), "test"):
        Ledger(Store(tmp_path)).recover()
    assert [(tmp_path / name).read_bytes() for name in theirs] == [b"theirs"] * 4
    assert not checkpoint_steps(Store(tmp_path))


def test_a_path_that_the_system_refuses_is_named(tmp_path):
    with pytest.raises(StoreError, match="name too long"):
        Store(tmp_path / ("x" * 300))


def test_a_file_system_that_cant_sync_a_folder_still_holds_a_store(tmp_path, monkeypatch):
    def files_only(handle):
        if stat.S_ISDIR(os.fstat(handle).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    Store(tmp_path).write("a/file", b"kept")
    assert Store(tmp_path).read("a/file") == b"kept"


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    store = Store(tmp_path)
    store.write("a/file", b"old")
    with pytest.raises(StoreError, match="No space left"), store.writing("a/file") as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert store.read("a/file") == b"old" and [path.name for path in (tmp_path / "a").iterdir()] == ["file"]
