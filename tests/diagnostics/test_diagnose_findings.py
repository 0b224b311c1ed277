"""The findings drawn from the gradients, the summary, and bad input."""

import math

import pytest
import torch
from diagnostics_twin import EXACT, Wired, cosine_and_ratio, cross_entropy, parameter_rows, squared_error
from torch import nn

from parity.diagnostics import diagnose, summarise


def diagnose_at_zero(inputs, targets):
    """For y = wx at w = 0, an example's gradient is −2 × target × x."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    return diagnose(model, torch.tensor(inputs)[:, None], torch.tensor(targets)[:, None], squared_error)


def test_bullies_and_the_worst_and_best():
    result = diagnose_at_zero([1.0] * 5, [30.0, -12.0, -0.5, -20.0, 7.5])  # the mean target is 1
    assert result.bullies().tolist() == [3, 1]
    assert result.bullies(min_ratio=15).tolist() == [3]
    assert result.worst(2).tolist() == [0, 3]
    assert result.best().tolist() == [2, 4, 1, 3, 0]
    assert result.relative_error.tolist() == pytest.approx([1, 12 / 30, 0.5 / 30, 20 / 30, 7.5 / 30])


def test_dividing_out_the_error_leaves_the_sensitivity():
    result = diagnose_at_zero([1.0, 1.0, 2.0], [1.0, 4.0, 1.0])
    assert result.network.ratio.tolist() == pytest.approx([3 / 7, 12 / 7, 6 / 7])
    assert result.ratio_without_error().tolist() == pytest.approx([6 / 7, 6 / 7, 12 / 7])


def test_a_gradient_has_vanished_only_if_there_was_an_error():
    result = diagnose_at_zero([0.0, 1.0, 1.0], [1.0, 0.0, 1.0])
    assert result.vanished().tolist() == [True, False, False]
    assert result.vanished(result.activations["input"]).tolist() == [True, False, True]
    assert result.network.cosine.tolist() == [0, 0, 1]


def test_gradients_that_cancel():
    result = diagnose_at_zero([1.0, 1.0, 1.0], [1.0, -1.0, 0.0])
    assert result.network.cosine.tolist() == [0, 0, 0]
    assert result.network.ratio.tolist() == [math.inf, math.inf, 0]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("chunk_bytes", [2**30, 2**14])
def test_the_summary_equals_the_twin(functional, chunk_bytes, monkeypatch):
    monkeypatch.setattr("parity.diagnostics.batched._CHUNK_BYTES", chunk_bytes)
    torch.manual_seed(0)
    conv, hidden, head = nn.Conv2d(1, 4, 3), nn.Linear(16, 6), nn.Linear(6, 2)
    conv.bias.data[0] = hidden.bias.data[:2] = -100
    if functional:
        model = Wired(lambda m, x: m.c(m.b(m.a(x).relu().flatten(1)).relu()), a=conv, b=hidden, c=head).double()
    else:
        model = nn.Sequential(conv, nn.ReLU(inplace=True), nn.Flatten(), hidden, nn.ReLU(), head).double()
    inputs, targets = torch.randn(24, 1, 4, 4).double(), torch.randint(2, (24,))
    rows = torch.cat(list(parameter_rows(model, inputs, targets, cross_entropy).values()), 1)
    first = conv(inputs).relu()
    peaks = torch.cat([first.amax((0, 2, 3)), hidden(first.flatten(1)).relu().amax(0)])

    assert summarise(model, inputs, targets, cross_entropy) == pytest.approx(
        {
            "dead_units": float((peaks == 0).double().mean()),
            "opposed_patterns": float((cosine_and_ratio(rows)[0] < 0).double().mean()),
            "gradient_signal": float(rows.mean(0).square().sum() / (rows.var(0).sum() / len(rows))),
        },
        rel=EXACT["rtol"],
    )


def test_the_signal_is_about_one_for_noise_and_large_for_a_learnable_task():
    torch.manual_seed(0)
    model = nn.Linear(200, 2)
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    inputs = torch.randn(1024, 200)
    assert 0.7 < summarise(model, inputs, torch.randint(2, (1024,)), cross_entropy)["gradient_signal"] < 1.3
    assert summarise(model, inputs, (inputs[:, 0] > 0).long(), cross_entropy)["gradient_signal"] > 3


def test_a_diverged_model_gives_nan_and_no_exception():
    model = Wired(lambda m, x: m.b(m.a(x).relu()), a=nn.Linear(2, 4), b=nn.Linear(4, 2))
    model.a.weight.data.fill_(math.nan)
    inputs = torch.randn(4, 2)
    summary = summarise(model, inputs, inputs, squared_error)
    result = diagnose(model, inputs, inputs, squared_error)
    assert math.isnan(summary["gradient_signal"]) and math.isnan(summary["opposed_patterns"])
    assert result.network.cosine.isnan().all() and result.ranks["a"].isnan().all()


def test_an_elementwise_layer_with_no_finite_slope_has_no_rank():
    inputs = torch.tensor([[1.0, math.nan], [1.0, 2.0]])
    result = diagnose(nn.Sequential(nn.Tanh(), nn.Linear(2, 2)), inputs, torch.zeros(2, 2), squared_error)
    assert result.ranks["0"].tolist() == pytest.approx([math.nan, 1], nan_ok=True)


def test_a_large_layer_keeps_its_digits_in_float32():
    torch.manual_seed(0)
    model, inputs = nn.Linear(2**13, 2**10, bias=False), torch.randn(2, 2**13)
    targets = torch.randn(2, 2**10)
    result = diagnose(model, inputs, targets, squared_error, activations=False, ranks=False)
    mean = (model(inputs) - targets).detach().double().T @ inputs.double()
    assert not result.slow
    assert float(result.network.mean_norm) == pytest.approx(float(mean.norm()), rel=2e-5)


def test_half_precision_is_summed_in_float32():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4)).bfloat16()
    inputs = torch.randn(16, 4).bfloat16()
    result = diagnose(model, inputs, inputs, squared_error)
    expected = diagnose(model.float(), inputs.float(), inputs.float(), squared_error)
    torch.testing.assert_close(result.cosine, expected.cosine, rtol=0, atol=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": torch.relu}, "must be an nn.Module"),
        ({"model": nn.ReLU()}, "no parameter"),
        ({"model": nn.LazyLinear(2)}, "not initialised"),
        ({"model": nn.BatchNorm1d(2, track_running_stats=False)}, "no running statistics"),
        ({"model": Wired(lambda m, x: m.a(x - x.mean(0)), a=nn.Linear(2, 2))}, "rest of its batch"),
        ({"inputs": [[1.0, 2.0]]}, "must be a tensor"),
        ({"inputs": torch.zeros(0, 2)}, "at least one example"),
        ({"targets": torch.zeros(3, 2)}, "4 inputs but 3 targets"),
        ({"loss": nn.MSELoss()}, "one value per example"),
        ({"loss": lambda outputs, targets: outputs.argmax(1).float()}, "no gradient"),
        ({"chunk_size": 0}, "positive integer"),
    ],
)
def test_bad_input_is_explained(change, message):
    good = {"model": nn.Linear(2, 2), "inputs": torch.randn(4, 2), "targets": torch.randn(4, 2), "loss": squared_error}
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(**good | change)


def test_a_summary_needs_two_examples():
    with pytest.raises(ValueError, match="two examples"):
        summarise(nn.Linear(2, 2), torch.ones(1, 2), torch.ones(1, 2), squared_error)
