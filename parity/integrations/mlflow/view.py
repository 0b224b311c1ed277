"""The view of a sweep's runs that links open. Left to itself, MLflow's table shows no scores and no settings."""

import json

_KEY = "parity"
_COLUMNS = {
    "metrics": ("val_accuracy", "test_accuracy", "val_loss", "train_loss"),
    # patch_size tells a control from the paper's task, and a long name is cut before it says so.
    "params": ("optimizer", "lr", "patch_size", "seed"),
    "tags": ("beats_chance", "state"),
}
# As the UI's own Share button saves it.
TAG = f"mlflow.sharedViewState.{_KEY}"
STATE = json.dumps(
    {
        "orderByKey": "metrics.`val_accuracy`",
        "orderByAsc": False,
        "selectedColumns": [f"{kind}.`{name}`" for kind, names in _COLUMNS.items() for name in names],
    }
)
QUERY = f"viewStateShareKey={_KEY}"
