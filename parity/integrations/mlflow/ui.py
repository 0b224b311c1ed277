"""The MLflow UI on a store."""

import logging
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from parity.core import processes
from parity.core.process_cleanup import cleaning_up
from parity.errors import UserError, describe
from parity.integrations.mlflow import private
from parity.integrations.mlflow.database import artifacts, local_database
from parity.integrations.mlflow.process import QUIET, mirroring
from parity.store.ledger import Ledger
from parity.store.lock import claim, has_driver
from parity.store.passwords import redact, without_secrets
from parity.store.store import Store

log = logging.getLogger(__name__)


def catch_up(store: Store, tracking_uri: str | None) -> None:
    """Brings MLflow level with the ledger, unless a driver is alive and doing just that."""
    if not has_driver(store):
        with claim(store, "parity ui"):
            Ledger(store).recover()
    elif store.path or tracking_uri:
        return
    log.info("Bringing MLflow up to date with the ledger.")
    with mirroring(store, tracking_uri):
        pass


def link(store: Store, tracking_uri: str | None, sweep: str, port: int) -> str:
    """Returns the address of a sweep's table of runs."""
    os.environ.update(QUIET, MLFLOW_HTTP_REQUEST_MAX_RETRIES="0")
    from mlflow import MlflowClient

    uri = tracking_uri or local_database(store)
    try:
        found = MlflowClient(uri).get_experiment_by_name(sweep)
    # A malformed URI raises whatever its parser or its database's driver likes, often with the password in it.
    except Exception as error:
        cause = redact(describe(error), uri)[:300]
        raise UserError(f"can't reach MLflow at {without_secrets(uri)}: is its server up? ({cause})") from None
    root = without_secrets(tracking_uri or "").rstrip("/") if is_server(tracking_uri) else f"http://127.0.0.1:{port}"
    page = f"experiments/{found.experiment_id}/runs" if found else "experiments"
    shared = f"&{private.VIEW_QUERY}" if found and private.VIEW_TAG in found.tags else ""
    return f"{root}/#/{page}?{private.RUNS_QUERY}{shared}"


def is_server(tracking_uri: str | None) -> bool:
    return (tracking_uri or "").startswith(("http://", "https://"))


def check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UserError(
            f"can't listen on port {port} ({os.strerror(error.errno or 0)}): choose another --port"
        ) from None


@cleaning_up()
def serve(store: Store, tracking_uri: str | None, port: int, ready: Callable[[], None]) -> None:
    """Runs MLflow's server on loopback until a signal stops it. Calls `ready` once a browser would get an answer."""
    backend = tracking_uri or local_database(store)
    environment = {
        **os.environ,
        **QUIET,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": backend,
        "MLFLOW_REGISTRY_STORE_URI": backend,
        "PYTHONWARNINGS": f"{os.environ.get('PYTHONWARNINGS', '')},ignore:{private.SERVER_WARNING}",
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    options += ["--artifacts-destination", artifacts(store)]
    # The server inherits this. It would get a Ctrl-C twice, once through MLflow's launcher, and end in a traceback.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    with processes.start(
        f"{__name__}:_server",
        *options,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as server:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup a hang-up must stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: server.terminate())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        threading.Thread(target=_when_listening, args=(port, ready), daemon=True).start()
        for line in server.stdout or ():
            if not line.startswith(private.SERVER_ADVICE):
                print(redact(line, tracking_uri), end="", file=sys.stderr, flush=True)
    if server.returncode not in (0, -signal.SIGTERM):
        raise UserError(f"MLflow's server stopped with code {server.returncode}: `parity ui` starts it again")


def _server(*options: str) -> None:
    """Does what `python -m mlflow server` does."""
    sys.argv = ["mlflow", "server", *options]
    runpy.run_module("mlflow", run_name="__main__")


def _when_listening(port: int, ready: Callable[[], None]) -> None:
    while True:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return ready()
        time.sleep(0.1)
