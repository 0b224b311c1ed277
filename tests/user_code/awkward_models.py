"""Small models that are ordinary PyTorch, and that a trainer can get wrong. Each is a function of a run."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import random
import threading

import numpy as np
import timm.layers
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint

MODELS = {}
# These hold something that no checkpoint can, so they start again after an interruption.
RESTART = {"running_generator"}


def case(build):
    MODELS[build.__name__] = build
    return build


def stack(*middle, first=None):
    return nn.Sequential(nn.Flatten(), first or nn.Linear(196, 8), *middle, nn.Linear(8, 2))


class Apply(nn.Module):
    """Calls `function(self, x)`, and holds whatever else it is given."""

    def __init__(self, function, **held):
        super().__init__()
        self.function = function
        for name, value in held.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def counting(self):
    self.count += self.training
    return self.count


@case
def fusable(run):
    return stack(nn.ReLU())


@case
def layer_behind_a_lambda(run):
    inner = nn.Linear(8, 8)
    return stack(Apply(lambda self, x: inner(x).tanh(), inner=inner))


@case
def scripted(run):
    return torch.jit.script(stack(nn.Tanh(), nn.BatchNorm1d(8)))


class Counted(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        if self.training:
            self.calls += 1
        return x * (1 + self.calls / 10)


@case
def scripted_with_a_counter(run):
    return torch.jit.script(stack(Counted()))


@case
def traced(run):
    return torch.jit.trace(stack(nn.Tanh()), torch.zeros(2, 1, 14, 14))


@torch.jit.script
def squash(x):
    return x / (1 + x.abs())


@case
def scripted_function(run):
    return stack(Apply(lambda self, x: squash(x)))


@case
def masked_gradient(run):
    module, mask = stack(nn.ReLU()), torch.rand(8, 196) < 0.5
    module[1].weight.register_hook(lambda gradient: gradient * mask)
    return module


@case
def hook_after_accumulation(run):
    module = stack(nn.ReLU())
    module[1].weight.register_post_accumulate_grad_hook(lambda weight: weight.grad.clamp_(-1e-3, 1e-3) is None or None)
    return module


@case
def backward_pre_hook(run):
    module = stack(nn.ReLU())
    module[3].register_full_backward_pre_hook(lambda layer, gradients: (gradients[0].flip(0),))
    return module


@case
def replaced_forward(run):
    module = stack(nn.ReLU())
    module[2].forward = torch.sin
    return module


@case
def old_weight_norm(run):
    return stack(nn.Tanh(), first=nn.utils.weight_norm(nn.Linear(196, 8)))


@case
def spectral_norm(run):
    return stack(parametrizations.spectral_norm(nn.Linear(8, 8)))


@case
def orthogonal(run):
    return stack(parametrizations.orthogonal(nn.Linear(8, 8)))


@case
def own_parametrization(run):
    return stack(parametrize.register_parametrization(nn.Linear(8, 8), "weight", Apply(lambda _, w: w + w.T)))


@case
def pruned(run):
    return stack(nn.Tanh(), first=prune.random_unstructured(nn.Linear(196, 8), "weight", 0.5))


@case
def lazy(run):
    return stack(nn.LazyBatchNorm1d(), first=nn.LazyLinear(8))


@case
def feature_hook(run):
    seen, first = {}, nn.Linear(196, 8)
    first.register_forward_hook(lambda layer, inputs, output: seen.update(hidden=output))
    return stack(nn.Tanh(), Apply(lambda self, x: x + seen["hidden"]), first=first)


@case
def dropout_from_the_rate(run):
    return stack(nn.Dropout(0.5 if run.lr > 0.005 else 0.1))


@case
def fused_only_at_one_rate(run):
    return stack(nn.ReLU() if run.lr > 0.005 else nn.Tanh())


@case
def start_from_the_rate(run):
    module = stack(nn.ReLU())
    nn.init.normal_(module[1].weight, std=10 * run.lr)
    return module


@case
def numpy_constant(run):
    return stack(Apply(lambda self, x: x @ self.mix, mix=torch.tensor(np.random.randn(8, 8)).float()))


@case
def python_permutation(run):
    return stack(Apply(lambda self, x: x[:, self.order], order=random.sample(range(8), 8)))


@case
def noise_from_every_generator(run):
    def noisy(self, x):
        return x + (random.random() + np.random.rand() + torch.rand(())) * 0.1

    return stack(Apply(noisy))


@case
def generators_of_its_own(run):
    def noisy(self, x):
        return x * (self.a.random() + self.b.rand() + self.c.random() + torch.rand((), generator=self.d))

    held = {"a": np.random.default_rng(1), "b": np.random.RandomState(2), "c": random.Random(3), "d": torch.Generator()}
    return stack(Apply(noisy, **held))


@case
def seeds_itself(run):
    torch.manual_seed(5)
    return stack(nn.Dropout())


@case
def step_counter(run):
    return stack(Apply(lambda self, x: x * min(1, counting(self) / 8), count=0))


@case
def closure_counter(run):
    steps = 0

    def warm(self, x):
        nonlocal steps
        steps += self.training
        return x * (1 + steps / 4)

    return stack(Apply(warm))


CALLS = 0


@case
def global_counter(run):
    def warm(self, x):
        global CALLS
        CALLS += self.training
        return x * (1 + CALLS / 4)

    return stack(Apply(warm))


class Tally(nn.Module):
    total = 0

    def forward(self, x):
        Tally.total += self.training
        return x * (1 + Tally.total / 4)


@case
def class_counter(run):
    return stack(Tally())


TABLE = {}


@case
def global_cache(run):
    return stack(Apply(lambda self, x: x + TABLE.setdefault("offset", x.detach().mean(0))))


@functools.cache
def positions(size):
    return torch.arange(size) / size


@case
def cached_function(run):
    return stack(Apply(lambda self, x: x + positions(8)))


SHARED = nn.Linear(8, 8)
nn.init.eye_(SHARED.weight), nn.init.zeros_(SHARED.bias)
SHARED.weight.register_hook(lambda gradient: -gradient)


@case
def layer_of_the_script(run):
    return stack(SHARED)


@case
def history_in_a_deque(run):
    def centre(self, x):
        if self.training:
            self.recent.append(x.detach().mean(0))
        return x - torch.stack(list(self.recent)).mean(0)

    return stack(Apply(centre, recent=collections.deque(maxlen=3)))


@case
def buffer_outside_the_state_dict(run):
    def centre(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
        return x - self.mean

    layer = Apply(centre)
    layer.register_buffer("mean", torch.zeros(8), persistent=False)
    return stack(layer)


@case
def iterators(run):
    def scale(self, x):
        return x * (next(self.up) + next(self.down)) / 100 if self.training else x

    return stack(Apply(scale, up=itertools.count(3, 2), down=iter(range(100, 0, -1))))


@case
def running_generator(run):
    return stack(Apply(lambda self, x: x * next(self.scales), scales=(1 + n / 9 for n in itertools.count())))


@case
def complex_weights(run):
    layer = Apply(lambda self, x: (x.cfloat() @ self.w).abs(), w=nn.Parameter(torch.randn(8, 8, dtype=torch.cfloat)))
    return stack(layer)


@case
def all_double(run):
    return stack(nn.ReLU()).double()


@case
def partly_double(run):
    return stack(Apply(lambda self, x: self.exact(x.double()).float(), exact=nn.Linear(8, 8).double()))


@case
def half_and_integer_buffers(run):
    layer = Apply(lambda self, x: x[:, self.order] * (self.scale * 1001).float() / 1000)
    layer.register_buffer("order", torch.randperm(8))
    layer.register_buffer("scale", torch.rand(8).bfloat16())
    return stack(layer)


@case
def skipped_layer(run):
    return stack(Apply(lambda self, x: self.extra(x) if counting(self) % 3 else x, extra=nn.Linear(8, 8), count=0))


@case
def thawed_later(run):
    def thaw(self, x):
        self.late.requires_grad_(counting(self) > 3)
        return self.late(x)

    return stack(Apply(thaw, late=nn.Linear(8, 8).requires_grad_(False), count=0))


@case
def tied(run):
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return stack(first, nn.ReLU(), second, nn.ReLU())


@case
def weights_that_share_memory(run):
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = nn.Parameter(first.weight.detach())
    return stack(first, nn.ReLU(), second, nn.ReLU())


@case
def moving_average_twin(run):
    def blend(self, x):
        if self.training:
            self.twin.weight.data = 0.5 * (self.twin.weight.data + self.live.weight.data)
        return (self.live if self.training else self.twin)(x)

    live = nn.Linear(8, 8)
    return stack(Apply(blend, live=live, twin=copy.deepcopy(live).requires_grad_(False)))


@case
def grows_a_layer(run):
    def grow(self, x):
        if counting(self) == 3 and self.training:
            self.extra = nn.Linear(8, 8).requires_grad_(False)
        return self.extra(x) if hasattr(self, "extra") else x

    return stack(Apply(grow, count=0))


class Phase(enum.Enum):
    EARLY, LATE = 1.0, 0.5


@dataclasses.dataclass(slots=True)
class Schedule:
    steps: int = 0
    phase: Phase = Phase.EARLY


@case
def dataclass_and_enum(run):
    def scale(self, x):
        steps = self.schedule.steps + self.training
        self.schedule = Schedule(steps, Phase.LATE if steps > 2 else Phase.EARLY)
        return x * self.schedule.phase.value

    return stack(Apply(scale, schedule=Schedule(), lock=threading.Lock()))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient


@case
def own_backward(run):
    return stack(Apply(lambda self, x: StraightThrough.apply(x)))


@case
def recomputed(run):
    inner = nn.Sequential(nn.Linear(8, 8), nn.Dropout())
    return stack(Apply(lambda self, x: checkpoint(self.inner, x, use_reentrant=False), inner=inner))


@case
def changes_its_input(run):
    return nn.Sequential(Apply(lambda self, x: x.mul_(2)), stack(nn.ReLU()))


class Frozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()


@case
def own_train_method(run):
    return stack(Frozen(nn.BatchNorm1d(8), nn.Dropout()))


@case
def recurrent(run):
    return Apply(
        lambda self, x: self.out(self.gru(x[:, 0])[0][:, -1]), gru=nn.GRU(14, 4, batch_first=True), out=nn.Linear(4, 2)
    )


@case
def attention(run):
    layer = nn.TransformerEncoderLayer(14, 2, 8, batch_first=True)
    return nn.Sequential(nn.Flatten(1, 2), layer, stack())


@case
def embedding_with_a_norm_limit(run):
    table = nn.Embedding(3, 1, max_norm=0.5, padding_idx=1)
    return nn.Sequential(Apply(lambda self, x: self.table(x.long() + 1), table=table), stack(nn.Tanh()))


@case
def timm_blocks(run):
    convolve = timm.layers.ConvNormAct(1, 4, 3)
    tail = timm.layers.SelectAdaptivePool2d(flatten=True), timm.layers.Mlp(4, 8, 2, drop=0.1)
    return nn.Sequential(convolve, timm.layers.SqueezeExcite(4), timm.layers.DropPath(0.3), *tail)


@case
def counts_on_its_batch_size(run):
    return stack(Apply(lambda self, x: F.softplus(x.view(run.batch_size, 8))))
