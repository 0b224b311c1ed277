"""A result depends on the run's settings alone: not on pack-mates, failures around it, or an interruption."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import parity
from parity.core.files import checkpoint_steps, weights_name
from parity.errors import StoreError
from parity.store.store import Store
from parity.tasks.parity_images.data import ParityImages
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.pack import Pack
from parity.training.trainer import train, train_all
from tests.support import one_run, runs, tiny_runs, values
from tests.twin import train_plainly

CPU = Engine(torch.device("cpu"))
OPTIMIZERS = ["ranger", "adam", "sgd"]
CONTROL = {"patch_size": 1, "fc_units": 64, "train_images": 51_200, "eval_images": 500}


def curves(results):
    return {run_id: (result.state, values(result), result.test) for run_id, result in results.items()}


def interrupt(pack, store, evaluations):
    """Trains until the first member has this many evaluations, and leaves checkpoints behind."""
    for updates in train(pack, replace(CPU, width=len(pack)), store, checkpoint_seconds=0):
        if any(len(result.curve) == evaluations for result in updates.values()):
            return


def test_the_curve_holds_the_plain_networks_losses_and_accuracy():
    run = one_run(train_images=330, batch_size=32, evals=3, eval_images=200)
    [result] = train_all([run], replace(CPU, dtype=torch.float64)).values()
    module, losses = train_plainly(run, 11)
    images, labels = ParityImages(run, CPU.device).validation(0, 200)
    outputs = module(images.double())
    assert [point.images for point in result.curve] == [128, 256, 352]
    assert result.final.train_loss == pytest.approx(sum(losses[8:]) / 3, abs=1e-10)
    assert result.final.val_loss == pytest.approx(F.cross_entropy(outputs, labels).item(), abs=1e-10)
    assert result.final.val_accuracy == (outputs.argmax(1) == labels).sum().item() / 200
    assert result.summary.keys() == {"dead_units", "opposed_patterns", "gradient_signal", "probe_size"}


def test_a_network_that_trains_unfused_records_the_same_summary():
    run, exact = one_run(train_images=1600, eval_images=2, evals=1), replace(CPU, dtype=torch.float64)
    fused, plain = (train_all([run], replace(exact, algorithm=way))[run.id] for way in ("direct", "plain"))
    assert plain.environment["method"] == "plain" and plain.summary["probe_size"] == 8
    assert plain.summary == pytest.approx(fused.summary)


def test_a_model_that_cant_be_diagnosed_still_finishes(registries, caplog):
    @parity.model
    def mixing(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 2), nn.BatchNorm1d(2, track_running_stats=False))

    [result] = train_all(runs(model=mixing, train_images=1600, eval_images=2, evals=1), CPU).values()
    assert (result.state, result.summary) == ("finished", {}) and "no diagnostic summary" in caplog.text


@pytest.mark.parametrize("algorithm", ["direct", "unfolded", "separable"])
def test_pack_mates_change_no_digit_even_when_they_diverge(algorithm):
    pack = tiny_runs(conv_layers=2, optimizer=OPTIMIZERS, lr=[1e30, 0.1, 1e-3], seed=[0, 1])
    together = train_all(pack, replace(CPU, width=18, algorithm=algorithm))
    assert curves(together) == curves(train_all(pack[::-1], replace(CPU, width=1, algorithm=algorithm)))
    for run in pack:
        result = together[run.id]
        assert result.state == ("diverged" if run.lr > 1 else "finished")
        assert (result.final is None, result.diverged_at is not None) == (run.lr > 1,) * 2


def test_no_result_looks_done_before_it_has_been_judged():
    """A worker sends the results that it holds at any moment, and the driver never asks again for a done run."""
    held = {}
    for updates in train(tiny_runs(optimizer="sgd", lr=[1e30, 2e30, 1e-3]), replace(CPU, width=3)):
        held |= updates
        assert all(result.beats_chance is not None for result in held.values() if result.done)
    assert sorted(result.state for result in held.values()) == ["diverged", "diverged", "finished"]


def test_a_pack_that_runs_out_of_memory_splits_and_tries_again(monkeypatch):
    pack, steps, widths = tiny_runs(optimizer=OPTIMIZERS, lr=[0.1, 1e-3]), Pack.steps, set()
    expected = curves(train_all(pack, CPU))

    def greedy(self, count):
        widths.add(len(self.members))
        if len(self.members) > 2 and self.step > 8:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return steps(self, count)

    monkeypatch.setattr(Pack, "steps", greedy)
    monkeypatch.setattr("parity.training.train_loop._SECONDS_BETWEEN_SYNCS", 0)
    assert curves(train_all(pack, replace(CPU, width=6))) == expected
    assert widths == {6, 3, 2, 1}


@pytest.mark.parametrize("model", ["cnn", "noisy"])
def test_runs_resume_from_their_checkpoints_in_other_packs(model, tmp_path, registries, monkeypatch):
    @parity.model
    def noisy(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))

    @parity.optimizer
    class Decaying(torch.optim.Adam):
        count = 0

        def step(self):
            self.count += 1
            self.param_groups[0]["lr"] *= np.cos(self.count / 50)
            super().step()

    pack, store = tiny_runs(model=model, optimizer=[*OPTIMIZERS, Decaying], evals=4, train_set=100), Store(tmp_path)
    expected = curves(train_all(pack, CPU))
    interrupt(pack[:2], store, 1)
    interrupt(pack[3:], store, 3)
    assert sorted(checkpoint_steps(store).values()) == [[4], [4], [12]]

    taken, steps = [], Pack.advance
    monkeypatch.setattr(Pack, "advance", lambda self, n: taken.append(n * len(self.members)) or steps(self, n))
    assert curves(train_all(pack, CPU, store)) == expected
    assert sum(taken) == 12 + 12 + 16 + 4


def zero_a_tensor(path):
    weights, content = torch.load(path)["weights"]["0.weight"].numpy().tobytes(), path.read_bytes()
    path.write_bytes(content.replace(weights, bytes(len(weights))))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        zero_a_tensor,
        lambda path: shutil.copy(next(other for other in path.parent.iterdir() if other != path), path),
        lambda path: torch.save(torch.load(path) | {"optimizer": {}}, path),
        lambda path: torch.save(torch.load(path) | {"loss_sum": Trap()}, path),
    ],
    ids=["cut short", "zeroed", "another run's", "incomplete", "holding code"],
)
def test_a_doubtful_checkpoint_is_set_aside_and_costs_only_time(damage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pack, store = tiny_runs(optimizer=OPTIMIZERS), Store(tmp_path)
    interrupt(pack, store, 1)
    damage(victim := tmp_path / store.names("checkpoints")[1])
    content = victim.read_bytes()
    assert curves(train_all(pack, CPU, store)) == curves(train_all(pack, CPU))
    assert [store.read(name) for name in store.names("damaged")] == [content] and not Path("sprung").exists()


def test_a_users_checkpoint_cant_ask_for_a_class_that_the_run_has_no_use_for(tmp_path, registries, caplog):
    @parity.model
    def bent(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 2), nn.Tanh())

    pack, store = tiny_runs(model=bent), Store(tmp_path)
    interrupt(pack, store, 1)
    snapshot = torch.load(path := tmp_path / store.names("checkpoints")[0])
    snapshot["state"]["new"].append(("class", "subprocess", "Popen"))
    torch.save(snapshot, path)
    assert curves(train_all(pack, CPU, store)) == curves(train_all(pack, CPU))
    assert "asks for subprocess.Popen" in caplog.text


def test_a_model_is_tested_as_it_was_at_its_best_evaluation(registries):
    class Fading(nn.Module):
        """Its answers turn round late in training, through an attribute that is in no `state_dict`."""

        steps = 0

        def forward(self, logits):
            self.steps += self.training
            return logits if self.training or self.steps < 300 else -logits

    @parity.model
    def fading(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 2), Fading())

    [result] = train_all(runs(model=fading, patch_size=1, train_images=51_200, eval_images=500, lr=0.01), CPU).values()
    assert result.final.val_accuracy < 0.1 and result.test_accuracy > 0.9


def test_a_store_that_cant_be_written_fails_no_run(tmp_path):
    (tmp_path / "weights").touch()
    with pytest.raises(StoreError, match="can't write weights/"):
        train_all(tiny_runs(model="handcrafted", lr=1e-12), CPU, Store(tmp_path))


def test_the_control_learns_and_keeps_its_weights_while_the_real_task_stays_at_chance(tmp_path):
    control, real = runs(**CONTROL | {"patch_size": [1, 3], "lr": 3e-3})
    results = train_all([control, real], CPU, Store(tmp_path))
    assert results[control.id].beats_chance and results[control.id].test_accuracy > 0.99
    assert results[real.id].beats_chance is False
    assert Store(tmp_path).names("weights") == [weights_name(control.id)]

    module = initial_module(control)
    module.load_state_dict(torch.load(tmp_path / weights_name(control.id)))
    images, labels = ParityImages(control, CPU.device).test(0, 5000)
    assert (module(images).argmax(1) == labels).sum() == results[control.id].test.correct


@pytest.mark.parametrize(("ending", "state"), [(0.0, "finished"), (torch.nan, "diverged")])
def test_a_run_that_learns_and_then_collapses_still_beats_chance(ending, state, registries):
    @parity.optimizer
    class Forgetful(torch.optim.Adam):
        def step(self):
            super().step()
            self.count = getattr(self, "count", 0) + 1
            for parameter in self.param_groups[0]["params"] if self.count > 350 else ():
                parameter.data.fill_(ending)

    [result] = train_all(runs(**CONTROL, conv_layers=0, optimizer=Forgetful, lr=1e-2), CPU).values()
    assert result.state == state and (result.final is None or result.final.val_accuracy == 0.5)
    assert result.beats_chance and result.test.images <= 350 * 128


def test_a_model_of_the_wrong_shape_fails_with_a_plain_message(registries):
    @parity.model
    def ten_classes(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 10))

    [result] = train_all(tiny_runs(model=ten_classes), CPU).values()
    assert result.state == "failed" and "must return shape (batch, 2)" in result.error
