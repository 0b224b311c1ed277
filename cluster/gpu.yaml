# A lab's own GPU hosts, over SSH. Edit the addresses and the login, then, from the project's folder:
#
#   ray up -y cluster/gpu.yaml
#   ray submit cluster/gpu.yaml sweeps/exp2.py
#
# docs/cluster.md has the rest.
cluster_name: parity

provider:
  type: local
  # The head keeps the results, and trains too if it has GPUs. With one host, write `worker_ips: []`.
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: you
  # Ray copies this key to the head, which logs in to the workers with it. Make one for this purpose alone.
  ssh_private_key: ~/.ssh/parity_cluster

# Nothing below needs editing.

auth_mode: token

file_mounts:
  ~/.parity-sweep/source/parity: parity
  ~/.parity-sweep/source/pyproject.toml: pyproject.toml
  ~/.parity-sweep/source/constraints.txt: constraints.txt
  ~/.parity-sweep/source/README.md: README.md
  ~/.parity-sweep/node.sh: cluster/node.sh
rsync_exclude: [__pycache__]

# Each NAME=VALUE after `install` is set for everything that Ray runs on a node.
setup_commands:
  - bash ~/.parity-sweep/node.sh install PARITY_CLUSTER_DEVICE=gpu

head_start_ray_commands:
  - bash ~/.parity-sweep/node.sh head ray start --head --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - bash ~/.parity-sweep/node.sh worker ray start
