"""What MLflow should hold of one record: its status, metrics and tags."""

import math
from collections.abc import Mapping

from mlflow.entities import Metric

from parity.core.settings import show
from parity.store.ledger import Record

STATUS = {
    "pending": "KILLED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "diverged": "FINISHED",
    "failed": "FAILED",
}
PARENT = "mlflow.parentRunId"
# Equal for a record and its copy once the copy is complete.
Version = tuple[object, ...]
_CURVES = ("train_loss", "val_loss", "val_accuracy")
_LONGEST_VALUE = 5000


def version(status: str, tags: Mapping[str, str], has_parent: bool) -> Version:
    """The time alone won't do, because a record gains sweeps, a link or a parent when stores are merged."""
    return status, tags.get("parity.updated"), tags.get("sweeps"), tags.get("study"), has_parent


def start_time(record: Record) -> int:
    """Returns the run's start in MLflow's unit, milliseconds."""
    return (record.started or 0) // 1000


def metrics(record: Record) -> list[Metric]:
    """Returns every point of the run's curves, and its final scores if it is done."""
    result = record.result
    points = [(name, getattr(point, name), point.time, point.images) for point in result.curve for name in _CURVES]
    if result.done:
        time, images = record.updated / 1e6, result.curve[-1].images if result.curve else 0
        finals = {"test_accuracy": result.test_accuracy, "seconds": result.seconds, **result.summary}
        # At step 0, so that the UI draws them as bars and not as curves of one point.
        points += [(name, value, time, 0) for name, value in finals.items()]
        if result.diverged_at is not None:
            # The table of runs shows each curve's last value, which must not pass for a final score.
            points += [(name, math.nan, time, max(result.diverged_at, images + 1)) for name in _CURVES]
    return [
        Metric(name, float(value), int(1000 * time), step) for name, value, time, step in points if value is not None
    ]


def tags(record: Record) -> dict[str, str]:
    """Returns the tags that describe the run, ending with the one that vouches for the rest."""
    result, link = record.result, record.link
    tags = {"state": result.state, "sweeps": ", ".join(record.sweeps), **result.environment}
    if result.beats_chance is not None:
        tags["beats_chance"] = show(result.beats_chance)
    if result.error:
        tags["error"] = result.error
    if link:
        role = f"trial {link.trial}" if link.repeats is None else f"repeat of {link.repeats}"
        tags |= {"parent_id": link.parent_id, "study": link.study, "follow_up": role}
    return {name: value[:_LONGEST_VALUE] for name, value in tags.items()} | {"parity.updated": str(record.updated)}
