"""The real `ray up` and `ray submit`, on cluster/gpu.yaml, through the loss of each part of the cluster.

The tests share one cluster, since starting it takes most of the time. Each leaves it fit for the next.
"""

import csv
import json
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from parity.core.version import code_version
from parity.store.store import Store
from tests.cluster.lab import YAML, Lab, hardware
from tests.cluster.long_pack import LongPack
from tests.system.support import assert_mirrored, count, records, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("registries")]


@pytest.fixture(scope="module")
def lab(network):
    made = Lab(network)
    made.use(*network.add("head", **hardware(cpus=2, gpus=0)), network.add("w1", "w2", **hardware(cpus=2, gpus=1)))
    made.up()
    return made


def begin(lab, seed):
    """Submits a sweep, and returns once its long pack is under way."""
    pack = LongPack(Store(lab.store), seed)
    pack.dawdle(*lab.workers)
    submit = lab.submit(pack.copy_script(lab.project), pack.options)
    submit.until(pack.is_midway)
    return pack, submit


def resume(lab, pack, flags=""):
    pack.hurry(*lab.workers)
    return lab.submit(pack.copy_script(lab.project), pack.options, flags).finish()


def check(lab, pack):
    pack.check()
    assert_mirrored(lab.store, f"sqlite:///{lab.head.home}/.parity-sweep/hosts/{lab.head.name}/mlflow.db")
    assert not any((worker.home / "mlruns").exists() for worker in lab.workers)


def drivers(host):
    return host.start("pgrep -f '^python .*long_sweep.py'").wait() == 0


def test_a_users_own_model_trains_on_the_workers_gpus_and_the_laptop_reads_the_results(lab):
    options = "--set train_images=512 --set eval_images=64 --where lr=0.01 --follow-up-trials 0"
    output = lab.submit("sweeps/example.py", options).finish()
    assert count(lab.store, "finished") == len(records(lab.store)) == 4
    used = {(r.result.environment["host"], r.result.environment["code_version"]) for r in records(lab.store).values()}
    assert used <= {("w1", code_version()), ("w2", code_version())} and code_version() in output
    assert all(output.count(f"{host} declares a GPU that torch can't use") == 1 for host, _ in used)

    lab.laptop.run(f"ray rsync-down {YAML} mlruns/ledger lab/")
    assert json.loads(lab.laptop.run("parity status --store lab --json"))["finished"] == 4
    lab.laptop.run("parity report --store lab --out report.html")
    assert "The parity task: example" in (lab.project / "report.html").read_text()
    lab.laptop.run("parity export --store lab --out runs.csv")
    with (lab.project / "runs.csv").open() as file:
        assert {row["run_id"] for row in csv.DictReader(file)} == records(lab.store).keys()


def test_mlflow_and_the_dashboard_are_reached_only_through_ssh(lab):
    laptop, address = lab.laptop, lab.head.address
    assert laptop.listens(22, address) and not laptop.listens(5000, address) and not laptop.listens(8265, address)
    tunnel = laptop.start(f"ray exec -p 5000 -p 8265 {YAML} 'sleep 600'")
    tunnel.until(lambda: laptop.listens(5000) and laptop.listens(8265))
    assert "Default" in laptop.run("curl -sf localhost:5000/api/2.0/mlflow/experiments/search?max_results=9")
    status = "curl -s -o /dev/null -w '%{http_code}' localhost:8265/api/jobs/"
    assert laptop.run(status) == "401"
    assert laptop.run(f'{status} -H "Authorization: Bearer $(cat ~/.ray/auth_token)"') == "200"
    tunnel.send(signal.SIGKILL)


def test_a_sweep_outlives_another_ray_up_and_then_a_worker(lab):
    pack, submit = begin(lab, seed=1)
    submit.until(lambda: len({r.result.environment.get("host") for r in pack.records().values()} - {None}) == 2)

    # The worst `ray up`: from a laptop that knows nothing of the cluster, with another token, other code,
    # and a new setting, which makes the head set its workers up again.
    other = Lab(lab.network, "other-laptop")
    other.use(lab.head, lab.workers, "PARITY_CLUSTER_WAIT=1000")
    with (other.project / "parity/training/pack.py").open("a") as file:
        file.write("# An edit.\n")
    assert "Ray is already running" in other.up()
    [autoscaler] = lab.head.disk.glob("tmp/ray/session_2*/logs/monitor.out")
    submit.until(lambda: autoscaler.read_text().count("Ray start commands succeeded") == 4)
    assert all(len(list(worker.home.glob(".parity-sweep/versions/*"))) == 2 for worker in lab.workers)
    assert "worker died" not in submit.output

    [lost] = [worker for worker in lab.workers if worker.name == pack.host()]
    pack.note_fault()
    lost.kill()
    pack.hurry(*lab.workers)
    assert submit.finish().count("A worker died") == 1 and "no cause" not in submit.output
    assert pack.host() != lost.name
    assert {r.result.environment["code_version"] for r in pack.records().values()} == {code_version()}
    check(lab, pack)


def test_a_dropped_connection_stops_the_driver_and_the_same_command_resumes(lab):
    pack, submit = begin(lab, seed=2)
    pack.note_fault()
    for process in lab.laptop.processes("ssh"):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert submit.wait() != 0
    wait_for(lambda: not drivers(lab.head))
    assert {record.result.state for record in pack.records().values()} <= {"pending", "finished"}
    resume(lab, pack)
    check(lab, pack)


def test_a_sweep_resumes_after_its_head_is_killed(lab):
    pack, submit = begin(lab, seed=3)
    pack.note_fault()
    lab.head.kill()
    assert submit.wait() != 0
    lab.head.boot()
    lab.up()
    resume(lab, pack)
    check(lab, pack)


def test_a_sweep_resumes_on_a_new_cluster_of_another_size(lab):
    pack, submit = begin(lab, seed=4)
    pack.note_fault()
    for host in (lab.head, *lab.workers):
        host.kill()
    submit.wait()
    subprocess.run(["cp", "-r", lab.store, lab.project / "rescued"], check=True)

    [head] = lab.network.add("new-head", **hardware(cpus=2, gpus=0))
    lab.use(head, [])
    lab.up()
    lab.laptop.run(f"ray rsync-up {YAML} rescued/ mlruns/")
    pack.store = Store(lab.store)
    refusal = lab.submit(pack.copy_script(lab.project), pack.options).finish(code=1)
    assert "none has a GPU" in refusal and "Traceback" not in refusal

    lab.use(head, lab.network.add("new-worker", **hardware(cpus=2, gpus=1)))
    lab.up()
    resume(lab, pack, flags="--tmux")
    wait_for(lambda: all(record.result.done for record in pack.records().values()) and not drivers(head), 400)
    assert pack.host() == "new-worker"
    check(lab, pack)

    lab.laptop.run(f"ray down -y {YAML}")
    wait_for(lambda: not head.listens(5000) and not head.listens(6379))
