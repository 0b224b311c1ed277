"""A local run listens on loopback alone and contacts nobody, on a host that has another interface."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import TINY
from tests.system.support import ROOT, options

# Both ends of the link are inside the namespace, so an attempt to get out would be seen and go nowhere.
HOST = """
set -e
ip link set lo up
ip link add outward type veth peer name nowhere
ip addr add 192.0.2.1/24 dev outward
ip link set outward up
ip link set nowhere up
ip route add default via 192.0.2.2
exec strace --seccomp-bpf -f -qq -e trace=bind,connect,sendto,sendmsg,sendmmsg -o calls bash -ec "$0"
"""
SESSION = """
{python} {script} {settings}
{python} -m parity ui > ui.log 2>&1 &
until {python} -c 'import urllib.request as u; u.urlopen("http://127.0.0.1:5000/")' 2> /dev/null
do kill -0 $!; sleep 1; done
sleep 3
kill $!
"""


def test_a_local_run_and_its_ui_stay_on_loopback(tmp_path):
    namespace = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not all(map(shutil.which, ("unshare", "ip", "strace"))) or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and permission to make namespaces")
    (home := tmp_path / "home").mkdir()
    # Nothing of pytest's or CI's environment, under which MLflow turns its telemetry off by itself.
    clean = {name: os.environ[name] for name in ("PATH", "XDG_CACHE_HOME", "PYTHONPATH") if name in os.environ}
    words = {"python": sys.executable, "script": str(ROOT / "sweeps" / "example.py")}
    session = SESSION.format(settings=shlex.join(options(**TINY)), **{k: shlex.quote(v) for k, v in words.items()})
    done = subprocess.run(
        [*namespace, "bash", "-c", HOST, session],
        cwd=tmp_path,
        env=clean | {"HOME": str(home)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0 and "8 finished" in done.stdout, done.stdout + done.stderr
    assert "workflowType=machine_learning" in (tmp_path / "ui.log").read_text()

    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls
    # MLflow's server writes itself an installation id there even with telemetry off. Nothing else may.
    assert {path.parent.name for path in home.rglob("*") if path.is_file()} <= {"mlflow"}
