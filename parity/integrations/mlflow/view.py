"""Chooses the columns and the order of the table in which a sweep's runs open."""

from parity.core.code import NAMED_BY
from parity.core.registry import all_settings
from parity.core.result import ACCURACY, Objective
from parity.integrations.mlflow import private
from parity.store.ledger import Record

# The papers' sweeps vary too many settings to list. patch_size tells a control from the task itself, and a long name
# is cut before it says so.
_BUILT_IN_PARAMS = ("optimizer", "lr", "patch_size", "seed")
_MOST_PARAMS = 8


def state(records: list[Record], goal: Objective) -> str:
    """Returns a view with the best runs first, and with the settings in which these runs differ."""
    if goal == ACCURACY and not any("task_code" in record.settings for record in records):
        params = list(_BUILT_IN_PARAMS)
    else:
        rows = [all_settings(record.settings) for record in records]
        names = dict.fromkeys(name for row in rows for name in row if name not in NAMED_BY)
        params = [name for name in names if len({row.get(name) for row in rows}) > 1]
    columns = {
        "metrics": list(dict.fromkeys([goal.name, goal.name.replace("val_", "test_", 1), "val_loss", "train_loss"])),
        "params": params[:_MOST_PARAMS],
        "tags": ["beats_chance", "state"],
    }
    return private.view_state(goal.name, not goal.maximise, columns)
