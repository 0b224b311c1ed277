"""What MLflow should hold of one record: its status, params, metrics and tags."""

import math
from collections.abc import Mapping

from mlflow.entities import Metric, Param

from parity.core.registry import all_settings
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
_LONGEST_VALUE = 5000


def version(status: str, tags: Mapping[str, str], has_parent: bool) -> Version:
    """Returns a copy's version. Its time won't do, since a record gains sweeps or a link when stores are merged."""
    return status, tags.get("parity.updated"), tags.get("sweeps"), tags.get("study"), has_parent


def start_time(record: Record) -> int:
    """Returns the run's start in MLflow's unit, milliseconds."""
    return (record.started or 0) // 1000


def params(record: Record) -> list[Param]:
    """Returns the run's settings, with its task and the others that its id leaves out."""
    return [Param(name, show(value)) for name, value in all_settings(record.settings).items()]


def metrics(record: Record) -> list[Metric]:
    """Returns every point of the run's curves, and its final scores if it is done.

    The table of runs shows each curve's last value. So a score that wasn't finite is NaN and not left out, and a
    diverged run's curves end in NaN: no earlier value may pass for a final score.
    """
    result, test = record.result, record.result.test
    points = [(name, value, point.time, point.images) for point in result.curve for name, value in point.scores.items()]
    if result.done:
        time, images = record.updated / 1e6, result.curve[-1].images if result.curve else 0
        if result.diverged_at is not None:
            names = dict.fromkeys(["train_loss", "val_loss", result.goal.name, *(name for name, *_ in points)])
            points += [(name, None, time, max(result.diverged_at, images + 1)) for name in names]
        finals = {**(test.scores if test else {}), "seconds": result.seconds, **result.summary}
        if test and test.correct is not None:
            finals["chance"] = test.chance
        # At step 0, so that the UI draws them as bars and not as curves of one point.
        points += [(name, value, time, 0) for name, value in finals.items()]
    return [
        Metric(name, math.nan if value is None else float(value), int(1000 * time), step)
        for name, value, time, step in points
    ]


def tags(record: Record) -> dict[str, str]:
    """Returns the tags that describe the run, ending with the one that vouches for the rest."""
    result, link = record.result, record.link
    tags = {"state": result.state, "sweeps": ", ".join(record.sweeps), **result.environment}
    if result.objective:
        tags["objective"] = result.objective.name
    if result.beats_chance is not None:
        tags["beats_chance"] = show(result.beats_chance)
    if result.error:
        tags["error"] = result.error
    if link:
        role = f"trial {link.trial}" if link.repeats is None else f"repeat of {link.repeats}"
        tags |= {"parent_id": link.parent_id, "study": link.study, "follow_up": role}
    return {name: value[:_LONGEST_VALUE] for name, value in tags.items()} | {"parity.updated": str(record.updated)}
