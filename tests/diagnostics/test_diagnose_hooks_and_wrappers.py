"""Models on which the closed forms, or a batched pass, would give other gradients than a plain loop does."""

import collections
import copy
import dataclasses
import random
import types

import numpy as np
import pytest
import torch
from diagnostics_twin import EXACT, Wired, assert_aligned, assert_parameters_match, parameter_rows, squared_error
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from parity.diagnostics import closed_forms, diagnose, summarise

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|backward hook)")


@pytest.fixture
def examples():
    torch.manual_seed(0)
    return torch.randn(7, 4).double(), torch.randn(7, 4).double()


def stack():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)).double()


def changed(change):
    def build():
        model = stack()
        change(model)
        return model

    return build


def wired(wiring):
    return lambda: Wired(wiring, a=nn.Linear(4, 4), b=nn.Linear(4, 4)).double()


def hooked(tensor, hook):
    tensor.register_hook(hook)
    return tensor


def clamped(gradient):
    return gradient.clamp(-0.2, 0.2)


def shortened(gradient):
    return gradient / gradient.norm().clamp(min=1)


def clamp_in_place(parameter):
    parameter.grad.clamp_(-0.2, 0.2)


def embedding(kind=nn.Embedding, **options):
    def wiring(model, inputs):
        return model.head(model.table((inputs * 2).long() % 3).flatten(1))

    width = 16 if kind is nn.Embedding else 4
    return lambda: Wired(wiring, table=kind(3, 4, **options), head=nn.Linear(width, 4)).double()


def aliased(model, inputs):
    hidden = model.a(inputs)
    model.view(hidden).mul_(2)
    return hidden


def derivative(model, inputs):
    inputs = inputs if inputs.requires_grad else inputs.requires_grad_()
    return torch.autograd.grad(model.b(model.a(inputs).tanh()).sum(), inputs, create_graph=True)[0]


def cached(model, inputs):
    return inputs @ model.cache.setdefault("weight", model.a.weight.tanh())


MODELS = {
    "masked weight": changed(lambda m: m[0].weight.register_hook(lambda g: g * torch.eye(4))),
    "clamped weight": changed(lambda m: m[2].weight.register_hook(clamped)),
    "clamped after accumulating": changed(lambda m: m[2].weight.register_post_accumulate_grad_hook(clamp_in_place)),
    "module backward hook": changed(lambda m: m[2].register_full_backward_hook(lambda _, g, __: (shortened(g[0]),))),
    "module backward pre-hook": changed(lambda m: m[2].register_full_backward_pre_hook(lambda _, g: (g[0] * 3,))),
    "old backward hook": changed(lambda m: m[2].register_backward_hook(lambda _, g, __: tuple(map(clamped, g)))),
    "scaled activation": wired(lambda m, x: m.b(hooked(m.a(x), lambda g: g * 3))),
    "clamped activation": wired(lambda m, x: m.b(hooked(m.a(x), clamped))),
    "shortened output": wired(lambda m, x: hooked(m.b(m.a(x)), shortened)),
    "scaled by the batch": wired(lambda m, x: m.b(hooked(m.a(x), lambda g: g / len(g)))),
    "clamped copy of a weight": wired(lambda m, x: m.b(x @ hooked(m.a.weight * 1, clamped))),
    "embedding by frequency": embedding(scale_grad_by_freq=True),
    "embedding with padding": embedding(padding_idx=0),
    "bag with padding": embedding(nn.EmbeddingBag, padding_idx=0),
    "pruned": changed(lambda m: prune.l1_unstructured(m[0], "weight", 0.5)),
    "orthogonal": changed(lambda m: nn.utils.parametrizations.orthogonal(m[0])),
    "scripted": lambda: torch.jit.script(stack()),
    "scripted layer": lambda: nn.Sequential(torch.jit.script(stack()), stack()),
    "checkpoint": wired(lambda m, x: m.b(checkpoint(lambda x: m.a(x).relu(), x, use_reentrant=False))),
    "reentrant checkpoint": wired(lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=True)),
    "derivative in the forward pass": wired(derivative),
    "view overwritten": lambda: Wired(aliased, a=nn.Linear(4, 4), view=nn.Unflatten(1, (2, 2))).double(),
    "input read by NumPy": wired(lambda m, x: m.a(torch.from_numpy(np.sin(x.numpy())))),
}


