"""Every fast path against the plain module and the reference optimizer."""

import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import parity
from parity.compute import matmul
from parity.models.layers import GlobalMax
from parity.training.engine import Engine
from parity.training.fused.blueprint import ALGORITHMS, WeightedPart, blueprint, pointwise_layers
from parity.training.pack import Pack
from parity.training.tracing import module_work, work_of
from tests.support import runs
from tests.twin import assert_follows, train_plainly

EXACT = Engine(torch.device("cpu"), torch.float64)
MIXED = {"optimizer": ["ranger", "adam", "sgd"], "lr": [1e-2, 1e-4], "batch_size": 6}


@pytest.mark.parametrize("kernel_size", [1, 3, 5, 7])
def test_each_algorithm_follows_the_plain_network_for_40_steps_packed_and_alone(kernel_size):
    pack = runs(conv_layers=3, kernel_size=kernel_size, kernels=4, fc_layers=1, fc_units=8, **MIXED)
    twins = [train_plainly(run, 40) for run in pack]
    for algorithm in (
        ["dense", "direct", "unfolded", "palette"]
        if kernel_size == 1
        else ["direct", "unfolded", "spectral", "separable"]
    ):
        engine = replace(EXACT, algorithm=algorithm)
        together = Pack(pack, engine)
        assert algorithm in together.stepper.method
        assert_follows(together, twins)
        for run, twin in list(zip(pack, twins, strict=True))[::2]:
            assert_follows(Pack([run], engine), [twin])


@pytest.mark.parametrize("seed", range(10))
def test_random_architectures_follow_too(seed):
    pick = random.Random(seed).choice
    choices = {
        "conv_layers": range(4),
        "kernel_size": [1, 3, 5, 9],
        "kernels": [1, 3, 5],
        "fc_layers": range(3),
        "fc_units": [1, 7],
        "head": ["flatten", "max", "sum"],
        "pre_attention": [False, True],
        "encoding": ["centered", "raw"],
        "train_set": ["unlimited", 20],
        "batch_size": [4, 5],
    }
    chosen = {name: pick(values) for name, values in choices.items()}
    pack = runs(**chosen, optimizer=["radam", pick(["ranger", "adam", "sgd"])], lr=1e-4, seed=[seed, 99])
    engine = replace(EXACT, algorithm=pick([*ALGORITHMS, "plain"]))
    assert_follows(Pack(pack, engine), [train_plainly(run, 40) for run in pack])


@pytest.mark.parametrize("encoding", ["centered", "raw", "handcrafted"])
@pytest.mark.parametrize("pre_attention", [False, True])
def test_pointwise_networks_see_each_colour_once_and_still_follow(encoding, pre_attention):
    shown = {"encoding": encoding, "pre_attention": pre_attention, "patch_size": 2 + pre_attention, "seed": [0, 1]}
    pack = runs(conv_layers=2, kernel_size=1, kernels=5, fc_layers=int(pre_attention), batch_size=6, lr=1e-4, **shown)
    together = Pack(pack, EXACT)
    source = together.members[0].source
    assert "palette" in together.stepper.method
    pixels = source.draw("train", 0, 500)[0].movedim(1, 3).flatten(0, 2)
    assert sorted(pixels.unique(dim=0).tolist()) == sorted(source.colours.tolist())
    assert_follows(together, [train_plainly(run, 40) for run in pack])


