"""The services of docker/compose.yaml and an S3 server, each of which fails in the middle of a sweep."""

import json
import operator
import signal
from urllib.parse import quote

import boto3
import pytest

from parity.store.store import Store
from tests.cluster.compose import POSTGRES, SECRETS, Stack
from tests.cluster.long_pack import LongPack
from tests.system.support import assert_mirrored, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("registries")]
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def stack(network):
    if not POSTGRES:
        pytest.skip("needs PostgreSQL")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in KEYS.items():
            patch.setenv(name, value)
        yield Stack(network, **KEYS)


def begin(stack, store, location, seed, **environment):
    pack = LongPack(store, seed)
    pack.dawdle(stack.worker)
    command = f"python {pack.copy_script(stack.head.home / 'project')} --store {location} {pack.options}"
    driver = stack.exec(command, **environment)
    driver.until(pack.is_midway)
    return pack, driver, command


def test_training_goes_on_while_mlflow_on_postgresql_is_down(stack, network):
    store = stack.head.home / "project/mlruns"
    pack, driver, _ = begin(stack, Store(store), "mlruns", seed=5)
    driver.until(lambda: "log-batch" in stack.server.output)
    pack.note_fault()
    stack.server.send(signal.SIGKILL)
    driver.until(lambda: "can't be written" in driver.output)
    pack.note_fault()
    driver.until(pack.is_midway)
    stack.start(stack.mlflow)
    driver.until(lambda: "has caught up" in driver.output)
    pack.hurry(stack.worker)
    assert "is behind" not in driver.finish()
    pack.check()
    password = quote(SECRETS["POSTGRES_PASSWORD"], safe="")
    network.call(assert_mirrored, store, f"postgresql+psycopg2://mlflow:{password}@{stack.postgres.address}/mlflow")
    # The name under which a browser reaches the published port.
    assert "long" in stack.mlflow.run("curl -sf localhost:5000/api/2.0/mlflow/experiments/search?max_results=9")


def test_a_full_disk_stops_the_sweep_by_name_and_loses_nothing(stack):
    stack.head.run("mkdir /run/small && mount -t tmpfs -o size=16m none /run/small")
    # As a URI, since a path would be resolved, and this link leads nowhere from outside.
    store = Store(f"file:///proc/{stack.head.init.pid}/root/run/small")
    pack, driver, command = begin(stack, store, "/run/small", seed=6)
    pack.note_fault()
    # Again and again, because the sweep frees a little whenever it replaces a file.
    filler = stack.head.start("until [ -e /run/stop ]; do cat /dev/zero >>/run/small/filler; sleep 0.05; done")
    output = driver.finish(code=2)
    stack.head.run("touch /run/stop")
    filler.wait()
    assert "/run/small: No space left on device" in output and "Traceback" not in output
    status = json.loads(stack.head.run("parity status --store /run/small --json"))
    assert (status["runs"], status["failed"], status["running"]) == (len(pack.runs), 0, 0)

    stack.head.run("rm /run/small/filler")
    pack.hurry(stack.worker)
    stack.exec(command).finish()
    pack.check()


class StoreInside:
    """A store that only the test network reaches."""

    def __init__(self, network, location):
        self.network, self.location = network, location

    def __getattr__(self, method):
        return lambda *words: self.network.call(_ask, self.location, operator.methodcaller(method, *words))


def _ask(location, question):
    return question(Store(location))


def _make_bucket(endpoint):
    boto3.client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket="results")


def test_a_store_on_s3_outlasts_an_outage_and_alone_rebuilds_mlflow(stack, network):
    server, laptop = network.add("s3", "laptop", **KEYS)
    for host in (server, laptop):
        host.copy_project()
    server.start("python -m moto.server -H 0.0.0.0 -p 9000").until(lambda: server.listens(9000))
    network.call(_make_bucket, endpoint := f"http://{server.address}:9000")
    uri = f"s3://results/store?endpoint_override={server.address}:9000&scheme=http"
    pack, driver, _ = begin(stack, StoreInside(network, uri), "s3://results/store", 7, AWS_ENDPOINT_URL=endpoint)

    pack.note_fault()
    server.cable("down")
    driver.until(lambda: "s3://results/store fails" in driver.output)
    server.cable("up")
    pack.hurry(stack.worker)
    output = driver.finish()
    assert "go through the head" not in output and "worker died" not in output
    pack.check()

    where = {"PARITY_STORE": "s3://results/store", "AWS_ENDPOINT_URL": endpoint}
    assert json.loads(laptop.run("parity status --json", **where))["finished"] == len(pack.runs)
    ui = laptop.start("parity ui", **where)
    ui.until(lambda: "Open http" in ui.output)
    [database] = wait_for(lambda: list(laptop.home.glob(".cache/parity-sweep/stores/*/mlflow.db")))
    network.call(assert_mirrored, uri, f"sqlite:///{database}")


def test_a_sweep_whose_last_gpu_is_gone_gives_up_and_never_uses_the_heads_cpus(stack):
    store = Store(stack.head.home / "project/abandoned")
    pack, driver, command = begin(stack, store, "abandoned", seed=8, PARITY_CLUSTER_WAIT="20")
    # As a reclaimed spot instance does.
    stack.worker.processes("raylet")[0].terminate()
    assert "no node with a GPU joined in 20 s" in driver.finish(code=2)
    assert "no node with a GPU joined in 1 s" in stack.exec(command, PARITY_CLUSTER_WAIT="1").finish(code=2)
    assert {r.result.environment.get("host", "worker") for r in pack.records().values()} == {"worker"}
    assert {r.result.state for r in pack.records().values()} <= {"pending", "finished"}
