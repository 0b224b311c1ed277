"""The regression task, its network and its optimizer."""

import math

import pytest
import torch
from torch import nn

import parity
from parity.core.run import packable
from parity.errors import UserError
from parity.tasks.surfaces import data as surfaces
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.optimizers.flat import Momentum
from parity.training.pack import Pack
from parity.training.trainer import train_all
from tests.support import one_run, runs, values

CPU = torch.device("cpu")
EXACT = Engine(CPU, torch.float64, width=25)
POINTS = 79 * 79


def data(**settings):
    return surfaces.Surface(one_run(model="mlp", **settings), CPU)


def textbook(name, x, y):
    r = math.hypot(x, y)
    if name == "mexican_hat":
        return math.sin(math.pi * r) / (math.pi * r) if r else 1.0
    if name == "ackley":
        waves = 0.5 * (math.cos(2 * math.pi * x) + math.cos(2 * math.pi * y))
        return -20 * math.exp(-0.2 * math.sqrt(0.5 * (x * x + y * y))) - math.exp(waves) + 20 + math.e
    if name == "cross_in_tray":
        return -0.0001 * (abs(math.sin(x) * math.sin(y) * math.exp(abs(100 - r / math.pi))) + 1) ** 0.1
    if name == "de_jong_5":
        a = [-32, -16, 0, 16, 32]
        return 1 / (0.002 + sum(1 / (i + 1 + (x - a[i % 5]) ** 6 + (y - a[i // 5]) ** 6) for i in range(25)))
    return -(1 + math.cos(12 * r)) / (0.5 * r * r + 2)


@pytest.mark.parametrize(
    ("name", "at", "height"),
    [
        ("mexican_hat", 0, 1),
        ("ackley", 0, 0),
        ("cross_in_tray", 1.34941, -2.0626118708),
        ("de_jong_5", 0, 12.670505813),
        ("drop_wave", 0, -1),
    ],
)
def test_surfaces_have_their_published_values(name, at, height):
    point = torch.tensor(at, dtype=torch.float64)
    assert surfaces.HEIGHTS[name](point, point).item() == pytest.approx(height, abs=1e-9)
    points, heights = surfaces.training_grid(name)
    assert heights[::7].tolist() == pytest.approx([textbook(name, *p) for p in points[::7].tolist()], abs=1e-12)


def test_the_grid_holds_the_axes_exactly():
    points, heights = surfaces.training_grid("cross_in_tray")
    assert (len(points), points.min(), points.max()) == (POINTS, -0.95, 1)
    assert (heights == -0.0001).sum() == 2 * 79 - 1


def test_each_epoch_shows_every_point_once_in_a_new_order():
    inputs, targets = data(surface="ackley").train(0, 2 * POINTS)
    first, second = inputs.split(POINTS)
    assert len(first.unique(dim=0)) == POINTS and torch.equal(first.unique(dim=0), second.unique(dim=0))
    assert not torch.equal(first, second)
    assert torch.allclose(targets, surfaces.ackley(*inputs.T), atol=1e-4)
    assert torch.equal(data(surface="drop_wave").train(POINTS - 3, 9)[0], inputs[POINTS - 3 :][:9])
    assert not torch.equal(data(seed=1).train(0, 9)[0], inputs[:9])


def test_the_streams_share_no_point_and_stay_in_the_square():
    source = data()
    every = torch.cat([source.train(0, POINTS)[0], source.validation(0, 3136)[0], source.test(0, 500)[0]])
    assert len(every.unique(dim=0)) == POINTS + 3136 + 500
    assert every.min() >= -0.95 and every.max() <= 1
    assert torch.equal(source.test(100, 5)[0], every[-400:-395])
    assert source.validation(0, 64)[0].std(0).min() > 0.45


def test_the_sweep_is_the_papers_experiment():
    every = parity.protocol.surfaces.runs()
    assert [len(pack) for pack in packable(every)] == [25] * 5
    assert len({run.name for run in every}) == 125
    assert {(run.train_images, run.lr, run.optimizer, run.eval_images) for run in every} == {
        (100 * POINTS, 0.01, "momentum_0.01", 3136)
    }
    assert every[0].batch_size == 1
    assert [tuple(p.shape) for p in initial_module(every[0]).parameters()][::2] == [(100, 2), (20, 100), (1, 20)]


def test_surfaces_and_shortcuts_start_as_the_same_function():
    points = data().validation(0, 50)[0]
    plain = initial_module(one_run(model="mlp", seed=3))(points)
    assert torch.allclose(initial_module(one_run(model="mlp", seed=3, surface="ackley", residual=True))(points), plain)
    assert not torch.allclose(initial_module(one_run(model="mlp", seed=4))(points), plain)


@pytest.mark.parametrize("remedy", [{}, {"residual": True}, {"width": 2}, {"residual": True, "batch_norm": True}])
def test_the_forecast_counts_the_real_parameters(remedy):
    run = one_run(model="mlp", batch_size=2, **remedy)
    linear = [layer for layer in initial_module(run) if isinstance(layer, nn.Linear)]
    assert run.model_spec.work(run).parameters == sum(p.numel() for layer in linear for p in layer.parameters())


def trained_by_the_book(run):
    network, source = initial_module(run).double(), surfaces.Surface(run, CPU)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.01)
    for step in range(run.steps):
        inputs, targets = source.train(step * run.batch_size, run.batch_size)
        optimizer.zero_grad()
        nn.functional.mse_loss(network(inputs.double())[:, 0], targets.double()).backward()
        optimizer.step()
    return network.eval()


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, "fused single single single"),
        ({"residual": True}, "fused single single single"),
        ({"width": 2, "surface": "ackley", "seed": 1, "lr": 0.01}, "fused single single single"),
        ({"residual": True, "batch_size": 5}, "fused dense dense dense"),
        ({"batch_norm": True, "batch_size": 5}, "plain"),
    ],
)
def test_a_pack_equals_plain_modules_under_torchs_sgd(settings, method):
    axes = {"surface": ["mexican_hat", "de_jong_5"], "seed": [0, 1], "train_images": 150, "evals": 1}
    members = runs(model="mlp", **axes | settings)
    pack = Pack(members, EXACT)
    pack.advance(members[0].steps)
    pack.evaluate()
    assert pack.stepper.method == method
    for number, run in enumerate(members):
        network = trained_by_the_book(run)
        torch.testing.assert_close(
            pack.stepper.weights(number).state_dict, dict(network.state_dict()), atol=1e-8, rtol=0
        )
        inputs, targets = surfaces.Surface(run, CPU).validation(0, 3136)
        loss = nn.functional.mse_loss(network(inputs.double())[:, 0], targets.double()).item()
        assert pack.members[number].result.curve[-1].val_loss == pytest.approx(loss, abs=1e-8)


def test_single_steps_suit_an_image_network_whose_members_share_their_images():
    members = runs(optimizer=["momentum_0.01", "sgd"], lr=0.01, batch_size=1, train_images=12, eval_images=16, evals=2)
    fused, plain = (train_all(members, Engine(CPU, torch.float64, name, width=2)) for name in (None, "plain"))
    for run in members:
        assert fused[run.id].environment["method"].endswith("single single")
        torch.testing.assert_close(values(fused[run.id]), values(plain[run.id]), atol=1e-8, rtol=0)


def test_a_run_goes_on_from_its_snapshot_in_another_pack():
    members = runs(model="mlp", residual=True, seed=[0, 1])
    whole = Pack(members, EXACT)
    whole.advance(20)
    resumed = Pack(members[1:], EXACT)
    resumed.restore(0, whole.snapshot(1))
    for pack in (whole, resumed):
        pack.advance(20)
    torch.testing.assert_close(
        resumed.stepper.weights(0).state_dict, whole.stepper.weights(1).state_dict, atol=1e-12, rtol=0
    )


def test_momentum_leaves_an_unused_parameter_alone():
    used, unused = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))
    used.sum().backward()
    Momentum.general([used, unused], 0.5).step()
    assert (used.tolist(), unused.tolist()) == ([0.5] * 3, [1.0] * 3)


def test_a_surface_is_learnt_and_a_diverging_mate_does_no_harm():
    good, bad = runs(model="mlp", lr=[0.01, 10], train_images=4000, evals=2)
    results = train_all([good, bad], Engine(CPU, width=2))
    assert results[bad.id].state == "diverged"
    assert results[good.id].final.val_loss < 0.005
    assert results[good.id].final.val_accuracy is None and results[good.id].beats_chance is None


def test_batch_norm_without_batches_says_what_to_set():
    with pytest.raises(UserError, match="--set batch_size"):
        runs(model="mlp", batch_norm=True)
