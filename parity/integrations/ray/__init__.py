"""The only package that speaks to Ray. Ray reads these switches when it is first imported."""

import os

_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working directory, store and all.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # While a lab's workers start, the autoscaler prints an "Error" about node types. The driver says who has joined.
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # The ledger is the only record: Tune's own logs and snapshots would grow with the square of the packs.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_THRESHOLD_S": "3600",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def set_switches() -> None:
    """The driver undoes this when a sweep ends, so each connection calls it again."""
    os.environ.update(_SWITCHES)
    if os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
        # Despite its name, this is what makes a private Ray bind loopback and not the routable address.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


set_switches()
