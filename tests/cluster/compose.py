"""docker/compose.yaml with no Docker engine: each service's own command and variables, on a host of its name."""

import re
import secrets
import shlex
from pathlib import Path

import yaml

from tests.cluster.lab import hardware
from tests.system.support import ROOT

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
# What a user puts in docker/.env. This password would break a URI.
SECRETS = {"POSTGRES_PASSWORD": "p@ss:w/rd %41", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
# What the entry point of PostgreSQL's image does.
_START_POSTGRES = """
set -e
initdb --no-sync -D /tmp/data -U "$POSTGRES_USER" -A scram-sha-256 --pwfile <(echo "$POSTGRES_PASSWORD")
echo 'host all all all scram-sha-256' >>/tmp/data/pg_hba.conf
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -D /tmp/data postgres
exec postgres -D /tmp/data -h '*' -k /tmp
"""


def _image_variables():
    [block] = re.findall(r"^ENV (.*?[^\\])$", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE | re.DOTALL)
    return dict(word.split("=") for word in shlex.split(block.replace("\\\n", "")))


def variables(service):
    def fill(match):
        return SECRETS[match[1]] if match[2] == "?" else match[3]

    given = SERVICES[service]["environment"].items()
    return _image_variables() | {name: re.sub(r"\$\{(\w+):([?-])(.*)\}", fill, value) for name, value in given}


class Stack:
    def __init__(self, network, **environment):
        self.postgres, self.mlflow = network.add("postgres", "mlflow")
        [self.head] = network.add("head", **hardware(cpus=2, gpus=0), **environment)
        [self.worker] = network.add("worker", **hardware(cpus=2, gpus=1), **environment)
        for host in (self.mlflow, self.head, self.worker):
            host.copy_project()
            (host.home / "ray_bootstrap_config.yaml").write_text("{}")
        as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
        command = f"cd /; PATH={POSTGRES}:$PATH {as_nobody} bash -c {shlex.quote(_START_POSTGRES)}"
        database = self.postgres.start(command, **variables("postgres"))
        head = self.start(self.head)
        check = f"{POSTGRES}/{shlex.join(SERVICES['postgres']['healthcheck']['test'][1:])}"
        database.until(lambda: self.postgres.start(check).wait() == 0)
        self.server = self.start(self.mlflow)
        head.until(lambda: self.head.listens(6379))
        self.start(self.worker)
        self.server.until(lambda: self.mlflow.listens(5000))
        head.until(lambda: "Ray runtime started" in head.output)

    def start(self, host):
        return host.start(shlex.join(SERVICES[host.name]["command"]), PYTHONUNBUFFERED="1", **variables(host.name))

    def exec(self, command, **environment):
        """As `docker compose exec head` would."""
        return self.head.start(command, **variables("head") | environment)
