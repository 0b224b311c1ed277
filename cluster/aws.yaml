# An on-demand head, spot GPU workers that come and go with the work, and the store on S3.
# This file has been checked against Ray's schema and a mock of AWS. It has not run on AWS.
#
# Choose a bucket's name, put it in PARITY_STORE below, and then, from the project's folder:
#
#   aws cloudformation deploy --region us-east-1 --stack-name parity-sweep --capabilities CAPABILITY_NAMED_IAM \
#     --template-file cluster/aws-account.yaml --parameter-overrides BucketName=YOUR-BUCKET
#   ray up -y cluster/aws.yaml
#   ray submit --tmux cluster/aws.yaml sweeps/exp2.py
#
# docs/cluster.md has the rest.
cluster_name: parity-aws

provider:
  type: aws
  region: us-east-1
  # A spot instance can't be stopped, and a stopped head would still be billed for its disk.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# The most GPUs that you pay for at once.
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 2

head_node_type: head
available_node_types:
  head:
    # It schedules and records, and trains nothing.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: parity-sweep-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    resources: {}
    node_config:
      # One L40S with 48 GB, 4 cores, and 32 GB of memory.
      InstanceType: g6e.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: parity-sweep-worker}
      BlockDeviceMappings: *disk

auth_mode: token

file_mounts:
  ~/.parity-sweep/source/parity: parity
  ~/.parity-sweep/source/pyproject.toml: pyproject.toml
  ~/.parity-sweep/source/constraints.txt: constraints.txt
  ~/.parity-sweep/source/README.md: README.md
  ~/.parity-sweep/node.sh: cluster/node.sh
rsync_exclude: [__pycache__]

initialization_commands:
  # A new instance holds apt's locks for its first minutes.
  - for try in $(seq 30); do sudo apt-get update -q && sudo apt-get install -qy python3-venv && exit; sleep 10; done; exit 1

# Each NAME=VALUE after `install` is set for everything that Ray runs on a node.
setup_commands:
  - >-
    bash ~/.parity-sweep/node.sh install
    PARITY_STORE=s3://YOUR-BUCKET/store
    PARITY_CLUSTER_DEVICE=gpu
    PARITY_CLUSTER_WAIT=21600

head_start_ray_commands:
  - bash ~/.parity-sweep/node.sh head ray start --head --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - bash ~/.parity-sweep/node.sh worker ray start
