"""The package can grow by a folder, and importing it changes nothing."""

import os
import shutil
import subprocess
import sys

import torch

import parity
from parity.core.registry import task_label
from parity.sweep.expansion import varied
from tests.support import one_run
from tests.system.support import ROOT

MODEL = """
from torch import nn
from parity.core.specs import Model
SPECS = [Model("slope", lambda run: nn.Linear(1, 2), task="sign")]
"""
TASK = """
import torch, parity
from parity.core.result import ACCURACY
from parity.core.specs import DataShape, Task
from parity.core.training_settings import ANY_TASK
from parity.tasks.losses import CrossEntropy, accuracy
x = torch.linspace(-1, 1, 100)[:, None]
split = x, (x[:, 0] > 0).long()
data = lambda run: parity.Data(split, split, loss=CrossEntropy(), metrics={"accuracy": accuracy}, objective=ACCURACY)
SPECS = [Task("sign", data, overrides=ANY_TASK, shape=lambda run: DataShape((1,), 2))]
"""
TRAIN = """
import torch, parity
from parity.training.engine import Engine
from parity.training.trainer import train_all
runs = parity.Sweep("new", parity.grid(model="slope", optimizer="adam", lr=0.1, batch_size=8, train_images=800)).runs()
[result] = train_all(runs, Engine(torch.device("cpu"))).values()
assert result.final and result.final.val_accuracy > 0.9, result
"""
IMPORT = """
import logging, os, signal, sys, warnings, torch, numpy
def state():
    hooks = sys.excepthook, signal.getsignal(signal.SIGINT), list(sys.meta_path), list(sys.path)
    logs = list(logging.root.handlers), logging.root.level, list(warnings.filters)
    return hooks, logs, dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist()
before = state()
from parity import *
for was, now in zip(before, state()):
    assert was == now, (was, now)
"""


def python(code, cwd):
    env = os.environ | {"PYTHONPATH": str(cwd)}
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_new_built_in_task_or_model_is_one_folder(tmp_path):
    shutil.copytree(ROOT / "parity", tmp_path / "parity")
    for folder, code in (("models/slope", MODEL), ("tasks/sign", TASK)):
        (tmp_path / "parity" / folder).mkdir()
        (tmp_path / "parity" / folder / "__init__.py").write_text(code)
    python(TRAIN, tmp_path)


def test_importing_changes_nothing_global():
    python(IMPORT, ROOT)


def test_a_users_setting_with_a_name_of_the_images_makes_no_control(registries):
    @parity.model(patch_size=7, patches=4)
    def vit(run):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(196, run.patches), torch.nn.Linear(4, 2))

    run = one_run(model=vit)
    assert task_label(run.settings) == task_label(varied(run, {"seed": 1}).settings) == "The paper's task"
    assert task_label(one_run(model=vit, image_size=14, label_noise=0.1).settings) == "Control with label_noise=0.1"
