"""PRIVATE: every use of what MLflow doesn't promise, and every workaround for it. Read this when upgrading MLflow.

tests/integrations/test_mlflow_private.py fails when one of these stops working or stops being needed. Importing this
module doesn't import MLflow, which takes seconds.
"""

import json
import sqlite3
from collections.abc import Iterable, Mapping

# The UI's own state.

# Without these an experiment opens in the view for language models, which has no table of runs.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
RUNS_QUERY = "workflowType=machine_learning"
# Left to itself, the table of runs shows no scores and no settings. A link with this query opens the view in this tag.
VIEW_TAG = "mlflow.sharedViewState.parity"
VIEW_QUERY = "viewStateShareKey=parity"


def view_state(metric: str, ascending: bool, columns: Mapping[str, Iterable[str]]) -> str:
    """Returns a view as the UI's Share button saves it. `columns` has names under "metrics", "params" and "tags"."""
    selected = [f"{kind}.`{name}`" for kind, names in columns.items() for name in names]
    return json.dumps({"orderByKey": f"metrics.`{metric}`", "orderByAsc": ascending, "selectedColumns": selected})


# The client and the server.

# The server prints a warning that is meant for MLflow's authors, and advice on options that `parity ui` lacks.
SERVER_WARNING = "starlette.middleware.wsgi"
SERVER_ADVICE = "[MLflow] Security middleware enabled"


def never_retry_databases() -> None:
    """Stops MLflow from spending 100 s on each try at a database that is down. No variable sets this."""
    from mlflow.store.db import utils

    utils.MAX_RETRY_COUNT = 1


# The tables of its SQLite database.

# Without statistics SQLite takes a key such as "val_accuracy" to be rare, and sorting 23,328 runs by it takes 35 s.
# These are a large sweep's: rows, rows for each key, and for each key and run. They are fixed, because a server that
# is running never reads new ones, and those of a store that was still empty would mislead it.
_STATISTICS = """
BEGIN IMMEDIATE;
ANALYZE sqlite_master;
INSERT INTO sqlite_stat1 VALUES
    ('runs', 'sqlite_autoindex_runs_1', '20000 1'),
    ('latest_metrics', 'sqlite_autoindex_latest_metrics_1', '200000 20000 1'),
    ('params', 'sqlite_autoindex_params_1', '400000 20000 1'),
    ('tags', 'sqlite_autoindex_tags_1', '300000 20000 1');
COMMIT;
"""


def add_statistics(connection: sqlite3.Connection) -> None:
    """Gives SQLite's planner what it needs to sort runs quickly, unless the database already has statistics."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'").fetchone():
        connection.executescript(_STATISTICS)


def schema_version(connection: sqlite3.Connection) -> list[tuple[str]]:
    """Returns the version of the database's tables. MLflow refuses any version but its own."""
    return connection.execute("SELECT version_num FROM alembic_version").fetchall()


def move_artifacts(connection: sqlite3.Connection, here: str) -> None:
    """Points all runs at the folder `here`. MLflow keeps absolute paths, which in a copy lead to the original."""
    query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location GLOB 'file:*/artifacts'"
    for there in {row[0] for row in connection.execute(query)} - {here}:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            connection.execute(
                f"UPDATE {table} SET {column} = :here || substr({column}, length(:there) + 1)"
                f" WHERE {column} = :there OR (instr({column}, :there || '/') = 1 AND instr({column}, :here) != 1)",
                {"here": here, "there": there},
            )


def write_ahead(connection: sqlite3.Connection, _: object) -> None:
    """Handles SQLAlchemy's "connect" event. MLflow commits five times a run, and by default each waits for the disk.

    With a write-ahead log none does, and the UI's reads don't block the mirror. A power cut can lose the last
    commits but not harm the file, and the mirror's mark of how far it has come is among what it would lose.
    """
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")
