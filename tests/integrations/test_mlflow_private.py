"""Each workaround in parity/integrations/mlflow/private.py still works, and MLflow still needs it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
import starlette
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db import utils as databases
from sqlalchemy import Engine, event

from parity.integrations.mlflow import database, private
from parity.store.store import Store, sqlite_uri

PACKAGE = Path(mlflow.__file__).parent


@pytest.fixture
def plain(tmp_path):
    """A database as MLflow makes it."""
    (path := tmp_path / "plain.db").write_bytes(database._empty_database())
    return path


def test_the_ui_still_reads_the_names_that_we_write():
    [(kind_tag, kind)] = private.EXPERIMENT_TAGS.items()
    words = {kind_tag, kind, *private.RUNS_QUERY.split("="), *json.loads(private.view_state("m", True, {}))}
    words |= {private.VIEW_TAG.removesuffix("parity"), private.VIEW_QUERY.removesuffix("=parity")}
    for script in (PACKAGE / "server" / "js" / "build").rglob("*.js"):
        code = script.read_bytes()
        words = {word for word in words if word.encode() not in code}
    assert not words


def test_the_server_still_prints_what_we_hide():
    assert private.SERVER_ADVICE in (PACKAGE / "cli" / "__init__.py").read_text()
    assert private.SERVER_WARNING in (PACKAGE / "server" / "fastapi_app.py").read_text()
    assert f"{private.SERVER_WARNING} is deprecated" in Path(starlette.__path__[0], "middleware", "wsgi.py").read_text()


def test_mlflow_waits_for_a_database_that_is_down_until_it_is_told_not_to(tmp_path, monkeypatch):
    naps = []
    monkeypatch.setattr("time.sleep", naps.append)
    monkeypatch.setattr(databases, "MAX_RETRY_COUNT", databases.MAX_RETRY_COUNT)
    (folder := tmp_path / "folder.db").mkdir()

    def seconds_waited():
        naps.clear()
        with pytest.raises(Exception, match="unable to open"):
            MlflowClient(sqlite_uri(folder))
        return sum(naps)

    assert seconds_waited() > 30
    private.never_retry_databases()
    assert seconds_waited() == 0


@pytest.mark.parametrize("order", ["metrics.val_accuracy DESC", "params.lr", "tags.state"])
def test_sorting_runs_searches_each_runs_values_by_key_only_with_our_statistics(plain, order):
    client, queries = MlflowClient(sqlite_uri(plain)), []

    def note(connection, cursor, statement, parameters, *rest):
        queries.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", note)
    client.search_runs(["0"], order_by=[order])
    event.remove(Engine, "before_cursor_execute", note)
    statement, parameters = next(query for query in queries if "LEFT OUTER JOIN" in query[0])

    def scans():
        with closing(sqlite3.connect(plain)) as connection:
            steps = [row[-1] for row in connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)]
        return sum(step.startswith("SCAN") for step in steps)

    assert scans() > 1
    with closing(sqlite3.connect(plain)) as connection:
        private.add_statistics(connection)
    assert scans() == 1


def test_mlflow_refuses_a_database_whose_schema_version_differs(plain):
    with closing(sqlite3.connect(plain)) as connection, connection:
        before = private.schema_version(connection)
        connection.execute("UPDATE alembic_version SET version_num = 'older'")
        assert private.schema_version(connection) != before
    with pytest.raises(MlflowException, match="out-of-date"):
        MlflowClient(sqlite_uri(plain))


def test_a_copied_database_points_at_the_original_until_its_artifacts_are_moved(tmp_path):
    (first := Store(tmp_path / "first")).create()
    client = MlflowClient(database.local_database(first))
    run_id = client.create_run(client.create_experiment("sweep", database.artifacts(first))).info.run_id
    second = Store(shutil.copytree(first.path, tmp_path / "second"))
    copy = MlflowClient(sqlite_uri(second.path / "mlflow.db"))
    assert copy.get_run(run_id).info.artifact_uri.startswith(database.artifacts(first))
    database.local_database(second)
    assert copy.get_run(run_id).info.artifact_uri.startswith(database.artifacts(second))


def test_mlflow_sets_no_write_ahead_log_of_its_own(plain):
    # An earlier test's copier may have left its listener in this process.
    if event.contains(Engine, "connect", private.write_ahead):
        event.remove(Engine, "connect", private.write_ahead)
    MlflowClient(sqlite_uri(plain)).create_experiment("sweep")
    with closing(sqlite3.connect(plain)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    MlflowClient(database.database_for_writing(store := Store(plain.parent))).create_experiment("sweep")
    with closing(sqlite3.connect(store.path / "mlflow.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
