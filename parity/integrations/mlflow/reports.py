"""Logs a report's page to MLflow. A process of its own does it, which can be ended if MLflow hangs."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

from parity.core import processes
from parity.core.process_cleanup import cleaning_up
from parity.core.run import digest
from parity.errors import describe
from parity.integrations.mlflow.process import QUIET
from parity.integrations.mlflow.ui import is_server
from parity.store.passwords import redact, without_secrets
from parity.store.store import Store

log = logging.getLogger(__name__)

# Apart from the sweeps' experiments, where each MLflow run is one training run.
EXPERIMENT = "parity reports"
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "8"}
_MOST_SECONDS = 120


def log_report(store: Store, tracking_uri: str | None, page: Path, title: str, verdicts: list[str]) -> None:
    """One MLflow run for each store and title holds the latest page. Trouble with MLflow is only a warning."""
    # On its input and not on its command line, since the store and the URI may hold passwords.
    request = json.dumps([store.location, tracking_uri, str(page.expanduser().resolve()), title, verdicts])
    try:
        with cleaning_up():
            child = processes.call(
                f"{__name__}:main",
                input=request,
                capture_output=True,
                text=True,
                env={**os.environ, **QUIET, **_IMPATIENT},
                timeout=_MOST_SECONDS,
            )
        cause = child.returncode and (child.stdout.strip() or f"exit status {child.returncode}")
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_MOST_SECONDS} s"
    if cause:
        place = f"MLflow at {without_secrets(tracking_uri)}" if tracking_uri else "MLflow's database"
        log.warning("The page is written, but %s didn't take it; `parity report` tries again. (%s)", place, cause)


def main() -> None:
    location, uri, page, title, verdicts = json.load(sys.stdin)
    try:
        _log(Store(location), uri, Path(page), title, verdicts)
    except Exception as error:
        print(redact(describe(error), uri)[:300])
        sys.exit(1)


def _log(store: Store, uri: str | None, page: Path, title: str, verdicts: list[str]) -> None:
    from mlflow import MlflowClient

    from parity.integrations.mlflow.database import artifacts, local_database
    from parity.integrations.mlflow.experiment import Experiment

    client = MlflowClient(uri or local_database(store))
    # Only a server has a place of its own for files. A database would put them in the working directory.
    in_store = not is_server(uri)
    experiment = Experiment(client, EXPERIMENT, store, in_store, shared=bool(uri))
    if uri and in_store and experiment.artifacts != artifacts(store):
        # An experiment has one folder for files, and this one's lies in another store that shares the database.
        experiment = Experiment(client, f"{EXPERIMENT} {digest(artifacts(store))[:8]}", store, in_store, shared=True)
    tags = {"parity.store": experiment.store_id, "parity.report": digest(title)}
    found = experiment.search(f"tags.`parity.report` = '{tags['parity.report']}'")
    run_id = (found[0] if found else client.create_run(experiment.id, tags=tags, run_name=title[:250])).info.run_id
    client.log_text(run_id, page.read_text(encoding="utf-8"), "report.html")
    client.set_tag(run_id, "mlflow.note.content", "\n\n".join(verdicts))
    client.set_terminated(run_id)
