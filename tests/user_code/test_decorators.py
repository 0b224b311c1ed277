"""Declaring a model or an optimizer, and sending it to a worker."""

import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn

import parity
from parity.analysis.export import columns
from parity.core.result import Result
from parity.errors import UserError
from parity.store.ledger import Record
from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all
from tests.support import TINY, one_run, runs, values

CPU = Engine(torch.device("cpu"))


def test_models_whose_names_differ_only_in_case_stay_apart(registries):
    @parity.model
    def net(run): ...

    @parity.model
    def Net(run): ...

    assert [run.model for run in runs(model=[net, Net])] == ["net", "Net"]


def test_names_that_are_taken_are_refused(registries):
    def adam(parameters, lr): ...
    def one_layer(run): ...

    for taken in ("lr", "BatchSize", "model_code", "steps"):
        with pytest.raises(UserError, match=f"setting named {taken}"):
            parity.model(**{taken: 1})(one_layer)
    with pytest.raises(UserError, match="needs a name"):
        parity.optimizer(lambda parameters, lr: None)
    with pytest.raises(UserError, match="optimizer can't be 'adam': decorate it"):
        runs(optimizer=adam)


def test_a_users_name_wins_over_a_built_in_one_but_not_in_the_papers_grids(registries):
    before = {run.id for run in parity.protocol.demo.runs()}

    @parity.model(weight_decay=0.5, schedule="mine", patches=7, task="sorting")
    def cnn(run):
        assert (run.weight_decay, run.schedule, run.patches, run.task) == (0.5, "mine", 7, "sorting")
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 2))

    @parity.model
    def twin(run):
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 2))

    pack = runs(model=["cnn", twin], **TINY)
    shadowing, plain = train_all(pack, CPU).values()
    assert shadowing.state == "finished" and values(shadowing) == values(plain)

    @parity.optimizer
    def adam(parameters, lr):
        return torch.optim.SGD(parameters, lr)

    assert "optimizer_code" in one_run(optimizer="adam").settings and "optimizer_code" not in one_run().settings
    assert {run.id for run in parity.protocol.demo.runs()} == before


def test_an_optimizer_gets_its_settings_and_the_run_by_name(registries):
    @parity.optimizer(momentum=0.9, nesterov=False)
    def mine(weights, momentum, run, lr):
        assert run.nesterov is False and run.batch_size == 32
        return torch.optim.SGD(weights, lr, momentum)

    @parity.optimizer
    def twin(weights, rate):
        return torch.optim.SGD(weights, rate, 0.5)

    first, other, last = train_all(runs(optimizer=[mine, twin], momentum=[0.5, 0.9], **TINY), CPU).values()
    assert first.state == "finished" and values(first) == values(last) != values(other)
    with pytest.raises(UserError, match=r"called as forgetful\(parameters, lr, momentum\)"):

        @parity.optimizer(momentum=0.9)
        def forgetful(parameters, lr): ...


def test_no_setting_of_a_users_model_can_hide_behind_a_column_of_the_export(registries):
    @parity.model(seconds=7, state="calm", host="mine")
    def clashing(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 2))

    run = one_run(model=clashing, **TINY)
    table = columns([Record(run.id, run.name, run.settings, ["test"], train_all([run], CPU)[run.id])])
    assert [table[f"setting_{name}"] for name in ("seconds", "state", "host")] == [[7], ["calm"], ["mine"]]
    assert table["state"] == ["finished"]
    assert columns([Record(run.id, run.name, run.settings, ["test"], Result())])["setting_host"] == ["mine"]


def test_layers_that_live_in_the_script_or_size_themselves_train_the_same_each_time(registries):
    shared = nn.Conv2d(1, 2, 3)

    @parity.model
    def borrower(run):
        return nn.Sequential(shared, nn.Flatten(), nn.LazyLinear(2))

    run = one_run(model=borrower, **TINY)
    first, second = (train_all([run], CPU)[run.id] for _ in range(2))
    assert first.state == "finished" and values(first) == values(second)


def test_a_mistake_in_a_file_that_a_model_imports_late_is_named(tmp_path, registries, monkeypatch):
    (tmp_path / "broken_part.py").write_text("SIZE = 1\nSIZE += undefined")
    monkeypatch.syspath_prepend(tmp_path)

    @parity.model
    def mine(run):
        import broken_part

        return broken_part.SIZE

    with pytest.raises(UserError, match=r"broken_part\.py, line 2: NameError"):
        runs(model=mine)


WORKER = """
import pickle, sys
run = pickle.load(sys.stdin.buffer)
program = run.shipment.open()
with program.active():
    print(program.functions["model"](run))
"""


def test_a_worker_that_lacks_the_files_and_the_variables_gets_them_as_they_were(tmp_path, registries, monkeypatch):
    files = {
        "script.py": "import os, parity, torch, parts.far\nparts.far.SIZE += 1\n"
        "torch.set_default_dtype(torch.float64)\n"
        "@parity.model\ndef mine(run):\n    from parts.near import size\n"
        "    return size(), os.environ['DEPTH'], torch.ones(1).dtype\n"
        "sweep = parity.Sweep('mine', parity.grid(model=mine))",
        "parts/near.py": "import unused\ndef size():\n    from .far import SIZE\n    return SIZE",
        "parts/far.py": "SIZE = 1234",
        "unused.py": "",
    }
    for name, text in files.items():
        (path := tmp_path / "head" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    with monkeypatch.context() as driver:
        driver.setattr(sys, "path", list(sys.path))
        driver.setenv("DEPTH", "7")
        try:
            sent = pickle.dumps(*load_script(tmp_path / "head/script.py").runs())
        finally:
            torch.set_default_dtype(torch.float32)
    shutil.rmtree(tmp_path / "head")
    assert subprocess.check_output([sys.executable, "-c", WORKER], input=sent) == b"(1235, '7', torch.float64)\n"
