"""The example scripts reach what they promise."""

import sys

import pytest
import torch

from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all
from tests.system.support import ROOT


@pytest.fixture
def results(registries, monkeypatch):
    def train(name, **where):
        path = ROOT / "sweeps" / f"{name}.py"
        assert len(path.read_text().splitlines()) < 40
        return list(train_all(load_script(path).runs(where=where), Engine(torch.device("cpu"))).values())

    monkeypatch.setattr(sys, "path", list(sys.path))
    return train


def test_the_digits_reach_97_percent(results):
    found = results("digits", width=[256], lr=[0.01], weight_decay=[0.1])
    assert len(found) == 3 and all(result.test_accuracy >= 0.97 and result.beats_chance for result in found)


def test_the_regression_comes_close_to_its_noise(results):
    [result] = results("regression", lr=[0.1], momentum=[0.9], seed=[0])
    # Noise with a deviation of 0.1 has a mean absolute value of 0.08.
    assert result.goal == ("val_mae", False) and 0.07 < result.scores["test_mae"] < 0.1


def test_sparse_parity_sits_at_chance_and_then_jumps(results):
    [result] = results("sparse_parity", seed=[0])
    curve = [point.val_accuracy for point in result.curve]
    assert max(curve[:10]) < 0.57 and sum(0.6 < accuracy < 0.99 for accuracy in curve) <= 3
    assert result.test_accuracy == 1
