"""Hosts on one machine. Each has its own network, processes, home, /tmp and sshd, on a bridge with no way out."""

import ctypes
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil

from parity.integrations.mlflow.process import QUIET
from tests.system.support import ROOT, wait_for

USER, HOME = "lab", "/run/lab"
KEY = ".ssh/parity_cluster"
_TOOLS = ("unshare", "nsenter", "ip", "/usr/sbin/sshd", "ssh", "rsync", "tmux", "pgrep", "curl")
_PROJECT = ("parity", "sweeps", "cluster", "docker", "pyproject.toml", "constraints.txt", "README.md")
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": HOME,
    "SHELL": "/bin/bash",
    "TERM": "dumb",
    "OMP_NUM_THREADS": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    **QUIET,
}
# It ends when its input does, and takes the host with it, so a test that is killed leaves nothing running.
_INIT = """
set -e
hostname {name}
ip link set lo up
for folder in /run /dev/shm /etc/profile.d; do mount -t tmpfs none $folder; done
mkdir /run/sshd {home}
mount --bind {disk}/home {home}
for file in passwd hosts; do mount --bind {disk}/$file /etc/$file; done
cp {disk}/sshd_config {host_key} /run
mount --bind -o ro {venv} {venv}
for kept in {kept}; do mkdir -p {disk}$kept; mount --bind $kept {disk}$kept; done
mount --rbind {disk}/tmp /tmp
/usr/sbin/sshd -f /run/sshd_config
echo up
read -r
"""


def why_not():
    """What this machine lacks to build hosts, if anything."""
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        return f"needs {', '.join(missing)}"
    trial = subprocess.run(["unshare", "-nmpuif", "ip", "link", "add", "br0", "type", "bridge"], capture_output=True)
    return "needs root, to make namespaces" if trial.returncode or os.geteuid() else None


def _namespace(flags, script):
    command = ["unshare", *flags, "bash", "-c", script]
    process = psutil.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=_ENVIRONMENT, cwd="/"
    )
    assert (said := process.stdout.readline()) == b"up\n", said
    return process


def _enter(pid):
    with open(f"/proc/{pid}/ns/net") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class Network:
    def __init__(self, folder):
        self.folder, self.hosts, self.numbers = Path(folder), [], itertools.count(10)
        bridge = "ip link add br0 type bridge && ip address add 10.77.0.1/24 dev br0 && ip link set br0 up"
        self.switch = _namespace(["-n"], f"{bridge} && echo up && read -r")
        self._inside = ProcessPoolExecutor(1, get_context("spawn"), _enter, (self.switch.pid,))
        for name in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)

    def ip(self, *words):
        subprocess.run(["nsenter", "-t", str(self.switch.pid), "-n", "ip", *map(str, words)], check=True)

    def call(self, function, *arguments):
        """Calls a function in a process that is on this network."""
        return self._inside.submit(function, *arguments).result()

    def add(self, *names, **environment):
        """New hosts, which are running. `environment` is what their logins get."""
        hosts = [Host(self, name, f"10.77.0.{next(self.numbers)}", environment) for name in names]
        self.hosts += hosts
        for host in self.hosts:
            known = "".join(f"{other.address} {other.name}\n" for other in self.hosts)
            (host.disk / "hosts").write_text(f"127.0.0.1 localhost\n{known}")
        for host in hosts:
            host.boot()
        return hosts

    def close(self):
        for host in self.hosts:
            host.kill()
        self._inside.shutdown()
        self.switch.communicate()


