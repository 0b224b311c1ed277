"""Models that break a naive use of hooks. Sizes are all 4, so that no shape gives the batch axis away."""

import copy

import pytest
import torch
from diagnostics_twin import EXACT, Wired, assert_aligned, assert_parameters_match, squared_error
from torch import nn
from torch.nn import functional

from parity.diagnostics import diagnose, summarise


def linear():
    return nn.Linear(4, 4)


def two(wiring):
    return lambda: Wired(wiring, a=linear(), b=linear())


def tied():
    model = nn.Sequential(linear(), nn.Tanh(), linear())
    model[2].weight = model[0].weight
    return model


def tied_to_embedding():
    model = Wired(lambda m, x: m.head(m.table(x.argmax(2)).tanh()), table=nn.Embedding(4, 4), head=linear())
    model.head.weight = model.table.weight
    return model


def frozen():
    return nn.Sequential(linear().requires_grad_(False), nn.ReLU(), linear())


def dead():
    model = nn.Sequential(linear(), nn.ReLU(), linear())
    model[0].bias.data.fill_(-100)
    return model


def hooked():
    model = nn.Sequential(linear(), nn.Tanh(), linear())
    model[0].register_forward_hook(lambda module, arguments, output: output * 3)
    model[2].register_forward_pre_hook(lambda module, arguments: arguments[0] ** 2)
    return model


def private_reference():
    layer = linear()
    weight = layer.weight
    return Wired(lambda m, x: m.layer(x @ weight), layer=layer)


def shared_without_closed_form():
    layer = nn.PReLU()
    return nn.Sequential(layer, linear(), layer)


def routed(model, inputs):
    chosen = inputs[:, 0, 0] > 0
    outputs = torch.zeros_like(inputs)
    outputs[chosen], outputs[~chosen] = model.a(inputs[chosen]), model.b(inputs[~chosen])
    return outputs


def reordered(model, inputs):
    order = inputs[:, 0, 0].argsort()
    return model.b(model.a(inputs[order])[order.argsort()])


def overwritten_input(model, inputs):
    hidden = model.a(inputs)
    outputs = model.b(hidden)
    return outputs + hidden.mul_(2)


class Doubled(nn.Linear):
    def forward(self, inputs):
        return functional.linear(inputs, self.weight * 2, self.bias)


MODELS = {
    "bare layer": linear,
    "tied": tied,
    "tied to an embedding": tied_to_embedding,
    "frozen": frozen,
    "dead": dead,
    "hooked": hooked,
    "private reference": private_reference,
    "shared without a closed form": shared_without_closed_form,
    "unused": two(lambda m, x: m.a(x)),
    "discarded call": two(lambda m, x: (m.a(x), m.b(x @ m.a.weight))[1]),
    "weight used outside": two(lambda m, x: m.b(m.a(x).tanh() @ m.a.weight)),
    "many uses": two(lambda m, x: m.b(sum(m.a(x * scale).tanh() for scale in range(1, 7)))),
    "keyword call": two(lambda m, x: m.b(m.a(input=x))),
    "residual in place": two(lambda m, x: m.b(m.a(x).add_(x).relu_())),
    "overwritten input": lambda: Wired(
        overwritten_input, a=linear(), b=nn.Conv1d(4, 4, 3, padding=1, padding_mode="circular")
    ),
    "batch second": two(lambda m, x: m.b(m.a(x.transpose(0, 1)).tanh()).transpose(0, 1)),
    "batch merged": two(lambda m, x: m.b(m.a(x.flatten(0, 1)).tanh()).view_as(x)),
    "batch interleaved": two(lambda m, x: m.a(x.transpose(0, 1).flatten(0, 1)).view(4, -1, 4).transpose(0, 1)),
    "shared by examples": two(lambda m, x: m.b(x + m.a(torch.eye(4).to(x)))),
    "routed": two(routed),
    "reordered": two(reordered),
    "subclass": lambda: Doubled(4, 4),
    "input overwritten": lambda: nn.Sequential(nn.ReLU(inplace=True), linear()),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(linear()),
    "spectral norm": lambda: nn.utils.spectral_norm(linear()),
    "conv1d": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ConvTranspose1d(4, 4, 1)),
    "conv3d": lambda: Wired(lambda m, x: m.conv(x[:, None, None])[:, 0, 0], conv=nn.Conv3d(1, 1, 3, padding=1)),
    "sparse embedding": lambda: Wired(lambda m, x: m.table(x.argmax(2)), table=nn.Embedding(4, 4, sparse=True)),
    "lstm": lambda: Wired(
        lambda m, x: m.head(m.lstm(x.transpose(0, 1))[0]).transpose(0, 1),
        lstm=nn.LSTM(4, 2, num_layers=2, dropout=0.5, bidirectional=True),
        head=linear(),
    ),
    "transformer": lambda: Wired(
        lambda m, x: m.layer(x.transpose(0, 1)).transpose(0, 1), layer=nn.TransformerEncoderLayer(4, 2, 4, dropout=0.5)
    ),
}


@pytest.fixture
def examples():
    torch.manual_seed(0)
    return torch.randn(8, 4, 4).double(), torch.randn(8, 4, 4).double()