def test_a_wide_spectral_layer_ignores_what_its_padding_holds(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda self, *shape: self.new_full(shape, torch.nan))
    torch.manual_seed(0)
    part = WeightedPart("conv", (3, 3, 256, 256), (3, 3, 256), first=False)
    flat, (inputs, upstream) = torch.randn(2, part.size), torch.randn(2, 2, 256, 3, 3, 256)
    found = []
    for algorithm in ("direct", "separable"):
        gradients = torch.zeros_like(flat)
        layer = ALGORITHMS[algorithm](*part.split(flat), *part.split(gradients), False)
        layer.prepare()
        found.append([layer.forward(inputs, True), layer.backward(upstream), gradients])
    for exact, mine in zip(*found, strict=True):
        assert (mine - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize("algorithm", ["spectral", "separable"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
def test_spectral_convolution_keeps_exact_zeros_that_adam_would_magnify(algorithm, dtype, tolerance):
    torch.manual_seed(0)
    inputs, upstream = torch.zeros(2, 1, 8, 14, 14, 4)
    inputs[:, :, :3, :3], upstream[:, :, 3:6, 3:6] = torch.rand(2, 1, 8, 3, 3, 4)
    part = WeightedPart("conv", (5, 5, 4, 4), (14, 14, 4), first=False)
    flat, gradients = torch.randn(1, part.size), torch.empty(1, part.size)
    part.split(flat)[1].zero_()
    layer = ALGORITHMS[algorithm](*part.split(flat.to(dtype)), *part.split(gradients), False)
    layer.prepare()
    found = [layer.forward(inputs.to(dtype), True), layer.backward(upstream.to(dtype)), part.split(gradients)[0]]

    inputs, weight = inputs.double().requires_grad_(), part.split(flat)[0].double().requires_grad_()
    outputs = F.conv2d(inputs[0].movedim(3, 1), part.as_in_module(weight[0]), padding=2).movedim(1, 3)[None]
    for mine, exact in zip(found, [outputs, *torch.autograd.grad(outputs, [inputs, weight], upstream)], strict=True):
        assert (exact == 0).any() and (mine[exact == 0] == 0).all()
        assert (mine - exact).norm() < tolerance * exact.norm()


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_matmuls_are_right_in_any_layout_on_either_engine(onednn, seed, monkeypatch):
    if onednn and not matmul.onednn_is_exact():
        pytest.skip("oneDNN would round to bfloat16 on this processor")
    monkeypatch.setattr(matmul, "onednn_is_faster", lambda: onednn)
    chance = random.Random(seed)
    rows, inner, columns = chance.sample([chance.choice([9, 50]), 130, chance.choice([700, 9000])], 3)

    def factor(*shape):
        count = chance.choice([1, 2])
        layouts = [torch.randn(count, *shape), torch.randn(count, *shape[::-1]).mT]
        return chance.choice([*layouts, torch.randn(count, shape[0], shape[1] + 3)[..., 3:]])

    left, right = factor(rows, inner), factor(inner, columns)
    expected = left.double() @ right.double()
    bias = chance.choice([None, torch.randn(len(expected), columns)])
    out = chance.choice([None, torch.empty(len(expected), rows, columns), torch.empty(len(expected), columns, rows).mT])
    found = matmul.batched_matmul(left, right, bias, out)
    assert out is None or found is out
    assert (found - expected - (0 if bias is None else bias[:, None])).norm() < 1e-5 * expected.norm()
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


def test_an_engine_that_rounds_to_bfloat16_is_never_chosen(monkeypatch):
    exact = torch.bmm
    monkeypatch.setattr(torch, "bmm", lambda left, right: exact(left.bfloat16().float(), right))
    assert not matmul.onednn_is_exact() and not matmul.onednn_is_faster.__wrapped__()


def test_a_users_layer_sees_torchs_precision_as_the_user_left_it(monkeypatch):
    class Curious(nn.Identity):
        pass

    monkeypatch.setattr(matmul, "onednn_is_faster", lambda: True)
    with matmul.fastest_engine(nn.Sequential(nn.Linear(2, 2), Curious()), torch.device("cpu")):
        assert torch.get_float32_matmul_precision() == "highest"
    with matmul.fastest_engine(nn.Sequential(nn.Linear(2, 2)), torch.device("cpu")):
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"


@pytest.mark.parametrize("kernel_size", [1, 7])
def test_a_users_optimizer_is_planned_for_the_plain_module_that_it_trains(kernel_size, registries):
    @parity.optimizer
    def own(parameters, lr):
        return torch.optim.SGD(parameters, lr)

    (run,) = runs(conv_layers=2, kernel_size=kernel_size, kernels=512, fc_units=64, optimizer=own)
    assert work_of(run)[:3] == module_work(run)[:3]


def test_a_stack_that_ends_by_flattening_has_no_dense_layer_to_work_by_colour():
    module = nn.Sequential(nn.Conv2d(1, 2, 1), GlobalMax(), nn.Flatten())
    assert pointwise_layers(blueprint(module, (1, 14, 14))) == 0


@pytest.mark.parametrize(
    "layers", [(1, 1, 32, 128), (1, 3, 8, 8), (2, 7, 32, 8), (0, 1, 8, 128)], ids=lambda layers: str(layers)
)
def test_a_member_gets_the_same_digits_in_a_pack_as_alone(layers):
    shape = dict(zip(["conv_layers", "kernel_size", "kernels", "fc_units"], layers, strict=True))
    pack, engine = runs(**shape, lr=[1e-3, 1e-4, 1e-5]), Engine(torch.device("cpu"))
    together, alone = Pack(pack, engine), Pack(pack[1:2], engine)
    assert torch.equal(together.steps(2)[:, 1], alone.steps(2)[:, 0])
    assert torch.equal(together.stepper.networks.gradients[1], alone.stepper.networks.gradients[0])


@pytest.mark.parametrize("algorithm", ["direct", "unfolded", "separable"])
def test_float32_and_bfloat16_gradients_are_close_to_float64_at_a_real_size(algorithm):
    def gradients(**engine):
        pack = Pack(runs(conv_layers=2, kernel_size=5, kernels=16, fc_units=64), replace(EXACT, **engine))
        pack.steps(1)
        assert pack.stepper.networks.parameters(0)[0].dtype == pack.engine.dtype
        return pack.stepper.networks.gradients.double()

    exact = gradients(algorithm="direct")
    assert (gradients(algorithm=algorithm, dtype=torch.float32) - exact).norm() < 1e-3 * exact.norm()
    mixed = gradients(algorithm=algorithm, dtype=torch.float32, compute=torch.bfloat16)
    assert (mixed - exact).norm() < 0.15 * exact.norm()


def test_a_module_that_fusing_would_change_is_trained_as_it_stands():
    def stack(*layers):
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 4), *layers, nn.Linear(4, 2))

    frozen, hooked, twice = stack(), stack(), nn.Linear(4, 4)
    frozen[1].weight.requires_grad_(False)
    hooked[1].register_forward_hook(lambda module, inputs, output: 2 * output)
    dilated = nn.Sequential(nn.Conv2d(1, 1, 3, padding="same", dilation=2), *stack())
    assert blueprint(stack(nn.ReLU()), (1, 14, 14))
    for module in (frozen, hooked, dilated, stack(twice, twice), stack(nn.Tanh()), stack(nn.Linear(4, 4, bias=False))):
        assert blueprint(module, (1, 14, 14)) is None