class Host:
    def __init__(self, network, name, address, environment):
        self.network, self.name, self.address, self.process = network, name, address, None
        self.environment = {key: str(value) for key, value in environment.items()}
        self.disk = network.folder / name
        self.home = self.disk / "home"
        (self.home / ".ssh").mkdir(parents=True)
        shutil.copy(network.folder / "user_key.pub", self.home / ".ssh/authorized_keys")
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if line.split(":")[2] != "0"]
        (self.disk / "passwd").write_text("\n".join([f"{USER}:*:0:0::{HOME}:/bin/bash", *others, ""]))
        given = {"AWS_EC2_METADATA_DISABLED": "true", **self.environment}
        variables = " ".join('"{}={}"'.format(key, value.replace('"', r"\"")) for key, value in given.items())
        lines = ["HostKey /run/host_key", "PidFile none", "StrictModes no", "UsePAM no", f"SetEnv {variables}"]
        (self.disk / "sshd_config").write_text("\n".join(lines) + "\n")

    def boot(self):
        """Only the home folder survives from an earlier life."""
        shutil.rmtree(self.disk / "tmp", ignore_errors=True)
        (self.disk / "tmp").mkdir()
        (self.disk / "tmp").chmod(0o1777)
        kept = " ".join(path for path in {sys.prefix, sys.base_prefix} if path.startswith("/tmp/"))
        key = self.network.folder / "host_key"
        script = _INIT.format(name=self.name, home=HOME, disk=self.disk, host_key=key, venv=sys.prefix, kept=kept)
        self.process = _namespace(["-nmpuif", "--mount-proc", "--kill-child"], script)
        [self.init] = self.process.children()
        self.link = f"v{self.init.pid}"
        self.network.ip("link", "add", self.link, "type", "veth", "peer", "name", "eth0", "netns", self.init.pid)
        self.network.ip("link", "set", self.link, "master", "br0", "up")
        # The same hardware address in each life, or its neighbours' caches would go stale.
        hardware = f"02:00:00:00:00:{int(self.address.rpartition('.')[2]):02x}"
        self.run(f"ip link set eth0 address {hardware} up && ip address add {self.address}/24 dev eth0")

    def kill(self):
        """Every process at once, with no time to tidy up."""
        if self.process:
            with suppress(psutil.NoSuchProcess):
                self.init.kill()
            self.process.communicate()
            self.process = None

    def cable(self, state):
        """While it is "down", nothing that the neighbours send is answered."""
        self.network.ip("link", "set", self.link, state)

    def start(self, command, **environment):
        return Command(self, command, environment)

    def run(self, command, code=0, **environment):
        return self.start(command, **environment).finish(code)

    def processes(self, name):
        """Those of this host alone."""
        own, found = os.readlink(f"/proc/{self.init.pid}/ns/pid"), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == own and process.name() == name:
                    found.append(process)
        assert found
        return found

    def listens(self, port, address="127.0.0.1"):
        return self.start(f"timeout 5 bash -c 'exec 3<>/dev/tcp/{address}/{port}'").wait() == 0

    def copy_project(self):
        """What a clone and `make install` give a user. Commands then run in that folder."""
        for name in _PROJECT:
            (self.home / "project").mkdir(exist_ok=True)
            subprocess.run(["cp", "-r", ROOT / name, self.home / "project"], check=True)
        shutil.copy(self.network.folder / "user_key", self.home / KEY)
        self.run(borrowed_venv(f"{HOME}/venv", f"{HOME}/project"))


class Command:
    _numbers = itertools.count()

    def __init__(self, host, command, environment):
        self.log = host.disk / f"command-{next(self._numbers)}.log"
        self.log.write_text(f"$ {command}\n")
        script = f"cd ~/project 2>/dev/null || cd; PATH=~/venv/bin:$PATH; {command}"
        with self.log.open("a") as log:
            self.process = psutil.Popen(
                ["nsenter", "-t", str(host.init.pid), "-n", "-m", "-p", "-u", "-i", "bash", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_ENVIRONMENT | host.environment | environment,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace").partition("\n")[2]

    def wait(self, seconds=600):
        return self.process.wait(seconds)

    def finish(self, code=0):
        assert self.wait() == code, self.log.read_text(errors="replace")
        return self.output

    def until(self, condition, seconds=400):
        """Waits for something that must happen while the command is still running."""

        def happened():
            assert self.process.poll() is None, f"the command ended early:\n{self.output}"
            return condition()

        return wait_for(happened, seconds)

    def send(self, number):
        """To the command and all that it started on its host."""
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def borrowed_venv(folder, *first):
    """A command that makes a venv with the tests' own packages, since the hosts can't download any."""
    paths = shlex.join([*first, sysconfig.get_path("purelib")])
    site = f"{folder}/lib/python{sysconfig.get_python_version()}/site-packages"
    launchers = f'sed "1c#!{folder}/bin/python" {Path(sys.executable).parent}/$name >{folder}/bin/$name'
    return (
        f"[ -d {folder} ] || {{ {sys.executable} -m venv --without-pip {folder}"
        f" && printf '%s\\n' {paths} >{site}/borrowed.pth"
        f" && for name in ray mlflow parity; do {launchers} && chmod +x {folder}/bin/$name; done; }}"
    )
