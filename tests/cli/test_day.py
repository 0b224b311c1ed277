"""A researcher's day with a transformer and an optimizer of their own. This process stands in for Ray's workers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from parity.core.files import checkpoint_steps
from parity.store.ledger import Ledger
from parity.store.lock import claim
from parity.store.store import Store
from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train, train_all

CPU = Engine(torch.device("cpu"), width=2)
SCRIPT = """\
import torch
from torch import nn

import parity


class Encoder(nn.Module):
    def __init__(self, channels, width, depth, heads):
        super().__init__()
        self.embed = nn.Conv2d(channels, width, 4, stride=2)
        self.position = nn.Parameter(0.02 * torch.randn(36, width))
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, depth)
        self.out = nn.Linear(width, 2)

    def forward(self, images):
        tokens = self.embed(images).flatten(2).transpose(1, 2) + self.position
        return self.out(self.encoder(tokens).mean(1))


@parity.model(width=8, depth=1, heads=2)
def tiny_vit(run):
    return Encoder(run.channels, run.width, run.depth, run.heads)


@parity.optimizer
class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                mean = self.state[p].setdefault("mean", torch.zeros_like(p))
                p.sub_(mean.lerp(p.grad, 0.1).sign(), alpha=group["lr"])
                mean.lerp_(p.grad, 0.01)


grid = parity.grid(model=tiny_vit, optimizer=[Lion, "adam"], lr=[3e-3], seed=[0, 1], patch_size=1,
                   train_images=128, batch_size=16, eval_images=20, evals=2)
sweep = parity.Sweep("vit", grid)

if __name__ == "__main__":
    parity.main(sweep)
"""


@pytest.fixture
def write(parity, registries, tmp_path):
    def write(old="", new=""):
        assert old in SCRIPT
        (tmp_path / "mine.py").write_text(SCRIPT.replace(old, new, 1))

    return write


def work(interrupt=False):
    """Trains what the ledger lacks, and returns how many runs that was."""
    sweep = load_script(Path("mine.py"))
    with claim(store := Store("mlruns"), "test"):
        ledger = Ledger(store)
        ledger.enrol(sweep.name, sweep.runs())
        todo = [run for run in sweep.runs() if not ledger.is_done(run)]
        if interrupt:
            next(news for news in train(todo[:1], CPU, store, 0) if checkpoint_steps(store))
        else:
            for run_id, result in train_all(todo, CPU, store).items():
                ledger.report(run_id, result)
        ledger.save()
    return len(todo)


def test_the_day(parity, write, tmp_path, recwarn):
    write()
    assert "4 runs of 1 architecture, 0 done" in parity("plan", "mine.py") and not parity.warnings
    assert work(interrupt=True) == 4 and "4 pending" in parity("status", "vit") and work() == 4

    write("seed=[0, 1]", "seed=[0, 1, 2]")
    assert "6 runs of 1 architecture, 4 done" in parity("plan", "mine.py") and work() == 2
    status = parity("status", "mine.py")
    assert "Each has width=8 depth=1 heads=2" in status and not parity.warnings
    best, worst = re.search(r"^([0-9a-f]{8}) .*^The worst: (\w+)", status, re.DOTALL | re.MULTILINE).groups()
    for run_id in (best, worst):
        assert "Remedy" in parity("diagnose", run_id, "--sweep", "mine.py", "--images", 20, "--out", "new/why.html")
    assert best != worst and not [warning for warning in recwarn if "performance drop" in str(warning.message)]

    write("dropout=0.1", "dropout=0.0")
    assert "0 done" in parity("plan", "mine.py") and "keeps its 6 earlier runs" in parity.warnings
    assert "`parity run` trains it" in parity("status", "mine.py", "--current", code=2)
    assert work() == 4
    assert parity("status", "mine.py", "--where", "optimizer=lion").count("model_code=") == 5
    assert "2 runs, as the script is now" in parity.warnings
    assert "differ in model_code" in parity("table", "vit", "--columns", "optimizer", code=2)

    parity("export", "mine.py", "--current", "--out", "runs.json")
    rows = json.loads((tmp_path / "runs.json").read_text())
    mean = 50 * sum(row["val_accuracy"] for row in rows if row["optimizer"] == "Lion")
    assert "Wrote 2 rows" in parity("table", "mine.py", "--current", "--out", "paper/table.tex") and len(rows) == 4
    assert re.search(rf"^Lion & {mean:.2f} \$\\pm\$ [\d.]+ \(2\)", Path("paper/table.tex").read_text(), re.MULTILINE)


def line_of(text):
    return f"mine.py, line {SCRIPT[: SCRIPT.index(text)].count(chr(10)) + 1}: "


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parameters, lr):", "parameters, lr, beta):", "is called as Lion(parameters, lr), and can't be"),
        ("tiny_vit(run)", "tiny_vit()", "is called as tiny_vit(run)"),
        ("@parity.optimizer", "@parity.optimizer(beta=0.9)", "is called as Lion(parameters, lr, beta)"),
        ("parity.grid", "parity.gird", "did you mean grid?"),
        ('"adam"]', '"loin"]', "did you mean Lion?"),
        ("heads):", "heads)", f"{line_of('heads):')}SyntaxError"),
        ('if __name__ == "__main__":\n    ', "", "put it under `if __name__"),
        ("import parity", "import parity; raise SystemExit", f"{line_of('import parity')}this ends the program"),
    ],
)
def test_a_script_that_cant_work_is_refused_in_a_line(parity, write, tmp_path, old, new, message):
    write(old, new)
    error = parity("run", "mine.py", code=2)
    assert message in error and error.count("\n") == 1 and not (tmp_path / "mlruns").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Linear(width, 2)", "Linear(width, 10)", "must return shape (batch, 2)"),
        ("randn(36", "randn(49", f"{line_of('tokens =')}RuntimeError: The size of tensor"),
        ("run.width", "run.widht", "did you mean width?"),
        ("patch_size=1", "patch_size=1, heads=[2, 3]", "tiny_vit with width=8 depth=1 heads=3 fails"),
        (".mean(1))", ".mean(1)), tokens", "returns a tuple"),
        ("def step", "def setp", "the optimizer Lion fails a trial step on this CPU:\n  it has no method `step`"),
    ],
)
def test_code_that_fails_in_training_is_warned_of_by_the_plan(parity, write, old, new, message):
    write(old, new)
    parity("plan", "mine.py")
    assert message in parity.warnings and parity.warnings.count("Warning") == 1 and "Traceback" not in parity.warnings


def test_a_trial_step_that_kills_its_process_leaves_the_command_alone(parity, write):
    write("    def step(self):\n", "    def step(self):\n        __import__('os')._exit(9)\n")
    assert "4 runs" in parity("plan", "mine.py")


def test_a_script_run_by_python_ends_its_traceback_with_the_cause(tmp_path):
    (tmp_path / "mine.py").write_text("import parity\nparity.grid(lr=[])")
    done = subprocess.run([sys.executable, tmp_path / "mine.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "UserError: lr has no values" in done.stderr.splitlines()[-1]