@pytest.mark.parametrize("chunk_size", [None, 1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_those_of_a_plain_loop(name, chunk_size, examples):
    model = MODELS[name]()
    result = diagnose(model, *examples, squared_error, chunk_size=chunk_size, ranks=chunk_size is None)
    assert_parameters_match(result, model, *examples, squared_error)
    torch.testing.assert_close(result.error, 2 * result.loss.sqrt())


@pytest.mark.parametrize("name", MODELS)
def test_the_summary_is_that_of_a_plain_loop(name, examples):
    model = MODELS[name]()
    found = summarise(model, *examples, squared_error)["gradient_signal"]
    rows = torch.cat(list(parameter_rows(model, *examples, squared_error).values()), 1)
    assert found == pytest.approx(float(len(rows) * rows.mean(0).square().sum() / rows.var(0).sum()))


@pytest.mark.parametrize(
    ("name", "slow"),
    [
        ("masked weight", ["0.weight"]),
        ("embedding by frequency", ["table.weight"]),
        ("scaled activation", []),
        ("checkpoint", []),
        ("reentrant checkpoint", []),
    ],
)
def test_only_the_parameters_that_need_it_take_the_slow_way(name, slow, examples):
    assert list(diagnose(MODELS[name](), *examples, squared_error).slow) == slow


def test_a_wrong_closed_form_is_caught(examples, monkeypatch):
    right = closed_forms._factored_moments
    monkeypatch.setattr(closed_forms, "_factored_moments", lambda *given: (right(*given)[0] * 1.01, right(*given)[1]))
    model = stack()
    result = diagnose(model, *examples, squared_error)
    assert result.slow == dict.fromkeys(["0.weight", "2.weight"], "the fast way differed from autograd")
    assert_parameters_match(result, model, *examples, squared_error)


def test_a_close_fit_is_not_taken_for_a_wrong_closed_form():
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 2)), torch.randn(64, 8)
    assert not diagnose(model, inputs, model(inputs) + 1e-5 * torch.randn(64, 2), squared_error).slow


def test_activations_are_clipped_as_for_an_example_alone(examples):
    model = wired(lambda m, x: m.b(hooked(m.a(x), shortened)))()
    inputs, targets = examples
    rows = torch.stack([shortened(row) for row in 2 * (model(inputs) - targets) @ model.b.weight]).detach()
    assert_aligned(diagnose(model, *examples, squared_error).activations["a"], rows)


@pytest.mark.parametrize(
    ("register", "hook"),
    [
        (nn.modules.module.register_module_forward_hook, lambda module, inputs, output: output.sin()),
        (nn.modules.module.register_module_full_backward_pre_hook, lambda module, g: (clamped(g[0]),)),
    ],
)
def test_global_hooks(register, hook, examples):
    model = stack()
    with register(hook):
        assert_parameters_match(diagnose(model, *examples, squared_error), model, *examples, squared_error)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_hook_that_trains_takes_no_step(by_hand, examples):
    model = stack()
    untouched, optimizer = copy.deepcopy(model), torch.optim.Adam([model[0].weight])

    def step(parameter):
        parameter.data.sub_(parameter.grad) if by_hand else optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    model[0].weight.register_post_accumulate_grad_hook(step)
    result = diagnose(model, *examples, squared_error)
    assert not optimizer.state and torch.equal(model[0].weight, untouched[0].weight)
    assert_parameters_match(result, untouched, *examples, squared_error)


def test_what_a_forward_pass_leaves_behind_is_removed(examples):
    model = wired(lambda m, x: cached(m, x) @ hooked(m.b.weight, lambda g: g * 2))()
    model.cache = {}
    scale = torch.ones((), requires_grad=True)
    result = diagnose(model, *examples, lambda out, z: scale * squared_error(out, z), chunk_size=3)
    assert not model.cache and not model.b.weight._backward_hooks and scale.grad is None
    plain = Wired(lambda m, x: x @ m.a.weight.tanh() @ hooked(m.b.weight * 1, lambda g: g * 2), a=model.a, b=model.b)
    assert_parameters_match(result, plain, *examples, squared_error)


@pytest.mark.parametrize("cache", [None, True])
def test_a_weight_used_twice_under_autocast(cache, examples):
    def wiring(model, inputs):
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cache):
            return model.b(model.a(inputs).tanh() @ model.a.weight).float()

    model, (inputs, targets) = wired(wiring)().float(), (each.float() for each in examples)
    result = diagnose(model, inputs, targets, squared_error)
    assert list(result.slow) == ["a.weight"]
    for name, rows in parameter_rows(model, inputs, targets, squared_error).items():
        torch.testing.assert_close(result.parameters[name].norm, rows.norm(dim=1), rtol=0.02, atol=0)


def test_compiled_models_run_uncompiled(examples):
    def backend(graph, inputs):
        raise AssertionError("nothing should be compiled")

    model = stack()
    expected = diagnose(model, *examples, squared_error)
    model[0].compile(backend=backend)
    for compiled in model, torch.compile(model, backend=backend), nn.Sequential(torch.compile(model, backend=backend)):
        result = diagnose(compiled, *examples, squared_error)
        assert not result.slow and len(result.ranks) == 3
        torch.testing.assert_close(result.network.cosine, expected.network.cosine)
    assert model[0]._compiled_call_impl is not None


