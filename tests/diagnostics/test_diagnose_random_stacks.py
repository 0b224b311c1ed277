"""Every quantity against the twin, on seeded random architectures."""

import copy
import random

import pytest
import torch
from diagnostics_twin import (
    EXACT,
    Wired,
    assert_aligned,
    assert_parameters_match,
    cross_entropy,
    squared_error,
    stack_rows_and_ranks,
)
from torch import nn

from parity.diagnostics import diagnose


def activation(rng):
    inplace = rng.random() < 0.5
    return rng.choice(
        [nn.ReLU(inplace), nn.ReLU(inplace), nn.LeakyReLU(0.1, inplace), nn.SiLU(inplace), nn.Tanh(), nn.PReLU()]
    )


def trained_batch_norm(kind, features):
    layer = kind(features)
    for tensor in layer.running_mean, layer.running_var, layer.weight.data, layer.bias.data:
        tensor.uniform_(0.5, 1.5)
    return layer


def convolution(rng, channels):
    groups = rng.choice([1, channels])
    stride = rng.choice([1, 1, 2])
    return nn.Conv2d(
        channels,
        groups * rng.randint(1, 2) if groups > 1 else rng.randint(1, 3),
        rng.choice([1, 3, (1, 3)]),
        stride=stride,
        padding="same" if stride == 1 else (1, 2),
        dilation=rng.choice([1, (1, 2)]),
        groups=groups,
        bias=rng.random() < 0.7,
        padding_mode=rng.choice(["zeros", "circular", "replicate"]),
    )


def random_stack(rng, inputs):
    layers, channels = [], inputs.shape[1]
    for _ in range(rng.randint(0, 2)):
        layers.append(convolution(rng, channels))
        channels = layers[-1].out_channels
        pools = [nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 1, 1), trained_batch_norm(nn.BatchNorm2d, channels)]
        layers += [*rng.sample(pools, rng.randint(0, 1)), activation(rng)]
    layers.append(nn.Flatten())
    width = nn.Sequential(*layers).double().eval()(inputs).shape[1]
    for _ in range(rng.randint(0, 2)):
        layers.append(nn.Linear(width, width := rng.randint(3, 7), bias=rng.random() < 0.7))
        shared = nn.Linear(width, width)
        extras = [[], [nn.Dropout()], [trained_batch_norm(nn.BatchNorm1d, width)], [shared, activation(rng), shared]]
        layers += [*rng.choice(extras), activation(rng)]
    return nn.Sequential(*layers, nn.Linear(width, 3)).double()


@pytest.mark.parametrize("seed", range(40))
def test_every_quantity_equals_the_twin(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    count = rng.randint(1, 7)
    inputs = torch.randn(count, rng.randint(1, 2), 5, 4).double()
    model = random_stack(rng, inputs)
    loss, targets = rng.choice([(cross_entropy, torch.randint(3, (count,))), (squared_error, torch.randn(count, 3))])
    rows, ranks = stack_rows_and_ranks(model, inputs, targets, loss)

    # Wrapped, the model is no longer known to keep the batch first, so its layouts are searched for.
    for candidate, prefix in (model, ""), (Wired(lambda m, x: m.stack(x), stack=model), "stack."):
        result = diagnose(candidate.train(), inputs, targets, loss, chunk_size=rng.choice([None, 1, 3]))

        assert_parameters_match(result, candidate, inputs, targets, loss)
        assert count == 1 or all(reason == "it has no closed form" for reason in result.slow.values())
        activations = {name.removeprefix(prefix): each for name, each in result.activations.items() if name != "model"}
        assert list(activations) == list(rows)
        for name, each in rows.items():
            assert_aligned(activations[name], each, name)
        torch.testing.assert_close(result.ranks, {prefix + name: each for name, each in ranks.items()}, **EXACT)
        torch.testing.assert_close(result.loss, loss(model(inputs), targets), **EXACT)
        torch.testing.assert_close(result.error, list(rows.values())[-1].norm(dim=1), **EXACT)


def test_ranks_see_deficient_layers():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(3, 3, 1), nn.Conv1d(3, 2, 2), nn.Linear(4, 4), nn.Softmax(2), nn.LayerNorm(4, eps=0), nn.Flatten()
    ).double()
    for layer in model[:3]:
        layer.weight.data[0] = 0
    inputs, targets = torch.randn(4, 3, 5).double(), torch.randn(4, 8).double()
    _, ranks = stack_rows_and_ranks(model, inputs, targets, squared_error)

    result = diagnose(model, inputs, targets, squared_error)

    torch.testing.assert_close(result.ranks, ranks, **EXACT)
    assert all(result.ranks[name].max() < 1 for name in "01234")


def test_a_jacobian_too_large_to_decompose_is_named():
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 196, 2))
    result = diagnose(model, torch.randn(2, 32, 14, 14), torch.tensor([0, 1]), cross_entropy)
    assert result.unranked == ("0",)
    assert list(result.ranks) == ["1", "2", "3"]


@pytest.mark.filterwarnings("ignore")
def test_norms_equal_backpacks():
    backpack = pytest.importorskip("backpack")
    torch.manual_seed(0)
    convs = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 5, padding=2), nn.ReLU()]
    model = nn.Sequential(*convs, nn.Flatten(), nn.Linear(8 * 196, 8), nn.ReLU(), nn.Linear(8, 2)).double()
    inputs, targets = torch.randn(32, 1, 14, 14).double(), torch.randint(2, (32,))
    extended = backpack.extend(copy.deepcopy(model))
    with backpack.backpack(backpack.extensions.BatchL2Grad()):
        cross_entropy(extended(inputs), targets).sum().backward()

    result = diagnose(model, inputs, targets, cross_entropy, activations=False, ranks=False)

    for name, parameter in extended.named_parameters():
        torch.testing.assert_close(result.parameters[name].norm, parameter.batch_l2.sqrt(), **EXACT)


@pytest.mark.parametrize("chunk_size", [None, 300])
def test_float32_at_sizes_that_go_through_onednn(chunk_size):
    torch.manual_seed(0)
    shared = nn.Linear(96, 96)
    layers = [nn.Linear(48, 96), nn.SiLU(inplace=True), shared, nn.Tanh(), shared, nn.Linear(96, 64, bias=False)]
    model = nn.Sequential(*layers)
    inputs, targets = torch.randn(600, 48), torch.randn(600, 64)

    result = diagnose(model, inputs, targets, squared_error, chunk_size=chunk_size)
    exact = diagnose(model.double(), inputs.double(), targets.double(), squared_error)

    torch.testing.assert_close(
        (result.cosine, result.ratio, result.activations["input"].cosine),
        (exact.cosine, exact.ratio, exact.activations["input"].cosine),
        rtol=1e-5,
        atol=1e-5,
        check_dtype=False,
    )
    assert not result.slow
    assert not any("forward" in vars(layer) for layer in layers)
