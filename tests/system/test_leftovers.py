"""A command that is killed outright leaves no process, and a run's scratch folder is private."""

import os
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from parity.store.store import Store
from tests.system.support import PARITY, ROOT, answers, background, free_port, wait_for

SCRATCH = """
import sys
from parity.store.store import Store
from parity.core.process_cleanup import cleaning_up
from parity.integrations.ray import cluster
with cleaning_up(), cluster.connect(Store(sys.argv[1])) as connection:
    print(connection.scratch.stat().st_mode)
"""
REPORT = """
import pathlib, sys
from parity.store.store import Store
from parity.integrations.mlflow.reports import log_report
log_report(Store(sys.argv[1]), sys.argv[2], pathlib.Path("page.html"), "title", [])
"""


def kill_and_see_the_children_end(process):
    family = process.children(recursive=True)
    process.kill()

    def is_alive(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    try:
        wait_for(lambda: not any(map(is_alive, family)), 5)
    finally:
        for child in filter(is_alive, family):
            child.kill()


@pytest.fixture
def store(tmp_path):
    (store := Store(tmp_path / "store")).create()
    return store


def test_the_uis_server_ends_with_it(store):
    name = "ledger/1798906709439233-e529836e.jsonl"
    store.write(name, Store(ROOT / "tests" / "stores" / "format-1").read(name))
    with background([*PARITY, "ui", "--store", store, "--port", port := free_port()]) as process:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        kill_and_see_the_children_end(process)


def test_the_process_that_logs_a_report_ends_with_its_parent(store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        command = [sys.executable, "-c", REPORT, store, f"http://127.0.0.1:{silent.getsockname()[1]}"]
        with background(command) as process, silent.accept()[0]:
            kill_and_see_the_children_end(process)


def test_the_scratch_folder_stays_private_while_ray_runs(store):
    done = subprocess.run([sys.executable, "-c", SCRATCH, os.fspath(store.path)], capture_output=True, check=True)
    assert stat.S_IMODE(int(done.stdout.split()[-1])) == 0o700
