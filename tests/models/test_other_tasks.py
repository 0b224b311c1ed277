"""The built-in models and their fused layers on a user's data, against the plain module in float64."""

from dataclasses import replace

import pytest
import torch

import parity
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.pack import Pack
from tests.support import one_run, runs
from tests.twin import assert_follows, train_plainly

pytestmark = pytest.mark.usefixtures("registries")
EXACT = Engine(torch.device("cpu"), torch.float64)
CONV = {"conv_layers": 2, "kernels": 3}
STEPS = 6


def random_task(shape, targets, **settings):
    """Returns a task whose `targets` are a number of classes, or the shape of a regression's target."""

    @parity.task(**settings)
    def noise(run):
        generator = torch.Generator().manual_seed(0)
        inputs = torch.randn(20, *shape, generator=generator)
        wanted = (
            torch.arange(20) % targets if isinstance(targets, int) else torch.randn(20, *targets, generator=generator)
        )
        return parity.Data(train=(inputs, wanted), validation=(inputs, wanted))

    return noise


@pytest.mark.parametrize(
    ("shape", "targets", "model", "algorithms"),
    [
        ((3, 5, 9), 10, CONV, ["direct", "unfolded"]),
        ((2, 6, 4), (3,), CONV | {"kernel_size": 1, "head": "max"}, ["dense", "direct", "unfolded"]),
        ((3, 8, 8), 10, CONV | {"kernel_size": 5, "head": "sum"}, ["spectral", "separable"]),
        ((2, 2, 2), (), CONV | {"kernel_size": 7}, ["direct", "unfolded", "spectral", "separable"]),
        ((4, 1, 1), 3, CONV, ["unfolded", "spectral", "separable"]),
        ((1, 33, 33), (4,), CONV, ["direct", "unfolded"]),
        ((3, 5, 5), 10, CONV | {"batch_size": 1}, ["direct", "unfolded", "spectral", "separable", None]),
        ((4, 7), 10, {"conv_layers": 0}, ["dense"]),
        ((2, 3, 4, 5), (4,), {"conv_layers": 0, "batch_size": 1}, ["dense", None]),
        ((6,), 10, {"model": "mlp", "residual": True, "batch_size": 1}, ["dense", None]),
        ((4, 7), (1,), {"model": "pooled_cnn", "conv_layers": 0}, ["dense"]),
    ],
    ids=str,
)
def test_each_algorithm_follows_the_plain_module(shape, targets, model, algorithms):
    settings = {"task": random_task(shape, targets), "batch_size": 5, "optimizer": ["adam", "sgd"], "lr": 1e-3}
    pack = runs(**settings | model)
    twins = [train_plainly(run, STEPS) for run in pack]
    for algorithm in algorithms:
        together = Pack(pack, replace(EXACT, algorithm=algorithm))
        # A fused form that fails its own proof gives way to the plain one, which would pass unnoticed.
        assert (algorithm or "single") in together.stepper.method
        assert_follows(together, twins, STEPS)


def test_the_pooled_cnn_takes_images_that_arent_square():
    pack = runs(task=random_task((3, 7, 12), 10), model="pooled_cnn", conv_layers=2, batch_size=5)
    assert_follows(Pack(pack, EXACT), [train_plainly(run, STEPS) for run in pack], STEPS)


@pytest.mark.parametrize("model", [{"conv_layers": 0}, {"model": "mlp"}])
def test_a_tasks_own_setting_named_outputs_doesnt_size_the_model(model):
    run = one_run(task=random_task((6,), 10, outputs=2, input_shape="flat"), **model)
    assert initial_module(run)(torch.zeros(1, 6)).shape == (1, 10)
