"""The cluster and Docker files, as far as they can be checked with no cloud and no Docker engine."""

import json
import re

import boto3
import pytest
import yaml
from cfnlint import api as cfnlint
from moto import mock_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.commands import _bootstrap_config
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.system.support import ROOT


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_both_clusters_pass_rays_schema_and_run_the_same_steps():
    lab, aws = read("cluster/gpu.yaml"), read("cluster/aws.yaml")
    for config in (lab, aws):
        validate_config(prepare_config(config))
        assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    # So what `make test-cluster` shows of the one holds for the other.
    for key in ("auth_mode", "file_mounts", "rsync_exclude", "head_start_ray_commands", "worker_start_ray_commands"):
        assert lab[key] == aws[key]


@pytest.fixture
def account(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with mock_aws():
        yield boto3.Session(region_name=read("cluster/aws.yaml")["provider"]["region"])


@pytest.mark.filterwarnings("ignore:Could not find AMI")
def test_the_aws_files_launch_an_on_demand_head_and_spot_gpu_workers_on_a_mock(account):
    template = (ROOT / "cluster/aws-account.yaml").read_text()
    assert cfnlint.lint(template, regions=[account.region_name]) == []
    parameters = [{"ParameterKey": "BucketName", "ParameterValue": "results"}]
    account.client("cloudformation").create_stack(
        StackName="parity-sweep", TemplateBody=template, Parameters=parameters, Capabilities=["CAPABILITY_NAMED_IAM"]
    )
    account.client("s3").head_bucket(Bucket="results")

    config = _bootstrap_config(read("cluster/aws.yaml"), no_config_cache=True)
    kinds = config["available_node_types"]
    assert (kinds["head"]["resources"]["CPU"], kinds["gpu"]["resources"]["GPU"]) == (0, 1)
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for name, kind in kinds.items():
        provider.create_node(kind["node_config"], {"ray-user-node-type": name}, 1)
    ec2 = account.client("ec2")
    launched = {
        (one["InstanceType"], one.get("InstanceLifecycle"), one["IamInstanceProfile"]["Arn"].rpartition("/")[2])
        for reservation in ec2.describe_instances()["Reservations"]
        for one in reservation["Instances"]
    }
    assert launched == {("m6i.xlarge", None, "parity-sweep-head"), ("g6e.xlarge", "spot", "parity-sweep-worker")}
    [group] = ec2.describe_security_groups(GroupIds=kinds["head"]["node_config"]["SecurityGroupIds"])["SecurityGroups"]
    assert [rule["FromPort"] for rule in group["IpPermissions"] if rule["IpRanges"]] == [22]


def test_compose_has_no_default_secret_and_publishes_only_on_loopback():
    services = read("docker/compose.yaml")["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert len(ports) == 2 and all(port.startswith("127.0.0.1:") for port in ports)
    variables = [item for service in services for item in service["environment"].items()]
    secrets = [value for name, value in variables if re.search("PASSWORD|TOKEN", name)]
    assert len(secrets) == 4 and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)
    assert not re.search(r"://\w+:\w+@", json.dumps(list(services)))


def test_the_image_gets_every_file_that_it_copies_and_no_other():
    lines = re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE)
    copied = set(" ".join(lines).split())
    assert copied == set(re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
