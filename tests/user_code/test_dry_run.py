"""The driver never runs a user's model, so one that exits, crashes or hangs costs only its own runs."""

import os
import sys

import pytest
import torch

from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all

SCRIPT = """\
import ctypes, itertools, os, sys, time
import torch
from torch import nn
import parity

CACHE = {}

class Offset(nn.Module):
    def forward(self, x):
        return x + CACHE.setdefault("offset", torch.ones(196))

@parity.model(width=4)
def mine(run):
    with open(os.path.join(os.path.dirname(__file__), "builders"), "a") as file:
        print(os.getpid(), file=file)
    if run.width == 13:
        TROUBLE
    return nn.Sequential(nn.Flatten(), Offset(), nn.Linear(196, run.width), nn.Linear(run.width, 2))

sweep = parity.Sweep("mine", parity.grid(model=mine, width=[4, 13, 5], train_images=16, batch_size=4, eval_images=2))
"""


@pytest.mark.parametrize(
    ("trouble", "message", "trains_here"),
    [
        ("sys.exit()", "mine.py, line 17: the code ended its process with SystemExit", True),
        ("ctypes.string_at(0)", "its process ended with SIGSEGV", False),
        ("time.sleep(10**6)", "it hangs while being built", True),
    ],
)
def test_one_architecture_in_trouble_is_named(trouble, message, trains_here, parity, registries, tmp_path, monkeypatch):
    monkeypatch.setenv("PARITY_PATIENCE", "0.7" if "hangs" in message else "60")
    (tmp_path / "mine.py").write_text(SCRIPT.replace("TROUBLE", trouble))
    assert "3 runs" in parity("plan", "mine.py")
    assert "mine with width=13 fails" in parity.warnings and message in parity.warnings
    assert parity.warnings.count("Warning") == 1
    assert str(os.getpid()) not in (tmp_path / "builders").read_text().split()
    if trains_here:
        results = train_all(load_script(tmp_path / "mine.py").runs(), Engine(torch.device("cpu"))).values()
        assert [result.state for result in results] == ["finished", "failed", "finished"]
        assert message in list(results)[1].error


def test_code_that_cant_resume_is_named_beforehand(parity, registries, tmp_path):
    # The count lives in a library's module, which no checkpoint holds.
    hidden = "x * vars(itertools).setdefault('scales', itertools.count(1)).__next__()"
    (tmp_path / "mine.py").write_text(SCRIPT.replace('x + CACHE.setdefault("offset", torch.ones(196))', hidden))
    parity("plan", "mine.py", "--where", "width=4")
    assert "can't resume from a checkpoint: it takes other steps" in parity.warnings
    assert not hasattr(sys.modules["itertools"], "scales")
