"""Weight decay, schedules, warm-up and clipping equal torch's own, in every way of stepping."""

import math
import random
from dataclasses import replace

import pytest
import pytorch_optimizer
import torch
import torch.nn.functional as F

import parity
from parity.errors import UserError
from parity.tasks.parity_images.data import ParityImages
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.pack import Pack
from parity.training.trainer import train_all
from tests.support import one_run, runs

EXACT = Engine(torch.device("cpu"), torch.float64)
STEPS, SIZE = 20, 4
REFERENCES = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "radam": torch.optim.RAdam,
    "momentum_0.01": lambda weights, **options: torch.optim.SGD(weights, momentum=0.01, **options),
    "ranger": lambda weights, **options: pytorch_optimizer.Ranger(
        weights, use_gc=False, degenerated_to_sgd=True, **options
    ),
}


def by_the_book(run, make):
    module, images = initial_module(run).double(), ParityImages(run, EXACT.device)
    optimizer = make(module.parameters(), lr=run.lr, weight_decay=run.weight_decay)
    warm = run.warmup if run.warmup >= 1 else math.ceil(run.warmup * STEPS)

    def factor(step):
        if step < warm:
            return (step + 1) / warm
        left = 1 - (step - warm) / (STEPS - warm)
        return {"constant": 1, "linear": left, "cosine": math.sin(left * math.pi / 2) ** 2}[run.schedule]

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for step in range(STEPS):
        inputs, labels = images.train(step * SIZE, SIZE)
        optimizer.zero_grad()
        F.cross_entropy(module(inputs.double()), labels).backward()
        if run.clip:
            torch.nn.utils.clip_grad_norm_(module.parameters(), run.clip)
        optimizer.step()
        scheduler.step()
    return dict(module.state_dict())


def some_runs(optimizer, seed):
    pick = random.Random(f"{optimizer}{seed}").choice
    common = {"optimizer": optimizer, "lr": 0.02, "batch_size": SIZE, "train_images": STEPS * SIZE, "kernels": 2}
    choices = {"weight_decay": [0.1, 0.3], "schedule": ["cosine", "linear"], "warmup": [5, 0.12], "clip": [0.05, 1]}
    every = {name: pick(values) for name, values in choices.items()}
    return [one_run(**common | every), *(one_run(**common | {"weight_decay": 0, name: every[name]}) for name in every)]


@pytest.mark.parametrize("algorithm", ["direct", "plain"])
@pytest.mark.parametrize("optimizer", REFERENCES)
def test_members_of_one_pack_each_follow_torch(optimizer, algorithm):
    members = some_runs(optimizer, 0)
    assert len({run.pack_key for run in members}) == 1
    pack = Pack(members, replace(EXACT, algorithm=algorithm))
    pack.steps(7), pack.steps(STEPS - 7)
    for number, run in enumerate(members):
        expected = by_the_book(run, REFERENCES[optimizer])
        torch.testing.assert_close(pack.stepper.weights(number).state_dict, expected, rtol=0, atol=1e-8)


def test_they_apply_to_a_users_optimizer_too(registries):
    @parity.optimizer
    def mine(parameters, lr):
        return torch.optim.NAdam(parameters, lr, weight_decay=0.7)

    for run in some_runs(mine, 1):
        pack = Pack([run], EXACT)
        pack.steps(STEPS)
        torch.testing.assert_close(
            pack.stepper.weights(0).state_dict, by_the_book(run, torch.optim.NAdam), rtol=0, atol=1e-8
        )
    assert Pack(runs(optimizer=mine), EXACT).stepper.loops[0].stepping.optimizer.param_groups[0]["weight_decay"] == 0.7


def test_a_setting_that_an_optimizer_cant_take_fails_the_run_and_isnt_ignored(registries):
    parity.optimizer(torch.optim.Rprop)
    [result] = train_all(runs(optimizer="Rprop", weight_decay=0.1, train_images=128), EXACT).values()
    assert result.state == "failed" and "has no weight_decay" in result.error


def test_their_defaults_leave_ids_as_they_were():
    assert one_run(weight_decay=0, schedule="Constant", warmup=0, clip=0, task="parity").id == one_run().id
    assert one_run(optimizer="adamw").weight_decay == 0.01 and one_run(warmup="1e2").id == one_run(warmup=100).id
    with pytest.raises(UserError, match="whole number of steps"):
        one_run(warmup=2.5)
