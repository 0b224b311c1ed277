"""`Sweep.run` with real Ray: from a script, and from the cells of a real Jupyter kernel."""

import subprocess
import sys
import time

import pytest
from jupyter_client.manager import start_new_kernel

pytestmark = pytest.mark.slow
DECLARE = """
import torch, parity
from torch import nn

@parity.task
def signs(run):
    x = torch.randn(20_000, 8, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long()
    return parity.Data(train=(x[:18_000], y[:18_000]), validation=(x[18_000:], y[18_000:]))

@parity.model(width=8)
def net(run):
    return nn.Sequential(nn.Linear(8, run.width), nn.ReLU(), nn.Linear(run.width, 2))

grid = parity.grid(task=signs, model=net, optimizer="adam", lr=0.01, batch_size=32, train_images=3200)
"""
TWICE = """
import os, signal

def global_state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), handlers, os.getcwd(), torch.get_num_threads(), torch.get_rng_state().tolist()

before = global_state()
assert len(parity.Sweep("signs", grid, follow_up_trials=0).run("store")) == 1
results = parity.Sweep("signs", grid.set(width=[8, 16]), follow_up_trials=0).run("store")
for was, now in zip(before, global_state()):
    assert was == now, (was, now)
inputs, labels = results.examples(best := results.best())
accuracy = (results.classify(best, inputs) == labels.numpy()).mean()
assert len(results) == 2 and 0.9 < accuracy and abs(accuracy - results.runs().val_accuracy.max()) < 1e-6
"""


def test_a_script_runs_two_sweeps_and_is_left_as_it_was(tmp_path):
    (tmp_path / "twice.py").write_text(DECLARE + TWICE)
    done = subprocess.run([sys.executable, "twice.py"], cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("1 run to train") == 2


def test_a_notebook_shows_progress_stops_cleanly_and_runs_again(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def cell(code, interrupt_when=lambda: False):
        """Returns the name and the text of the cell's error, if any, and the kinds of message that it sent."""
        request, error, kinds, stopping = client.execute(code), None, set(), False
        deadline = time.monotonic() + 150
        while time.monotonic() < deadline:
            if not stopping and (stopping := interrupt_when()):
                manager.interrupt_kernel()
            if not client.iopub_channel.socket.poll(100):
                continue
            message = client.get_iopub_msg()
            if message["parent_header"].get("msg_id") != request:
                continue
            kinds.add(message["msg_type"])
            if message["msg_type"] == "error":
                error = message["content"]["ename"], message["content"]["evalue"]
            if message["content"].get("execution_state") == "idle":
                return error, kinds
        raise TimeoutError(code)

    try:
        assert cell(DECLARE)[0] is None
        endless = "parity.Sweep('long', grid.set(train_images=10**9)).run('store', checkpoint_seconds=0.5)"
        error, _ = cell(endless, lambda: any(tmp_path.glob("store/checkpoints/*.pt")))
        assert error == ("KeyboardInterrupt", "")
        error, kinds = cell("results = parity.Sweep('short', grid, follow_up_trials=0).run('store')")
        assert error is None and "update_display_data" in kinds
        assert cell("assert results.model(results.best())[0].out_features == 8")[0] is None
        assert cell("assert sorted(parity.load('store').runs().state) == ['finished', 'pending']")[0] is None
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
