"""The store and its lease on an S3 server of the test's own."""

import json
import os
import subprocess
import sys
import threading
import time

import boto3
import optuna
import pytest
from moto.server import ThreadedMotoServer

from parity.errors import StoreError
from parity.store import lock
from parity.store.store import MissingFile, Store, sqlite_uri
from tests.support import runs
from tests.sweep.test_follow_up import drive
from tests.system.support import free_port, wait_for


class Server:
    """Its files outlive a stop."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self.running = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.running.start()


@pytest.fixture
def server(monkeypatch):
    made = Server()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", made.url)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    made.start()
    boto3.client("s3", "us-east-1").create_bucket(Bucket="results")
    yield made
    made.running.stop()


@pytest.fixture
def store(server, tmp_path):
    return Store(f"s3://results/{tmp_path.name}")


def test_files_appear_whole_or_not_at_all(store):
    content = os.urandom(17 * 2**20)
    store.write("checkpoints/a", content)
    with pytest.raises(ZeroDivisionError), store.writing("checkpoints/a") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert store.sizes("checkpoints") == {"checkpoints/a": len(content)} and store.read("checkpoints/a") == content
    for _ in range(2):
        store.delete("checkpoints/a")
    with pytest.raises(MissingFile):
        store.read("checkpoints/a")


def test_a_misspelt_bucket_is_named_at_once(server):
    with pytest.raises(StoreError, match=r"s3://resluts/x.*does not exist"), lock.claim(Store("s3://resluts/x"), "a"):
        pass


def test_a_second_driver_is_refused_and_the_first_goes_on(store, monkeypatch):
    # Long, so that a busy machine can't make the first look dead. The refusal comes with its next renewal.
    monkeypatch.setattr(lock, "LEASE_SECONDS", 8)
    with lock.claim(store, "parity run first") as check:
        with pytest.raises(lock.StoreInUse, match="parity run first"), lock.claim(Store(store.location), "second"):
            pass
        check()
        assert lock.has_driver(store) and store.names("drivers") == [lock.own_entry(store)]
    assert not lock.has_driver(store)


def test_a_dead_drivers_lease_is_taken_over_whatever_its_clock_said(store):
    dead = {"purpose": "parity run old", "pid": 1, "host": "gone", "time": time.time() + 9999}
    store.write(f"drivers/{32 * '0'}.json", json.dumps(dead).encode())
    with lock.claim(store, "new") as check:
        check()
        assert store.names("drivers") == [lock.own_entry(store)]


def test_a_driver_that_was_cut_off_learns_that_it_was_replaced(store, monkeypatch):
    announce, cut_off = lock._announce, threading.Event()

    def unless_cut_off(store, mine, purpose):
        if purpose == "old" and cut_off.is_set():
            raise StoreError("no route")
        announce(store, mine, purpose)

    def has_noticed():
        try:
            check_old()
        except StoreError as error:
            return "took over" in str(error)

    monkeypatch.setattr(lock, "_announce", unless_cut_off)
    with lock.claim(store, "old") as check_old:
        cut_off.set()
        time.sleep(0.5)
        with lock.claim(Store(store.location), "new") as check_new:
            cut_off.clear()
            wait_for(has_noticed, 30)
            check_new()


def test_the_holder_sits_out_an_outage_that_is_longer_than_its_lease(server, store, caplog):
    with lock.claim(store, "patient") as check:
        server.running.stop()
        threading.Thread(target=lambda: wait_for(lambda: "fails" in caplog.text) and server.start()).start()
        store.write("ledger/a", b"kept")
        check()
    assert store.read("ledger/a") == b"kept"


def test_optunas_file_keeps_the_studies_of_another_machine(store, tmp_path, monkeypatch):
    store.create()
    for machine, kernels in (("a", 8), ("b", 64), ("a", 512)):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        drive(store.location, runs(kernels=kernels, lr=1e-2), trials=1)
    (tmp_path / "optuna.db").write_bytes(store.read("optuna.db"))
    assert len(optuna.get_all_study_names(sqlite_uri(tmp_path / "optuna.db"))) == 3


def test_a_server_other_than_aws_turns_the_metadata_look_up_off(server):
    # Asked of a process that opens no connection, so that a failure here sends nothing either.
    script = (
        "import os; from unittest.mock import Mock; from parity.store import store;"
        "del os.environ['AWS_EC2_METADATA_DISABLED']; store.fs = Mock(LocalFileSystem=int, S3FileSystem=int);"
        "store.fs.FileSystem.from_uri = lambda uri: (print(os.environ['AWS_EC2_METADATA_DISABLED']), '');"
        "store.Store('s3://results/x')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "true\n"
