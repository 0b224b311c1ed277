"""How the mirror finds its database, and what it says when it can't copy."""

import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from mlflow import MlflowClient
from mlflow.store.db import utils as databases
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from parity.errors import StoreError
from parity.integrations.mlflow import copier, process, reports
from parity.integrations.mlflow.database import local_database, prepare
from parity.store.store import Store


@pytest.fixture
def naps(monkeypatch):
    """The seconds that anything asked to sleep for."""
    taken = []
    monkeypatch.setattr(databases, "MAX_RETRY_COUNT", databases.MAX_RETRY_COUNT)
    monkeypatch.setattr(process.time, "sleep", taken.append)
    return taken


def catch_up_at_the_end(store, uri=""):
    (finish := threading.Event()).set()
    process._follow(store, uri, finish)


def test_an_outage_of_the_store_is_not_blamed_on_mlflow(tmp_path, naps, monkeypatch, capsys):
    class Copier:
        failures = iter([StoreError("can't list ledger in the store")])

        def __init__(self, store, uri): ...

        def catch_up(self):
            if error := next(self.failures, None):
                raise error

    monkeypatch.setattr(copier, "Copier", Copier)
    catch_up_at_the_end(Store(tmp_path))
    assert naps == [1] and capsys.readouterr().out == ""


def test_a_database_that_is_down_is_not_retried_by_mlflow_too(tmp_path, naps, capsys):
    (tmp_path / "folder.db").mkdir()
    catch_up_at_the_end(Store(tmp_path), f"sqlite:///{tmp_path}/folder.db")
    assert naps == [1, 1] and "is behind" in capsys.readouterr().out


@pytest.mark.parametrize("harm", ["junk", "empty", "half", "older"])
def test_a_database_that_cant_be_used_is_set_aside_and_made_again(tmp_path, harm, caplog):
    local_database(store := Store(tmp_path))
    with closing(sqlite3.connect(path := tmp_path / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'older'")
    older = path.read_bytes()
    path.write_bytes(
        bad := {"junk": b"junk" * 500, "empty": b"", "half": older[: len(older) // 2], "older": older}[harm]
    )
    assert MlflowClient(local_database(store)).search_experiments()
    assert store.read("damaged/mlflow.db") == bad and "rebuilt from the ledger" in caplog.text


def test_a_copied_store_keeps_its_reports_to_itself(tmp_path):
    def log(folder, text, uri=None):
        (page := tmp_path / "page.html").write_text(text)
        # A report is logged by a new process, which remembers no run's folder.
        _artifact_repos_cache.clear()
        reports._log(Store(folder), uri, page, "title", [])

    Store(first := tmp_path / "first").create()
    for uri in (None, shared := prepare(tmp_path / "shared.db")):
        log(first, "first", uri)
    second = shutil.copytree(first, tmp_path / "second")
    for uri in (None, shared):
        log(second, "second", uri)
    assert [page.read_text() for page in first.rglob("report.html")] == ["first"] * 2
    assert sorted(page.read_text() for page in second.rglob("report.html")) == ["first", "second", "second"]


def test_a_folder_that_a_uri_would_misread_holds_its_own_database(tmp_path):
    (store := Store(tmp_path / "why? My%20Drive {1} #2")).create()
    experiment = copier.Copier(store, None).experiment("sweep")
    run_id = experiment.client.create_run(experiment.id).info.run_id
    experiment.client.log_text(run_id, "page", "report.html")
    assert list(tmp_path.iterdir()) == [store.path] and len(list(store.path.rglob("report.html"))) == 1
