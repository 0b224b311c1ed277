"""A laptop that drives cluster/gpu.yaml on test hosts, with the commands of docs/cluster.md."""

import json

import yaml

from tests.cluster.hosts import HOME, USER, borrowed_venv
from tests.system.support import ROOT

YAML = "cluster/gpu.yaml"


def hardware(cpus, gpus):
    """The login environment of a host that declares these resources. pip finds its packages already there."""
    resources = json.dumps({"CPU": cpus, "GPU": gpus, "object_store_memory": 2**27})
    # pip reads this switch backwards: 0 builds with the setuptools at hand.
    return {"RAY_OVERRIDE_RESOURCES": resources, "PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": 0}


class Lab:
    def __init__(self, network, name="laptop"):
        self.network = network
        [self.laptop] = network.add(name)
        self.laptop.copy_project()
        self.project = self.laptop.home / "project"

    def use(self, head, workers, *settings):
        """Changes the addresses, the login and where packages come from, and nothing else unless given settings."""
        self.head, self.workers, self.store = head, workers, head.home / "mlruns"
        config = yaml.safe_load((ROOT / YAML).read_text())
        config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address for worker in workers]}
        config["auth"]["ssh_user"] = USER
        config["setup_commands"][0] += "".join(f" {setting}" for setting in settings)
        config["initialization_commands"] = [borrowed_venv(f"{HOME}/.parity-sweep/venv")]
        (self.project / YAML).write_text(yaml.safe_dump(config))

    def up(self):
        return self.laptop.run(f"ray up -y {YAML}")

    def submit(self, script, options="", flags=""):
        return self.laptop.start(f"ray submit {flags} {YAML} {script} -- {options}")
