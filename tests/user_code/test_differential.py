"""A user's code trains as it does in a plain PyTorch loop."""

import pytest
import pytorch_optimizer
import torch
from torch import nn

import parity
from tests.user_code import awkward_models, awkward_optimizers
from tests.user_code.differential import compare, fresh

pytestmark = pytest.mark.filterwarnings("ignore")
BUILT_IN = {
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
    "radam": torch.optim.RAdam,
    "momentum_0.01": lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.01),
    "ranger": lambda weights, lr: pytorch_optimizer.Ranger(weights, lr, use_gc=False, degenerated_to_sgd=True),
}


def small(run):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(196, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 2)
    )


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        *((name, "adam") for name in awkward_models.MODELS),
        *(("skipped_layer", optimizer) for optimizer in ("sgd", "radam", "momentum_0.01")),
        ("spectral_norm", "ranger"),
    ],
)
def test_a_model(name, optimizer, tmp_path, monkeypatch, registries):
    def plain(run):
        return fresh(awkward_models).MODELS[name], BUILT_IN[optimizer]

    settings = {"model": parity.model(awkward_models.MODELS[name]).__name__, "optimizer": optimizer}
    compare(settings, plain, tmp_path, monkeypatch, restarts=name in awkward_models.RESTART)


@pytest.mark.parametrize("name", awkward_optimizers.OPTIMIZERS)
def test_an_optimizer(name, tmp_path, monkeypatch, registries):
    styles = {
        "closure": awkward_optimizers.CLOSURE_ONLY,
        "backward, then closure": awkward_optimizers.BACKWARD_THEN_CLOSURE,
        "second order": awkward_optimizers.SECOND_ORDER,
    }
    build = parity.optimizer(awkward_optimizers.OPTIMIZERS[name])
    style = next((style for style, names in styles.items() if name in names), "backward")
    settings = {"model": parity.model(small).__name__, "optimizer": name}
    compare(settings, lambda run: (small, build, style), tmp_path, monkeypatch)
