"""One worker through hundreds of packs; then the store that they leave, with its last record cut short."""

import json
import os
import shutil
import tempfile

import pytest

from tests.system.support import count, outcomes, parity, records

pytestmark = pytest.mark.slow
PACKS = 300
SCRIPT = f"""
import glob, json, os
import psutil, torch
import parity

@parity.optimizer
def spy(parameters, lr):
    if next(iter(parameters := list(parameters))).shape[0] % 25 == 0:
        paths = glob.glob(os.environ["TMPDIR"] + "/**", recursive=True)
        with open(os.environ["SPY"], "a") as file:
            print(json.dumps([os.getpid(), psutil.Process().memory_info().rss, len(paths)]), file=file)
    return torch.optim.SGD(parameters, lr)

tiny = dict(train_images=64, batch_size=32, eval_images=16, evals=2, conv_layers=0, fc_layers=1)
sweep = parity.Sweep("many", parity.grid(optimizer=spy, fc_units=range(1, {PACKS + 1}), **tiny), follow_up_trials=0)
"""


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    folder = tmp_path_factory.mktemp("life")
    (folder / "many.py").write_text(SCRIPT)
    # Short, or Ray's files would go to /tmp instead.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        parity(
            *("run", folder / "many.py", "--store", folder / "store", "--checkpoint-seconds", 0.1),
            env=os.environ | {"TMPDIR": scratch, "SPY": str(folder / "spy")},
            preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:]),
        )
        yield folder, [name for name in os.listdir(scratch) if name.startswith("parity")]


def test_a_worker_reused_for_hundreds_of_packs_stays_flat_and_leaves_no_pile(life):
    folder, left = life
    pids, memory, files = zip(*map(json.loads, (folder / "spy").read_text().splitlines()), strict=True)
    assert count(folder / "store", "finished") == PACKS and len(pids) == PACKS // 25 and len(set(pids)) == 1
    print(f"worker memory {memory[1] / 1e6:.1f} to {memory[-1] / 1e6:.1f} MB; files {files[1]} to {files[-1]}")
    assert memory[-1] - memory[1] < 10e6 and files[-1] - files[1] < 20
    assert left == [] and not list(folder.glob("store/checkpoints/*")) and len(list(folder.glob("store/*/*"))) < 40


def test_a_last_record_cut_short_is_named_and_trained_again(life, tmp_path):
    store = shutil.copytree(life[0] / "store", tmp_path / "store")
    whole, before = outcomes(store), records(store)
    last = max(store.glob("ledger/*.jsonl"))
    last.write_bytes(last.read_bytes()[:-40])
    status = parity("status", "--store", store, "--json")
    assert f"{last.name} has 1 record(s) cut short" in status.stderr
    assert json.loads(status.stdout)["finished"] == PACKS - 1

    parity("run", life[0] / "many.py", "--store", store, env=os.environ | {"TMPDIR": str(tmp_path), "SPY": os.devnull})
    assert outcomes(store) == whole
    assert sum(record.updated != before[run_id].updated for run_id, record in records(store).items()) == 1
    assert parity("status", "--store", store).stderr == ""
