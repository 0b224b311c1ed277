"""Records of users' tasks, with scores that can be checked by eye."""

from types import SimpleNamespace

from parity.core import result as results
from parity.core.result import ACCURACY, Objective, Point, Result
from parity.core.run import digest
from parity.store.ledger import Ledger, Record
from parity.store.lock import claim
from parity.store.store import Store

MAE, R2 = Objective("val_mae", False), Objective("val_r2", True)


def record(task, result, link=None, code="aaaa+1111", **settings):
    name = " ".join([task, "mlp", *(f"{name}={value}" for name, value in settings.items())])
    settings = {"task": task, "task_code": code, "model": "mlp", "model_code": "bbbb", "optimizer": "adam"} | (
        {"lr": 0.001, "seed": 0} | settings
    )
    return Record(digest(settings), name, settings, [task], result, link, updated=10**15, started=10**15)


def regression(value, goal=MAE, tested=True, state="finished"):
    """The loss ranks these runs in the opposite order to the objective, or in none."""
    metric, loss = goal.name.removeprefix("val_"), 1 / (1 + (value or 0)) if goal == MAE else value or 0
    curve = [Point(64, 2.0, 2.0, None, 1e9, {metric: 0.001}), Point(128, 1.0, loss, None, 1e9, {metric: value})]
    test = results.Test(128, None, 500, 0.5, {"loss": 3.0, metric: value and value + 1}) if tested else None
    return Result(state, curve, test=test, objective=goal, diverged_at=192 if state == "diverged" else None)


def classification(accuracy, tested=True, learnt=True):
    test = results.Test(128, round(200 * accuracy), 200, 0.1, {"loss": 0.25}) if tested else None
    curve = [Point(128, 1.0, 1.0, accuracy, 1e9)]
    return Result("finished", curve, test=test, beats_chance=tested or None, objective=ACCURACY, learnt=learnt)


def mixed():
    return [
        *(record("waves", regression(value), lr=lr) for lr, value in ((0.1, 0.5), (0.2, 0.25), (0.3, None))),
        record("waves", regression(0.01, state="diverged"), lr=0.4),
        record("waves", Result("failed", error="no"), lr=0.5),
        record("waves", Result(), lr=0.6),
        *(record("fit", regression(value, R2, tested=False), lr=lr) for lr, value in ((0.1, -2.0), (0.2, 0.75))),
        record("digits", classification(0.9)),
        record("digits", classification(0.95), weight_decay=0.1),
        record("untested", classification(0.8, tested=False)),
    ]


def stored(folder, records):
    """Returns the ledger of a new store that holds these records."""
    with claim(store := Store(folder), "test"):
        ledger = Ledger(store)
        for each in records:
            ledger.enrol(
                each.sweeps[0], [SimpleNamespace(id=each.run_id, name=each.name, settings=each.settings)], each.link
            )
            if each.result.state != "pending":
                ledger.report(each.run_id, each.result)
        ledger.save()
    return ledger
