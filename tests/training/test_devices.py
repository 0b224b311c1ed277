"""The GPU's code paths, as far as they can be checked without one."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from parity.tasks.parity_images.data import ParityImages
from parity.tasks.parity_images.layouts import paper_layouts
from parity.training import pack as pack_module
from parity.training.engine import Engine
from parity.training.fused import spectral
from parity.training.instance import Instance, instances
from parity.training.pack import Pack
from parity.training.trainer import train_all
from tests.support import one_run, tiny_runs, values

MIXED = {"optimizer": ["ranger", "adam", "sgd"], "lr": [1e-2, 1e-3]}


@pytest.mark.parametrize("algorithm", ["direct", "unfolded", "spectral", "separable", "palette", "plain"])
def test_a_step_stays_on_its_device_and_never_waits_for_a_value(algorithm, monkeypatch):
    """Fake tensors refuse to mix devices, and have no values that the host could wait for."""
    shape = {"kernel_size": 1, "pre_attention": True} if algorithm == "palette" else {"head": "max"}
    pack = tiny_runs(conv_layers=2, optimizer=MIXED["optimizer"], train_set=50, seed=[0, 1], **shape)
    # Made for real, as on a GPU host; only what is then put on the device is fake.
    built, _ = [instances([run], torch.device("cpu"))[0] for run in pack], paper_layouts(3)
    monkeypatch.setattr(pack_module, "instances", lambda *_: built)
    monkeypatch.setattr(Instance, "active", lambda _: nullcontext())
    monkeypatch.setattr(spectral, "transforms", spectral.transforms.__wrapped__)
    # Without CUDA, torch can't even pretend to run its backward pass, but any second device shows a mix-up.
    device = torch.device("meta")
    engine = Engine(device, algorithm=algorithm, compute=None if algorithm == "plain" else torch.bfloat16)
    # A module can't be moved among fake tensors. Tensors on the meta device are as strict, if less exact.
    with nullcontext() if algorithm == "plain" else FakeTensorMode(allow_non_fake_inputs=True):
        trainer = Pack(pack, engine)
        stepper = trainer.stepper
        optimizers = [loop.stepping.optimizer for loop in stepper.loops] if algorithm == "plain" else stepper.optimizers
        optimizers[0].steps = 4
        losses = trainer.steps(2)
    assert losses.shape == (2, len(pack)) and losses.device == device
    for optimizer in optimizers:
        held = [*optimizer.parameters, *(b for buffers in optimizer.buffers.values() for b in buffers)]
        assert {(tensor.device, tensor.dtype) for tensor in held} == {(device, torch.float32)}


def test_images_of_any_size_are_made_on_their_device_without_waiting_for_a_value():
    run, device = one_run(patches=5, image_size=20, label_noise=0.1, train_set=50), torch.device("meta")
    images, labels = ParityImages(run, device).train(40, 30)
    assert (images.shape, labels.shape, images.device, labels.device) == ((30, 1, 20, 20), (30,), device, device)


def faithful(action):
    output = action().clone()
    return lambda: output.copy_(action()), output


def stale(action):
    """Like a graph that was recorded with its inputs baked in."""
    return lambda: None, action().clone()


def broken(action):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("recorder", "trusted"), [(faithful, True), (stale, False), (broken, False)])
def test_a_graph_is_used_only_if_it_matches_the_plain_step(recorder, trusted):
    pack, engine = tiny_runs(**MIXED | {"lr": [1e30, 1e-3]}), Engine(torch.device("cpu"), width=6)
    expected, found = train_all(pack, engine), train_all(pack, replace(engine, recorder=recorder))
    for run in pack:
        assert values(found[run.id]) == values(expected[run.id])
        assert found[run.id].environment["method"].endswith("graph") == trusted