@pytest.mark.parametrize("wrapper", ["script", "checkpoint"])
def test_dead_units_are_seen_inside_wrappers(wrapper, examples):
    inner = stack()
    inner[0].bias.data = torch.tensor([-100.0, 100, 100, 100]).double()
    model = Wired(lambda m, x: checkpoint(m.inner, x, use_reentrant=True), inner=inner)
    if wrapper == "script":
        model = torch.jit.script(inner.append(nn.Tanh()).append(nn.Tanh()))
        for _ in range(3):  # by now TorchScript has merged the operators
            model(examples[0])
    assert summarise(model, *examples, squared_error)["dead_units"] == 0.25


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    logits: torch.Tensor
    note: str = ""


class ModelOutput(collections.OrderedDict):
    def __getattr__(self, name):
        return self[name]


@pytest.mark.parametrize(
    ("box", "unbox"),
    [
        (Frozen, lambda out: out.logits),
        (lambda y: ModelOutput(logits=y, hidden=[y.sin()]), lambda out: out.logits),
        (lambda y: types.SimpleNamespace(inner=[Frozen(y)]), lambda out: out.inner[0].logits),
        (lambda y: torch.distributions.Normal(y, 1, validate_args=False), lambda out: out.loc),
        (lambda y: lambda: y, lambda out: out()),
    ],
)
def test_outputs_may_be_in_any_container(box, unbox, examples):
    model = stack()
    expected = diagnose(model, *examples, squared_error)
    result = diagnose(Wired(lambda m, x: box(m.a(x)), a=model), *examples, lambda out, z: squared_error(unbox(out), z))
    assert not result.slow
    torch.testing.assert_close((result.error, result.network.dot), (expected.error, expected.network.dot), **EXACT)


def test_a_model_may_return_its_own_losses(examples):
    model = wired(lambda m, x: squared_error(m.a(x), x))()
    result = diagnose(model, *examples, lambda losses, _: losses)
    assert not result.slow and result.error.tolist() == [1] * 7


def test_a_hook_in_the_loss_is_noticed_on_a_plain_stack(examples):
    def loss(outputs, targets):
        return squared_error(hooked(outputs * 1, shortened), targets)

    model = stack()
    expected = summarise(Wired(lambda m, x: hooked(m.a(x), shortened), a=model), *examples, squared_error)
    assert summarise(model, *examples, loss) == pytest.approx(expected)


def test_a_model_that_fails_on_a_batch_of_one(examples):
    model = wired(lambda m, x: m.a(x).squeeze().softmax(1))()
    model.a.bias.register_hook(clamped)
    result = diagnose(model, *examples, squared_error, chunk_size=2)
    assert list(result.slow) == ["a.bias"]
    model.wiring = lambda m, x: m.a(x).softmax(1)
    assert_parameters_match(result, model, *examples, squared_error)


@pytest.mark.parametrize("wiring", [lambda m, x: m.a(x.view(1, 4)), lambda m, x: m.a(x / x.norm())])
def test_chunks_of_one_suit_a_model_that_is_written_for_one_example(wiring, examples):
    model = wired(wiring)()
    assert_parameters_match(diagnose(model, *examples, squared_error, chunk_size=1), model, *examples, squared_error)


def test_mixing_is_refused_even_if_no_gradient_shows_it(examples):
    with pytest.raises(ValueError, match="rest of its batch"):
        diagnose(wired(lambda m, x: m.a(x - x.mean(0).detach()))(), *examples, squared_error)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(4), nn.InstanceNorm2d(4, affine=True)])
@pytest.mark.parametrize("count", [1, 3])
def test_torchs_fault_in_a_batch_of_one_is_avoided(norm, count):
    torch.manual_seed(0)
    head = nn.Linear(4, 2)
    model = Wired(lambda m, x: m.head(m.norm(x).flatten(2).mT).flatten(1), norm=norm, head=head).double().eval()
    inputs, targets = torch.randn(count, 4, 3, 3).double(), torch.randn(count, 18).double()
    with norm.bias.register_hook(lambda gradient: gradient):
        result = diagnose(model, inputs, targets, squared_error, chunk_size=1)
    rows = (2 * (model(inputs) - targets).view(count, 9, 2) @ head.weight).sum(1).detach()
    assert_aligned(result.parameters["norm.bias"], rows)


@pytest.mark.parametrize("room", [2**25, 0])
def test_a_random_model_is_described_on_one_draw(room, examples, monkeypatch):
    monkeypatch.setattr("parity.diagnostics.one_by_one.MOST_NUMBERS", room)
    model = wired(lambda m, x: m.a(functional.dropout(x) + np.random.rand() + random.random()))()
    result = diagnose(model, *examples, squared_error, chunk_size=3)
    torch.testing.assert_close(result.network.dot.mean(), result.network.mean_norm**2)
    torch.testing.assert_close(result.parameters["a.bias"].norm, 2 * result.loss.sqrt())


def test_a_model_that_cannot_be_repeated_is_refused_if_it_needs_two_passes(examples, monkeypatch):
    monkeypatch.setattr("parity.diagnostics.one_by_one.MOST_NUMBERS", 0)
    own = random.Random(0)
    with pytest.raises(ValueError, match="another loss each time"):
        diagnose(wired(lambda m, x: m.a(x + own.random()))(), *examples, squared_error)
