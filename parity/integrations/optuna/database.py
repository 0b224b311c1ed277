"""`optuna.db` as a file. Optuna takes a second to import, which a finished sweep shouldn't wait for."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from parity.store.store import MissingFile, Store

NAME = "optuna.db"
# The user attribute in which a study names the state of the ledger that it is a copy of.
MARK = "ledger"
_MARKS = """
SELECT study_name, value_json FROM studies JOIN study_user_attributes USING (study_id) WHERE key = ?
"""


def fetch(store: Store) -> Path:
    """Returns the path of the file, after downloading it if the store is no folder. The file may not exist."""
    path = store.local_folder / NAME
    if not store.path:
        # Another machine may have added studies since this one last worked on the store.
        for stale in (path, path.with_name(f"{NAME}-journal")):
            stale.unlink(missing_ok=True)
        with suppress(MissingFile):
            path.write_bytes(store.read(NAME))
    return path


def marks(path: Path) -> dict[str, str]:
    """Returns each study's mark by its name. A file that is missing or can't be read has none."""
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as file:
        return {name: json.loads(value) for name, value in file.execute(_MARKS, [MARK])}
    return {}