def state(model):
    """Everything that a user could notice."""
    tensors = [*model.parameters(), *model.buffers()]
    return (
        [(id(each), each.requires_grad, each.tolist(), id(each.grad)) for each in tensors],
        [{name: id(value) for name, value in vars(each).items()} for each in model.modules()],
        [(list(each._forward_hooks), list(each._forward_pre_hooks)) for each in model.modules()],
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize("chunk_size", [None, 4, 7])
@pytest.mark.parametrize("name", MODELS)
def test_parameters_equal_the_twin_and_the_model_is_untouched(name, chunk_size, examples):
    model = MODELS[name]().double()
    before, original = state(model), copy.deepcopy(examples)

    result = diagnose(model, *examples, squared_error, chunk_size=chunk_size)
    cheap = diagnose(model, *examples, squared_error, chunk_size=chunk_size, activations=False, ranks=False)

    assert state(model) == before
    torch.testing.assert_close(examples, original, rtol=0, atol=0)
    assert_parameters_match(result, model, *examples, squared_error)
    torch.testing.assert_close((cheap.cosine, cheap.ratio), (result.cosine, result.ratio), **EXACT)
    assert not cheap.activations and not cheap.ranks
    # The check would hide a broken closed form by taking the slow way.
    assert all("no closed form" in reason for reason in (result.slow | cheap.slow).values())


@pytest.mark.parametrize(
    ("name", "layer"),
    [("batch second", "a"), ("batch merged", "a"), ("batch interleaved", "a"), ("transformer", "layer.linear1")],
)
def test_activations_are_found_wherever_the_batch_is(name, layer, examples):
    model = MODELS[name]().double().eval()
    result = diagnose(model, *examples, squared_error, chunk_size=4)

    outputs, rows = [], []
    model.get_submodule(layer).register_forward_hook(lambda module, arguments, output: outputs.append(output))
    for example, target in zip(*examples, strict=True):
        loss = squared_error(model(example[None]), target[None])
        rows.append(torch.autograd.grad(loss, outputs.pop())[0].flatten())
    assert_aligned(result.activations[layer], torch.stack(rows))


@pytest.mark.parametrize("name", ["tied", "many uses", "residual in place", "batch second", "batch merged", "conv3d"])
def test_stock_layers_never_need_the_slow_way(name, examples):
    model = MODELS[name]().double()
    result = diagnose(model, *examples, squared_error, activations=False, ranks=False)
    assert not result.slow


def test_an_activation_that_examples_share_is_left_out(examples):
    result = diagnose(MODELS["shared by examples"]().double(), *examples, squared_error, chunk_size=4)
    assert list(result.activations) == ["input", "b", "model"]


def test_a_loss_may_read_the_weights(examples):
    model = linear().double()

    def loss(outputs, targets):
        return squared_error(outputs, targets) + model.weight.square().sum()

    assert_parameters_match(diagnose(model, *examples, loss), model, *examples, loss)


def test_integer_inputs_and_structured_outputs(examples):
    model = Wired(lambda m, x: {"y": m.head(m.table(x)), "x": x}, table=nn.Embedding(4, 4), head=linear()).double()
    tokens, targets = torch.randint(4, (8, 4)), examples[1]

    def loss(outputs, targets):
        return squared_error(outputs["y"], targets)

    result = diagnose(model, tokens, targets, loss)
    assert "input" not in result.activations
    torch.testing.assert_close(result.error, 2 * result.loss.sqrt())
    assert_parameters_match(result, model, tokens, targets, loss)


@pytest.mark.parametrize("function", [diagnose, summarise])
@pytest.mark.parametrize("fails", [False, True])
def test_a_stateful_model_is_restored(function, fails, examples):
    def wiring(model, inputs):
        model.calls += 1
        model.last = outputs = model.norm(model.layer(inputs)) + torch.rand(4) + model.table(inputs.argmax(2))
        if fails:
            raise KeyError("on purpose")
        return outputs

    model = Wired(wiring, layer=linear().eval(), norm=nn.BatchNorm1d(4), table=nn.Embedding(4, 4, max_norm=0.1))
    model.double().register_buffer("calls", torch.zeros(()))
    gradient = model.layer.weight.grad = torch.ones(4, 4).double()
    before = state(model)

    if fails:
        with pytest.raises(KeyError, match="on purpose"):
            function(model, *examples, squared_error)
    else:
        function(model, *examples, squared_error)

    assert state(model) == before
    assert (gradient == 1).all()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(context):
    model, inputs = tied(), torch.randn(8, 4)
    expected = diagnose(model, inputs, inputs, squared_error)
    with context():
        result = diagnose(model, inputs.clone(), inputs.clone(), squared_error)
    torch.testing.assert_close(result.cosine, expected.cosine)


def test_no_more_than_a_chunk_is_run_at_once(examples, monkeypatch):
    monkeypatch.setattr("parity.diagnostics.batched._CHUNK_BYTES", 8000)
    sizes = []
    model = Wired(lambda m, x: sizes.append(len(x)) or m.layer(x), layer=linear()).double()
    result = diagnose(model, *examples, squared_error)
    assert max(sizes) < len(examples[0])
    assert_parameters_match(result, model, *examples, squared_error)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["tied", "conv1d", "lstm", "transformer"])
def test_a_gpu_agrees_with_the_cpu(name, examples):
    model = MODELS[name]().double()
    expected = diagnose(model, *examples, squared_error)
    result = diagnose(model.cuda(), *examples, squared_error)
    torch.testing.assert_close((result.cosine, result.ratio), (expected.cosine, expected.ratio), **EXACT)
