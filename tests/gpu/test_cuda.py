"""What only a real GPU can show. Needs torch and pytest, and neither Ray, MLflow nor Optuna."""

import io
import itertools
from dataclasses import replace

import pytest
import torch
from torch import nn

import parity
from parity import protocol
from parity.sweep.declaration import Sweep
from parity.tasks.parity_images.data import ParityImages
from parity.training.engine import Engine
from parity.training.pack import Pack
from parity.training.trainer import train_all
from tests.support import one_run, runs, tiny_runs, values
from tests.twin import assert_follows, train_plainly

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
OPTIMIZERS = ["ranger", "adam", "sgd"]


@pytest.fixture
def engine():
    return Engine.on("cuda")


@pytest.mark.parametrize(
    "changes", [{}, {"pre_attention": True, "train_set": 1000}, {"patches": 5, "image_size": 20, "label_noise": 0.1}]
)
def test_images_are_the_same_as_on_a_cpu(changes):
    here, there = (
        ParityImages(one_run(**changes), torch.device(device)).train(777, 5000) for device in ("cpu", "cuda")
    )
    assert all(torch.equal(mine, theirs.cpu()) for mine, theirs in zip(here, there, strict=True))


@pytest.mark.parametrize(
    ("algorithm", "kernel_size"),
    [("palette", 1), *itertools.product(["direct", "unfolded", "spectral", "separable"], [1, 3, 5, 7])],
)
def test_each_algorithm_follows_the_plain_network_through_a_graph(algorithm, kernel_size, engine):
    pack = runs(conv_layers=2, kernel_size=kernel_size, optimizer=["adam", "sgd", "radam"], batch_size=8)
    trainer = Pack(pack, replace(engine, dtype=torch.float64, compute=torch.float64, algorithm=algorithm))
    assert_follows(trainer, [train_plainly(run, 40) for run in pack])
    assert trainer.stepper.method.endswith("graph")


def test_ranger_takes_the_same_steps_as_on_a_cpu(engine):
    pack, exact = runs(optimizer="ranger", batch_size=8), {"dtype": torch.float64, "compute": torch.float64}
    here, there = (Pack(pack, replace(each, **exact)).steps(40).cpu() for each in (Engine.on("cpu"), engine))
    assert (here - there).abs().max() < 1e-8


def test_a_step_never_waits_for_the_device(engine):
    trainer = Pack(runs(conv_layers=2, optimizer=OPTIMIZERS, train_set=500), engine)
    trainer.steps(2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.steps(12)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize("algorithm", ["direct", "spectral"])
def test_a_diverging_member_leaves_the_others_alone(algorithm, engine):
    pack = tiny_runs(conv_layers=2, optimizer=OPTIMIZERS, lr=[1e30, 1e-4], precision="float32")
    together, alone = (train_all(pack, replace(engine, width=width, algorithm=algorithm)) for width in (6, 1))
    for run in pack:
        assert together[run.id].state == ("diverged" if run.lr > 1 else "finished")
        for mine, theirs in zip(values(together[run.id]), values(alone[run.id]), strict=True):
            assert mine[:3] == pytest.approx(theirs[:3], abs=1e-3)


DEEPER = {"conv_layers": 2, "kernel_size": 5, "kernels": 64}


@pytest.mark.parametrize(("model", "algorithm"), [({}, None), (DEEPER, "direct"), (DEEPER, "spectral")])
def test_mixed_precision_learns_the_control_as_float32_does(model, algorithm, engine):
    pack = runs(**model, fc_units=64, patch_size=1, train_images=204_800, precision=["mixed", "float32"])
    results = [train_all([run], replace(engine, algorithm=algorithm))[run.id] for run in pack]
    assert [result.test_accuracy > 0.99 for result in results] == [True, True]
    assert results[1].environment["effective_precision"] == "float32"


@pytest.mark.parametrize("precision", ["mixed", "float32"])
def test_the_recipe_solves_the_task_in_either_precision(precision, engine):
    pack = Sweep("solve", protocol.recipe.set(precision=precision, seed=[0, 1, 2])).runs()
    assert [result.test_accuracy > 0.99 for result in train_all(pack, engine).values()] == [True] * 3


@pytest.mark.parametrize("model", ["lstm", "resnet18", "handcrafted"])
def test_other_families_train(model, engine):
    if model == "resnet18":
        pytest.importorskip("timm")
    [result] = train_all(tiny_runs(model=model, lr=1e-6), engine).values()
    assert result.state == "finished", result.traceback


@pytest.mark.parametrize(("model", "method"), [("cnn", "fused"), ("pooled_cnn", "plain")])
def test_a_users_tensors_train_as_on_a_cpu(model, method, engine, registries):
    @parity.task
    def noise(run):
        inputs, labels = torch.randn(96, 3, 6, 9, generator=torch.Generator().manual_seed(0)), torch.arange(96) % 10
        return parity.Data((inputs[:64], labels[:64]), (inputs[64:80], labels[64:80]), (inputs[80:], labels[80:]))

    [run] = runs(task=noise, model=model, batch_size=8, train_images=160, evals=2)
    exact = {"dtype": torch.float64, "compute": torch.float64}
    here, there = (train_all([run], replace(each, **exact))[run.id] for each in (Engine.on("cpu"), engine))
    assert there.state == "finished", there.traceback
    assert there.environment["method"].startswith(method)
    torch.testing.assert_close(values(there), values(here), atol=1e-6, rtol=0)


def test_a_users_model_resumes_with_its_buffers_and_its_random_stream(engine, registries):
    @parity.model
    def noisy(run):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))

    pack, saved = tiny_runs(model=noisy, precision="float32"), io.BytesIO()
    whole = Pack(pack, engine)
    whole.advance(5)
    torch.save(whole.snapshot(0), saved)
    expected, resumed = whole.steps(5), Pack(pack, engine)
    resumed.restore(0, torch.load(io.BytesIO(saved.getvalue()), map_location="cpu", weights_only=True))
    torch.testing.assert_close(resumed.steps(5), expected)
    torch.testing.assert_close(resumed.stepper.weights(0).state_dict, whole.stepper.weights(0).state_dict)


def test_a_pack_that_outgrows_the_card_splits(engine):
    pack = tiny_runs(kernels=512, fc_units=512, optimizer="adam", lr=[1e-4, 2e-4, 3e-4, 4e-4, 5e-4, 6e-4])
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        results = train_all(pack, replace(engine, width=6))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert [result.state for result in results.values()] == ["finished"] * 6
