"""Compares the trainer with the plain loop on a user's code: alone, among pack-mates, and interrupted."""

import importlib.util
import random
from dataclasses import replace

import pytest
import torch

from parity.core.files import checkpoint_steps
from parity.store.store import Store
from parity.training.engine import Engine
from parity.training.pack import Pack
from parity.training.trainer import train, train_all
from tests.support import runs, values
from tests.user_code.plain_loop import plain_loop

CPU = Engine(torch.device("cpu"))
STEPS = 12
SHORT = {"train_images": 8 * STEPS, "batch_size": 8, "eval_images": 16, "evals": 3, "patch_size": 1}


def fresh(module):
    """Returns a module as it is right after its import, so that one plain loop leaves nothing for the next."""
    copy = importlib.util.module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(copy)
    return copy


def compare(settings, plain, folder, monkeypatch, restarts=False, tolerance=1e-5):
    """`plain(run)` gives the model's function, the optimizer's function and the style of stepping."""
    pack = runs(**SHORT | settings, lr=[0.01, 0.003], seed=[0, 1], always_test=True)[:3]
    run = pack[0]

    alone = train_all([run], CPU)[run.id]
    assert alone.state == "finished", alone.traceback or alone.error
    assert sum(values(alone), ()) == pytest.approx(sum(plain_loop(run, *plain(run)), ()), abs=tolerance)

    together = train_all(pack[::-1], replace(CPU, width=3))
    assert (values(together[run.id]), together[run.id].test) == (values(alone), alone.test)
    mate = pack[2]
    assert sum(values(together[mate.id]), ()) == pytest.approx(sum(plain_loop(mate, *plain(mate)), ()), abs=tolerance)

    store, stop, taken, steps = Store(folder), random.Random(str(settings)).randrange(1, STEPS), [], Pack.advance
    monkeypatch.setattr("parity.training.train_loop._SECONDS_BETWEEN_SYNCS", 0)
    monkeypatch.setattr(Pack, "advance", lambda self, count: taken.append(count) or steps(self, count))
    next(news for news in train([run], CPU, store, checkpoint_seconds=0) if sum(taken) == stop)
    assert checkpoint_steps(store) == ({} if restarts else {run.id: [stop]})
    resumed = train_all([run], CPU, store)[run.id]
    assert (values(resumed), resumed.test) == (values(alone), alone.test)
    assert sum(taken) == STEPS + stop * restarts
