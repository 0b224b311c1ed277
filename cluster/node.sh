#!/usr/bin/env bash
# What `ray up` runs on each node. Every step can be repeated, and none disturbs a sweep that is running.
#
#   node.sh install [NAME=VALUE...]   installs the project, and sets these variables in Ray's shells
#   node.sh head COMMAND...           starts Ray with COMMAND, and MLflow, unless they are running
#   node.sh worker COMMAND...         starts Ray with COMMAND, unless this node is in the cluster
set -euo pipefail

base=~/.parity-sweep
python=$base/venv/bin/python
port=6379

fail() {
    echo "Error on $(hostname): $*" >&2
    exit 1
}

gcs_runs() { pgrep -u "$UID" -f -- "/gcs_server .*--gcs_server_port=$port( |$)" >/dev/null; }
# Prints the command line of this cluster's raylet. A private `parity run` has one too, on another port.
raylet() { pgrep -u "$UID" -af -- "/raylet .*--gcs-address=[^ ]*:$port( |$)"; }

# Installing

make_venv() {
    for candidate in python3.11 python3.12 python3.13 python3; do
        if $candidate -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            $candidate -m venv --clear "$base/venv"
            return
        fi
    done
    fail "it needs Python 3.11 or newer with venv (on Debian and Ubuntu, the package python3-venv)"
}

fingerprint() {
    (cd "$base/source" && find "$@" -type f ! -name '*.pyc' -exec sha256sum {} + | sort | sha256sum | cut -c1-12)
}

install_project() (
    # A lab's hosts often share one home folder.
    exec 9>"$base/install.lock"
    flock 9
    "$python" -m pip --version >/dev/null 2>&1 || { rm -f "$base"/installed-*; make_venv; }
    pip=("$python" -m pip install --quiet --disable-pip-version-check --config-settings editable_mode=compat)
    code=$(fingerprint .)
    needs=$(fingerprint pyproject.toml constraints.txt)
    # Each version has a folder of its own, so a running driver goes on importing the one that it began with.
    copy=$base/versions/$code
    if [[ ! -d $copy ]]; then
        mkdir -p "$base/versions"
        rm -rf "$copy.draft" && cp -r "$base/source" "$copy.draft" && mv "$copy.draft" "$copy"
    fi
    if [[ $(cat "$base/installed-needs" 2>/dev/null) != "$needs" ]]; then
        if raylet >/dev/null; then
            echo "The project's dependencies have changed. Ray is using the old ones: ray down, then ray up." >&2
            return
        fi
        echo "Installing the project and its dependencies on $(hostname). The first time takes minutes."
        "${pip[@]}" --constraint "$copy/constraints.txt" --editable "${copy}[aws]"
    elif [[ $(cat "$base/installed-code" 2>/dev/null) != "$code" ]]; then
        "${pip[@]}" --no-deps --editable "$copy"
    fi
    echo "$needs" >"$base/installed-needs"
    echo "$code" >"$base/installed-code"
)

