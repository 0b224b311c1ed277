"""The second batch trains as it does in a plain PyTorch loop."""

import pytest
import torch
from torch import nn

import parity
from tests.user_code import second_batch
from tests.user_code.differential import compare, fresh

pytestmark = pytest.mark.filterwarnings("ignore")


def small(run):
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 2))


@pytest.mark.parametrize("name", second_batch.MODELS)
def test_a_model(name, tmp_path, monkeypatch, registries):
    def plain(run):
        return fresh(second_batch).MODELS[name], torch.optim.Adam

    settings = {"model": parity.model(second_batch.MODELS[name]).__name__, "optimizer": "adam"}
    compare(settings, plain, tmp_path, monkeypatch, restarts=name in second_batch.RESTART)


@pytest.mark.parametrize("name", second_batch.OPTIMIZERS)
def test_an_optimizer(name, tmp_path, monkeypatch, registries):
    def plain(run):
        return small, fresh(second_batch).OPTIMIZERS[name], second_batch.STYLES.get(name, "backward")

    parity.optimizer(second_batch.OPTIMIZERS[name])
    settings = {"model": parity.model(small).__name__, "optimizer": name}
    compare(settings, plain, tmp_path, monkeypatch, restarts=name in second_batch.RESTART)
