"""Drives the real `parity` command, and reads what it left in the ledger and in MLflow."""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
from mlflow import MlflowClient
from mlflow.entities import ViewType

from parity.core.registry import all_settings
from parity.integrations.mlflow.process import QUIET
from parity.store.ledger import Ledger
from parity.store.store import Store
from tests.support import values

ROOT = Path(__file__).parents[2]
PARITY = [sys.executable, "-m", "parity"]


def options(flag="--set", **settings):
    return [word for name, value in settings.items() for word in (flag, f"{name}={value}")]


def parity(*arguments, code=0, timeout=400, **popen):
    done = subprocess.run([*PARITY, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **popen)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Driver:
    """`parity run` in the background. Every process that it starts inherits a mark, so orphans can be found."""

    def __init__(self, *arguments, log, env=None):
        self.mark, self.log = uuid.uuid4().hex, Path(log)
        with self.log.open("w") as file:
            self.process = subprocess.Popen(
                [*PARITY, "run", *map(str, arguments)],
                stdout=file,
                stderr=subprocess.STDOUT,
                # Ray's workers overwrite their environment when they set their title, unless told not to.
                env={**os.environ, "PARITY_TEST_MARK": self.mark, "SPT_NOENV": "1", **(env or {})},
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("PARITY_TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def until(self, condition, seconds=180):
        """Waits for something that must happen while the driver is still running."""
        return wait_for(lambda: condition() or self._alive(), seconds)

    def _alive(self):
        assert self.process.poll() is None, f"the driver ended early:\n{self.output}"

    def finish(self, code=0, seconds=400):
        assert self.process.wait(seconds) == code, self.output

    @property
    def output(self):
        return self.log.read_text()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)
    return answer


def records(store):
    return Ledger.view(Store(store)).records


def count(store, state):
    return sum(record.result.state == state for record in records(store).values())


def outcomes(store):
    """Everything that must not depend on how a sweep was scheduled or interrupted."""
    return {
        run_id: (r.result.state, values(r.result), r.result.test, r.result.beats_chance, r.result.diverged_at, r.link)
        for run_id, r in records(store).items()
    }


def mlflow_runs(client, view=ViewType.ALL):
    return client.search_runs([e.experiment_id for e in client.search_experiments()], "", view, 50_000)


def assert_mirrored(store, uri=None):
    """Each run is in MLflow exactly once, ended, with its settings and with each point of its curve once."""
    client = MlflowClient(uri or f"sqlite:///{store}/mlflow.db")
    ledger, copies = records(store), mlflow_runs(client)
    assert sorted(copy.data.tags["run_id"] for copy in copies) == sorted(ledger)
    for copy in copies:
        record = ledger[copy.data.tags["run_id"]]
        assert copy.info.status == ("FAILED" if record.result.state == "failed" else "FINISHED")
        assert copy.data.tags["state"] == record.result.state
        assert copy.data.params.keys() == all_settings(record.settings).keys()
        if record.result.state == "finished":
            history = client.get_metric_history(copy.info.run_id, "val_loss")
            assert sorted((m.step, m.value) for m in history) == [(p.images, p.val_loss) for p in record.result.curve]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(url):
    try:
        return urlopen(url, timeout=5).status == 200
    except OSError:
        return False


@contextmanager
def background(command, **popen):
    """A server that is ended, with its children, when the block is."""
    process = psutil.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **popen)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.communicate()


@contextmanager
def mlflow_server(backend, port, folder):
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", backend, "--port", port, "--workers", 1]
    env = {**os.environ, **QUIET, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with background(command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"
