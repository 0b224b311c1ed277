"""Starts and ends the mirror's process, which runs `main`.

It follows the ledger until a line arrives on its input, then catches up and exits. If its input closes
first, the driver has died, and it exits at once.
"""

import gc
import logging
import os
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

from parity.core import processes
from parity.errors import StoreError, describe
from parity.integrations.mlflow import private
from parity.store.lock import OUTAGE_SECONDS
from parity.store.passwords import redact, without_secrets
from parity.store.store import Store

log = logging.getLogger(__name__)

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}
# MLflow's own retries block for minutes, and a retried create can duplicate a run. The mirror retries instead.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
# With this on in a user's shell, a batch would count as copied while it was only queued.
_IN_ORDER = {"MLFLOW_ENABLE_ASYNC_LOGGING": "false"}
_SECONDS_BETWEEN_LOOKS = 1.5
_SECONDS_AFTER_A_STOP = 8.0
_SECONDS_BEFORE_NOTICE = 30.0
_STILL_COPYING = "Still copying results to MLflow. Ctrl-C loses nothing: `parity ui` copies the rest."
_LAST_TRIES = 3
# Starts the lines that the mirror itself prints. They hold no password, and redacting could blot out their words.
_OWN = "mirror: "


@contextmanager
def mirroring(store: Store, tracking_uri: str | None) -> Iterator[None]:
    """Mirrors while the block runs, and waits at its end for the mirror to catch up or give up."""
    # In the environment and not on the command line, since both may hold passwords.
    where = {"PARITY_STORE": store.location, "MLFLOW_TRACKING_URI": tracking_uri or ""}
    with processes.start(
        f"{__name__}:main",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Whatever a library prints there must lose its passwords too.
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, **QUIET, **_IMPATIENT, **_IN_ORDER, **where},
        # Out of reach of a Ctrl-C, so that it can still record the stop.
        start_new_session=True,
    ) as child:
        assert child.stdin is not None and child.stdout is not None
        relay = threading.Thread(target=_relay, args=(child.stdout, store, tracking_uri), daemon=True)
        relay.start()
        patience: float | None = _SECONDS_AFTER_A_STOP
        notice = threading.Timer(_SECONDS_BEFORE_NOTICE, log.info, [_STILL_COPYING])
        try:
            yield
            patience = None
            notice.start()
        finally:
            try:
                with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                    os.write(child.stdin.fileno(), b"\n")
                    child.wait(patience)
            finally:
                notice.cancel()
                child.kill()
                relay.join()


def _relay(lines: Iterable[str], store: Store, tracking_uri: str | None) -> None:
    for line in lines:
        if line.startswith(_OWN):
            log.warning("%s", line.removeprefix(_OWN).rstrip())
        else:
            log.warning("%s", redact(redact(line.rstrip(), tracking_uri), store.location))


def _tell(message: str) -> None:
    print(_OWN + message, flush=True)


def main() -> None:
    # As in a command: at the default, the collector would spend seconds going over the ledger.
    gc.set_threshold(500_000)
    finish = threading.Event()

    def watch_driver() -> None:
        while os.read(0, 1):
            finish.set()
        os._exit(1)

    threading.Thread(target=watch_driver, daemon=True).start()
    store, uri = Store(os.environ["PARITY_STORE"], OUTAGE_SECONDS), os.environ.pop("MLFLOW_TRACKING_URI")
    with FileLock(store.local_folder / "mirror.lock"):
        # From here on, the mirror has retries of its own.
        store.patience = 0
        _follow(store, uri, finish)
    os._exit(0)


def _follow(store: Store, uri: str, finish: threading.Event) -> None:
    from parity.integrations.mlflow.copier import Copier

    private.never_retry_databases()
    place = f"MLflow at {without_secrets(uri)}" if uri else "MLflow's database"
    copier, blamed, last_tries = None, False, 0
    while True:
        last = finish.is_set()
        try:
            copier = copier or Copier(store, uri)
            copier.catch_up()
        except Exception as error:
            # After an error, nothing that was known of MLflow's contents is trusted.
            copier, cause = None, redact(describe(error), uri)[:300]
            last_tries += last
            if last_tries == _LAST_TRIES:
                return _tell(f"{place} is behind. Every result is safe; run again to catch up. ({cause})")
            # An outage of the store is the driver's to report.
            if not blamed and not isinstance(error, StoreError):
                _tell(f"{place} can't be written. Training goes on, and it will catch up. ({cause})")
                blamed = True
            time.sleep(1) if last else finish.wait(3 * _SECONDS_BETWEEN_LOOKS)
            continue
        if blamed:
            _tell(f"{place} has caught up.")
        if last:
            return
        blamed = False
        finish.wait(_SECONDS_BETWEEN_LOOKS)
