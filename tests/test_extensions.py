"""Editing a user's own model must make new runs, and editing anything else must not."""

import subprocess
import sys

import pytest

import parity
from parity.errors import UserError
from parity.sweep.script import load_script

SCRIPT = '''
import functools
import torch
from torch import nn
import parity
import beside

SCALE = 2
MASK = torch.ones(2000)
OPTIONS = {"bias": True}

class Block(nn.Module):
    gain = 3

    def forward(self, x):
        """Scales."""
        return x * SCALE * self.gain * MASK[:1]

@parity.model(width=4)
def mine(run):
    return nn.Sequential(nn.Flatten(), Block(), beside.activation(), head(run.width), last(2))

def head(width, start=196):
    import lazily
    return nn.Linear(start + lazily.EXTRA, width, **OPTIONS)

last = functools.partial(nn.Linear, 4)

@parity.optimizer
def heavy(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.9)

sweep = parity.Sweep("mine", parity.grid(model=mine, optimizer=[heavy, "adam"], lr=[0.1]))
'''
FILES = {
    "script.py": SCRIPT,
    "beside.py": "from torch import nn\nUNUSED = 1\ndef activation():\n    return nn.Tanh()\n",
    "lazily.py": "EXTRA = 0\n",
}


@pytest.fixture
def ids(tmp_path_factory, registries, monkeypatch):
    def load(old="", new=""):
        folder = tmp_path_factory.mktemp("script")
        assert not old or any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (folder / name).write_text(text.replace(old, new) if old else text)
            sys.modules.pop(name.removesuffix(".py"), None)
        load.folder = folder
        return {run.id for run in load_script(folder / "script.py").runs()}

    monkeypatch.setattr(sys, "path", list(sys.path))
    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nn.Flatten(), ", "nn.Flatten(), nn.ReLU(), "),
        ("SCALE = 2", "SCALE = 5"),
        ("gain = 3", "gain = 4"),
        ("x * SCALE", "x + SCALE"),
        ("start=196", "start=195"),
        ('"bias": True', '"bias": False'),
        ("OPTIONS = ", "MASK[1000] = 0\nOPTIONS = "),
        ("nn.Linear, 4", "nn.Linear, 5"),
        ("nn.Tanh", "nn.GELU"),
        ("EXTRA = 0", "EXTRA = 1"),
        ("width=4", "width=5"),
    ],
)
def test_any_edit_that_reaches_the_model_makes_new_runs(ids, old, new):
    assert not ids() & ids(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("lr=[0.1]", "lr=[0.1, 0.01]"),
        ('"""Scales."""', '"""Other words."""  # and a comment'),
        ("SCALE = 2", "\n\nUNRELATED = 7\nSCALE = (2)"),
        ("UNUSED = 1", "UNUSED = 2"),
    ],
)
def test_other_edits_keep_old_results(ids, old, new):
    assert ids() <= ids(old, new)


def test_editing_an_optimizer_changes_only_its_own_runs(ids):
    assert len(ids() & ids("momentum=0.9", "momentum=0.8")) == 1


def test_ids_are_the_same_when_the_script_runs_as_a_program(ids):
    expected = ids("sweep = ", "def report(): print(*(run.id for run in sweep.runs()))\nsweep = ")
    path = ids.folder / "script.py"
    path.write_text(path.read_text() + "report()")
    assert set(subprocess.check_output([sys.executable, path], text=True).split()) == expected


def test_names_that_are_taken_are_refused(registries):
    def adam(parameters, lr): ...

    with pytest.raises(UserError, match="adam is built in"):
        parity.optimizer(adam)
    with pytest.raises(UserError, match="setting named lr"):
        parity.model(lr=0.1)(adam)


def test_an_error_in_a_script_names_its_line(ids):
    with pytest.raises(UserError, match=r"script.py, line 8: NameError"):
        ids("SCALE = 2", "SCALE = two")
