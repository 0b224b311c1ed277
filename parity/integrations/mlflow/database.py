"""The SQLite database that MLflow uses when no server is given."""

import logging
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from parity.core.disk_cache import cache_lock, remembered_bytes
from parity.core.run import digest
from parity.errors import UserError
from parity.integrations.mlflow import private
from parity.store.store import DAMAGED, Store, sqlite_uri

if TYPE_CHECKING:
    from sqlalchemy.engine import ExceptionContext

log = logging.getLogger(__name__)
_NAME = "mlflow.db"
_CORRUPT = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def artifacts(store: Store) -> str:
    """Returns the URI of the folder in which MLflow keeps the store's files, such as its reports."""
    return (store.local_folder / "artifacts").as_uri()


def local_database(store: Store) -> str:
    """Returns the URI of the store's own database, ready for use in the folder where the store is now."""
    uri = prepare(store.local_folder / _NAME)
    with closing(sqlite3.connect(store.local_folder / _NAME, timeout=20)) as connection, connection:
        private.move_artifacts(connection, artifacts(store))
    return uri


def database_for_writing(store: Store) -> str:
    """Returns `local_database(store)`, and sets this process's connections up for the mirror's work."""
    from sqlalchemy import Engine, event

    # The mirror starts afresh after each error, and a listener that was added twice would run twice.
    if not event.contains(Engine, "connect", private.write_ahead):
        event.listen(Engine, "connect", private.write_ahead)
    if not event.contains(Engine, "handle_error", _replace_if_corrupt):
        event.listen(Engine, "handle_error", _replace_if_corrupt)
    return local_database(store)


def prepare(path: Path | str) -> str:
    """Returns a database's URI. One that is damaged or of another MLflow is set aside, and an empty one made."""
    path, empty = Path(path), _empty_database()
    with cache_lock(digest(str(path))):
        try:
            if not path.exists():
                _install(empty, path)
            elif not _fits(path, empty):
                _start_afresh(path)
            with closing(sqlite3.connect(path, timeout=20)) as connection:
                private.add_statistics(connection)
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"can't open {path}: {error}") from error
    return sqlite_uri(path)


def _fits(path: Path, empty: bytes) -> bool:
    """Tells whether the file is a database with the tables that this version of MLflow expects."""
    with closing(sqlite3.connect(":memory:")) as model, closing(sqlite3.connect(path, timeout=20)) as connection:
        model.deserialize(empty)
        try:
            return private.schema_version(connection) == private.schema_version(model)
        except sqlite3.DatabaseError as error:
            # The plain error is that of a missing table. A lock or a failing disk says nothing about the file.
            if error.sqlite_errorname in (*_CORRUPT, "SQLITE_ERROR"):
                return False
            raise


def _start_afresh(path: Path) -> None:
    """Starts an empty database and keeps the old file, since it may hold notes that a user wrote in the UI."""
    log.warning("%s is damaged or of another MLflow. It is kept in %s/, and rebuilt from the ledger.", path, DAMAGED)
    folder = Store(path.parent)
    for suffix in ("-wal", ""):
        folder.set_aside(path.name + suffix)
    _install(_empty_database(), path)


def _install(content: bytes, path: Path) -> None:
    """Writes the file whole or not at all, because MLflow can't open a half-migrated one."""
    for companion in ("-wal", "-shm", "-journal"):
        Path(f"{path}{companion}").unlink(missing_ok=True)
    Store(path.parent).write(path.name, content)


def _replace_if_corrupt(context: "ExceptionContext") -> None:
    """Handles damage deep in the file, which shows only when a query reaches it. The mirror's next try rebuilds it."""
    if context.engine and getattr(context.original_exception, "sqlite_errorname", None) in _CORRUPT:
        path = Path(context.engine.url.database or "")
        if path.name == _NAME:
            _start_afresh(path)
            # This has SQLAlchemy drop its connections to the old file.
            context.is_disconnect = True


def settle(store: Store) -> None:
    """Moves the log into the database, so that a copy of that one file is complete."""
    with closing(sqlite3.connect(store.local_folder / _NAME)) as connection:
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _empty_database() -> bytes:
    """Returns a database with no runs. It is made once per machine, since MLflow's migrations take seconds."""

    def make() -> bytes:
        from mlflow import MlflowClient

        with tempfile.TemporaryDirectory() as folder:
            made, copy = Path(folder, "made.db"), Path(folder, "copy.db")
            MlflowClient(sqlite_uri(made)).search_experiments()
            with closing(sqlite3.connect(made)) as source, closing(sqlite3.connect(copy)) as target:
                source.backup(target)
                # SQLite can't open a database in memory that has a write-ahead log.
                target.execute("PRAGMA journal_mode=DELETE")
            return copy.read_bytes()

    return remembered_bytes(f"mlflow-{version('mlflow')}.template", make)