write_environment() {
    draft=$(mktemp "$base/environment.XXXXXX")
    cat >"$draft" <<'END'
export PATH=~/.parity-sweep/venv/bin:$PATH
# `ray submit --tmux` must get these variables too, and not those of a tmux server that was already running.
export TMUX_TMPDIR=~/.parity-sweep/hosts/$HOSTNAME BASH_ENV=~/.parity-sweep/environment
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=~/.parity-sweep/hosts/$HOSTNAME/token
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
# Ray posts an "opted out" report even with statistics off. A URL with no scheme sends nothing.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= PARITY_MLFLOW_PORT=5000
if [ -f "$TMUX_TMPDIR/addresses" ]; then . "$TMUX_TMPDIR/addresses"; fi
END
    for setting in "$@"; do
        [[ $setting =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || fail "$setting, after \`install\`, is not of the form NAME=VALUE"
        printf 'export %s=%q\n' "${setting%%=*}" "${setting#*=}" >>"$draft"
    done
    mv "$draft" "$base/environment"
    # Ray's shells are told by the command that they were given. The user's own shells stay as they are.
    # shellcheck disable=SC2016
    hook='case ${BASH_EXECUTION_STRING-} in *"OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore"*)'
    hook+=' [ ! -f ~/.parity-sweep/environment ] || . ~/.parity-sweep/environment ;; esac'
    grep -qsF "$hook" ~/.bashrc || printf '\n# Added by parity-sweep, for ray submit.\n%s\n' "$hook" >>~/.bashrc
}

# Starting

# The address that the head or the laptop dialled. Left alone, Ray picks the one with the default route.
dialled_address() { cut -d' ' -f3 <<<"$SSH_CONNECTION"; }

start_ray() {
    if gcs_runs || raylet >/dev/null; then ray stop --force; fi
    install_project
    # A later `ray up` from another laptop overwrites Ray's own copy of the token.
    install -m 600 ~/.ray/auth_token "$RAY_AUTH_TOKEN_PATH"
    ulimit -n "$(ulimit -Hn)" || true
    # Under the newer autoscaler, the hosts in `worker_ips` never join.
    env -u RAY_ADDRESS -u BASH_ENV RAY_enable_autoscaler_v2=0 "$@"
}

is_in_cluster() {
    local node
    [[ $(raylet) =~ --node_id=([0-9a-f]+) ]] && node=${BASH_REMATCH[1]} || return 1
    # A raylet outlives its head by a minute, so a new head may find one that is not its own.
    timeout 60 "$python" - "$RAY_HEAD_IP:$port" "$node" <<'END'
import sys
from ray._raylet import GcsClient
nodes = GcsClient(sys.argv[1]).get_all_node_info()
sys.exit(not any(key.hex() == sys.argv[2] and node.state == node.ALIVE for key, node in nodes.items()))
END
}

head_address() {
    "$python" - "$(dialled_address)" <<'END'
import json, os, socket, sys
provider = json.load(open(os.path.expanduser("~/ray_bootstrap_config.yaml")))["provider"]
address = socket.gethostbyname(provider.get("head_ip", sys.argv[1]))
if address.startswith("127.") and provider.get("worker_ips"):
    sys.exit(f"Error: on the head, head_ip stands for {address}, which no worker can reach: give its IP address")
print(address)
END
}

# A running autoscaler never rereads `worker_ips`. It does reread the file that making a provider rewrites.
update_host_list() {
    "$python" - <<'END'
import json, os
from ray.autoscaler._private.local.node_provider import LocalNodeProvider
config = json.load(open(os.path.expanduser("~/ray_bootstrap_config.yaml")))
if config["provider"]["type"] == "local":
    LocalNodeProvider(config["provider"], config["cluster_name"])
END
}

mlflow_answers() { (exec 3<>"/dev/tcp/127.0.0.1/$PARITY_MLFLOW_PORT") 2>/dev/null; }

# Lives as long as Ray does, since `ray down` knows nothing of it.
serve_mlflow() {
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    database=$("$python" -Pc 'import sys, parity.integrations.mlflow.database as d; print(d.prepare(sys.argv[1]))' "$here/mlflow.db")
    mlflow server --host 127.0.0.1 --port "$PARITY_MLFLOW_PORT" --workers 1 --uvicorn-opts '--log-level warning' \
        --backend-store-uri "$database" --artifacts-destination "$here/artifacts" &
    while gcs_runs && kill -0 $! 2>/dev/null; do sleep 1; done
    kill 0
}

start_mlflow() {
    local lock=$here/mlflow.lock
    if flock --nonblock "$lock" true; then
        ! mlflow_answers || fail "port $PARITY_MLFLOW_PORT is taken: put PARITY_MLFLOW_PORT=5001 after \`install\`"
        setsid --fork flock "$lock" bash "$0" mlflow </dev/null >"$here/mlflow.log" 2>&1
    fi
    for _ in $(seq 600); do
        sleep 0.5
        if mlflow_answers; then
            echo "MLflow is on the head's loopback. To open it here: ray attach -p $PARITY_MLFLOW_PORT CLUSTER.yaml"
            return
        fi
        ! flock --nonblock "$lock" true || break
    done
    fail "MLflow didn't start: $(tail -n 3 "$here/mlflow.log")"
}

start_head() {
    local address
    address=$(head_address)
    if gcs_runs && raylet >/dev/null; then
        echo "Ray is already running, and stays as it is."
        update_host_list
        if ! cmp -s "$RAY_AUTH_TOKEN_PATH" ~/.ray/auth_token; then
            cp "$RAY_AUTH_TOKEN_PATH" ~/.ray/auth_token
            echo "It keeps its token, which differs from yours. The dashboard needs the head's ~/.ray/auth_token."
        fi
    else
        start_ray "$@" --port=$port --node-ip-address="$address" --dashboard-host=127.0.0.1 --disable-usage-stats
    fi
    echo "export RAY_ADDRESS=$address:$port MLFLOW_TRACKING_URI=http://127.0.0.1:$PARITY_MLFLOW_PORT" >"$here/addresses"
    start_mlflow
}

main() {
    here=$base/hosts/$HOSTNAME
    chmod 700 "$base"
    mkdir -p "$here"
    case ${1-} in
    install) write_environment "${@:2}"; install_project ;;
    head) start_head "${@:2}" ;;
    worker) is_in_cluster || start_ray "${@:2}" --address="$RAY_HEAD_IP:$port" --node-ip-address="$(dialled_address)" ;;
    mlflow) serve_mlflow ;;
    *) fail "node.sh takes install, head or worker" ;;
    esac
}

main "$@"
