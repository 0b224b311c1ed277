"""More awkward but ordinary models and optimizers, written without sight of the trainer or of the first batch."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import math
import random
import types

import numpy as np
import pytorch_optimizer
import timm.layers
import timm.optim.kron
import timm.scheduler
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint

MODELS, OPTIMIZERS = {}, {}


def model(build):
    MODELS[build.__name__] = build
    return build


def optimizer(build):
    OPTIMIZERS[build.__name__] = build
    return build


class Net(nn.Module):
    """Two layers, with `middle(self, hidden)` between them."""

    def __init__(self, middle=lambda self, hidden: hidden, **attributes):
        super().__init__()
        self.first, self.last, self.middle = nn.Linear(196, 8), nn.Linear(8, 2), middle
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, images):
        return self.last(self.middle(self, torch.tanh(self.first(images.flatten(1)))))


def stack():
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.ReLU(), nn.Linear(8, 2))


@model
def late_unfreezing(run):
    def middle(self, hidden):
        self.steps += self.training
        if self.steps == 2:
            self.first.requires_grad_(True)
        return hidden

    net = Net(middle, steps=0)
    net.first.requires_grad_(False)
    return net


@model
def late_frozen_batch_norm(run):
    def middle(self, hidden):
        self.steps += self.training
        if self.steps == 2:
            self.norm.eval()
        return self.norm(hidden)

    return Net(middle, steps=0, norm=nn.BatchNorm1d(8))


@model
def annealed_dropout(run):
    def middle(self, hidden):
        if self.training:
            self.drop.p *= 0.8
        return self.drop(hidden)

    return Net(middle, drop=nn.Dropout(0.5))


@model
def counter_in_a_closure(run):
    steps = 0

    def middle(self, hidden):
        nonlocal steps
        steps += self.training
        return hidden * min(1, steps / 10)

    return Net(middle)


PROGRESS = {"steps": 0}


@model
def counter_in_a_global(run):
    def middle(self, hidden):
        PROGRESS["steps"] += self.training
        return hidden * min(1, PROGRESS["steps"] / 10)

    PROGRESS["steps"] = 0
    return Net(middle)


class Warming(nn.Module):
    steps = 0

    def forward(self, hidden):
        Warming.steps += self.training
        return hidden * min(1, Warming.steps / 10)


@model
def counter_on_a_class(run):
    Warming.steps = 0
    return nn.Sequential(stack(), Warming())


NOISE = np.random.default_rng(0)


@model
def generator_in_a_global(run):
    return Net(lambda self, hidden: hidden + self.training * torch.tensor(NOISE.normal(size=8), dtype=torch.float32))


@model
def own_generators(run):
    def middle(self, hidden):
        if not self.training:
            return hidden
        return hidden * self.numpy.uniform(0.5, 1) * self.python.gauss(1, 0.1) + torch.rand(8, generator=self.torch)

    return Net(middle, numpy=np.random.RandomState(1), python=random.Random(2), torch=torch.Generator().manual_seed(3))


@model
def cycled_masks(run):
    return Net(
        lambda self, hidden: hidden * next(self.masks) if self.training else hidden,
        masks=itertools.cycle((torch.rand(5, 8) > 0.3).float()),
    )


@model
def generator_schedule(run):
    return Net(
        lambda self, hidden: hidden * next(self.scales) if self.training else hidden,
        scales=(1 + 0.9**step for step in itertools.count()),
    )


@dataclasses.dataclass(slots=True)
class Meter:
    total: float = 1.0
    count: int = 1


@model
def slotted_meter(run):
    def middle(self, hidden):
        if self.training:
            self.meter.total += hidden.abs().mean().item()
            self.meter.count += 1
        return hidden * self.meter.count / self.meter.total

    return Net(middle, meter=Meter())


class Phase(enum.Enum):
    WARM = 0.5
    MAIN = 1.0


@model
def phases(run):
    def middle(self, hidden):
        self.state.calls[self.training] += 1
        if self.state.calls[True] == 1:
            self.state.phase = Phase.MAIN
        return hidden * self.state.phase.value

    return Net(middle, state=types.SimpleNamespace(calls=collections.Counter(), phase=Phase.WARM))


@model
def swapped_activation(run):
    def middle(self, hidden):
        self.steps += self.training
        if self.steps == 1:
            self.activation = nn.Softsign()
        return self.activation(hidden)

    return Net(middle, steps=0, activation=nn.Identity())


@model
def gradual_pruning(run):
    def middle(self, hidden):
        self.steps += self.training
        if self.training and self.steps in (2, 6):
            prune.l1_unstructured(self.last, "weight", 0.25)
        return hidden

    return Net(middle, steps=0)


@model
def data_dependent_start(run):
    def middle(self, hidden):
        if not self.ready:
            self.shift.data, self.ready = -hidden.detach().mean(0), True
        return hidden + self.shift

    return Net(middle, ready=False, shift=nn.Parameter(torch.zeros(8)))


@model
def mean_teacher(run):
    def middle(self, hidden):
        if self.training:
            with torch.no_grad():
                self.teacher[0].weight.lerp_(self.student.weight, 0.3)
        return (self.student if self.training else self.teacher[0])(hidden)

    student = nn.Linear(8, 8)
    return Net(middle, student=student, teacher=[copy.deepcopy(student).requires_grad_(False)])


@model
def growing_memory(run):
    def middle(self, hidden):
        if self.training:
            self.bank = torch.cat([self.bank, hidden.detach()[:1]])
        return hidden - self.bank.mean(0)

    net = Net(middle)
    net.register_buffer("bank", torch.zeros(1, 8))
    return net


@model
def carried_lstm_state(run):
    def middle(self, hidden):
        hidden, state = self.cell(hidden[:, None], self.state)
        self.state = tuple(part.detach() for part in state)
        return hidden[:, 0]

    return Net(middle, cell=nn.LSTM(8, 8, batch_first=True), state=None)


@model
def hooked_gradients(run):
    net = stack()
    net[1].weight.register_hook(lambda gradient: gradient + 0.1 * torch.randn_like(gradient))
    net[3].weight.register_post_accumulate_grad_hook(lambda weight: (weight.grad.clamp_(-0.01, 0.01), None)[1])
    return net


@model
def patched_instance(run):
    net = stack()
    net[2].forward = functools.partial(F.leaky_relu, negative_slope=0.3)
    return net


@model
def tied_stack(run):
    shared = nn.Linear(8, 8)
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.ReLU(), shared, nn.ReLU(), shared, nn.Linear(8, 2))


@model
def circular_padding(run):
    convolve = nn.Conv2d(run.channels, 2, 3, padding=1, padding_mode="circular")
    return nn.Sequential(convolve, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(392, 2, bias=False))


@model
def orthogonal_and_checkpointed(run):
    inner = nn.Sequential(parametrizations.orthogonal(nn.Linear(8, 8)), nn.Dropout(0.2))
    return Net(lambda self, hidden: checkpoint(self.inner, hidden, use_reentrant=True), inner=inner)


@model
def attention_with_drop_path(run):
    def middle(self, hidden):
        return hidden + self.drop(self.block(hidden.view(-1, 2, 4)).flatten(1))

    return Net(middle, block=nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), drop=timm.layers.DropPath(0.3))


@model
def complex_filter(run):
    return Net(
        lambda self, hidden: torch.fft.irfft(torch.fft.rfft(hidden) * self.filter),
        filter=nn.Parameter(torch.randn(5, dtype=torch.cfloat)),
    )


@model
def epochs_counted_by_train(run):
    class Epochs(Net):
        def train(self, mode=True):
            self.epochs += mode
            return super().train(mode)

    return Epochs(lambda self, hidden: hidden * (1 + self.epochs / 4), epochs=0)


@model
def dropout_at_evaluation(run):
    return Net(lambda self, hidden: F.dropout(hidden, 0.3) * np.random.uniform(0.9, 1.1))


@model
def reseeded_while_built(run):
    torch.manual_seed(42)
    return Net(lambda self, hidden: F.dropout(hidden, 0.3, self.training))


BACKBONE = nn.Linear(8, 8)
nn.init.eye_(BACKBONE.weight), nn.init.zeros_(BACKBONE.bias)


@model
def backbone_in_a_global(run):
    return Net(lambda self, hidden: self.backbone(hidden), backbone=BACKBONE)


@functools.cache
def pretrained():
    return torch.linspace(0.5, 1.5, 8)


@model
def cached_weights(run):
    return Net(lambda self, hidden: hidden * self.scale, scale=nn.Parameter(pretrained()))


@model
def late_gradient_hook(run):
    def middle(self, hidden):
        if self.training and not self.hooked:
            self.first.weight.register_hook(torch.sign)
            self.hooked = True
        return hidden

    return Net(middle, hooked=False)


@model
def masked_by_last_gradient(run):
    def middle(self, hidden):
        gradient = self.last.weight.grad
        return hidden if gradient is None else hidden * (1 + gradient.abs().sum(0))

    return Net(middle)


@optimizer
def one_cycle(parameters, lr):
    inner = torch.optim.SGD(parameters, lr, momentum=0.9)
    return inner, lr_scheduler.OneCycleLR(inner, 10 * lr, total_steps=12)


@optimizer
def warm_then_cosine(parameters, lr):
    inner = torch.optim.AdamW(parameters, lr)
    parts = [lr_scheduler.LinearLR(inner, 0.1, total_iters=3), lr_scheduler.CosineAnnealingWarmRestarts(inner, 4)]
    return inner, lr_scheduler.SequentialLR(inner, parts, [3])


@optimizer
def lambda_per_group(parameters, lr):
    inner = torch.optim.RMSprop([{"params": parameters[:2]}, {"params": parameters[2:], "lr": lr / 2}], lr)
    return inner, lr_scheduler.LambdaLR(inner, [lambda step: 0.9**step, lambda step: 1 / math.sqrt(step + 1)])


@optimizer
def timm_cosine(parameters, lr):
    inner = timm.optim.Lamb(parameters, lr)
    schedule, count = timm.scheduler.CosineLRScheduler(inner, 12, warmup_t=2, warmup_lr_init=1e-3), itertools.count(1)
    inner.register_step_post_hook(lambda *_: schedule.step(next(count)))
    return inner


@optimizer
def noam(parameters, lr):
    class Noam:
        def __init__(self):
            self.inner, self.steps = torch.optim.Adam(parameters, 0), 0

        def zero_grad(self):
            self.inner.zero_grad()

        def step(self):
            self.steps += 1
            self.inner.param_groups[0]["lr"] = lr * min(self.steps**-0.5, self.steps / 8)
            self.inner.step()

    return Noam()


@optimizer
def accumulating(parameters, lr):
    class Accumulating(torch.optim.SGD):
        calls = 0

        def zero_grad(self, set_to_none=True):
            if self.calls % 4 == 0:
                super().zero_grad(set_to_none)

        def step(self):
            self.calls += 1
            if self.calls % 4 == 0:
                super().step()

    return Accumulating(parameters, 10 * lr)


@optimizer
def muon_and_adam(parameters, lr):
    class Both:
        def __init__(self):
            self.parts = [
                torch.optim.Muon([weight for weight in parameters if weight.ndim == 2], lr),
                torch.optim.Adam([weight for weight in parameters if weight.ndim != 2], lr),
            ]

        def zero_grad(self):
            for part in self.parts:
                part.zero_grad()

        def step(self):
            for part in self.parts:
                part.step()

    return Both()


@optimizer
def momentum_keyed_by_id(parameters, lr):
    class Momentum(torch.optim.Optimizer):
        def __init__(self):
            super().__init__(parameters, {"lr": lr})
            self.velocity = {}

        @torch.no_grad()
        def step(self):
            for weight in parameters:
                self.velocity[id(weight)] = 0.9 * self.velocity.get(id(weight), 0) + weight.grad
                weight -= lr * self.velocity[id(weight)]

    return Momentum()


@optimizer
def momentum_on_the_weights(parameters, lr):
    class Momentum(torch.optim.Optimizer):
        def step(self):
            for weight in parameters:
                weight.velocity = 0.9 * getattr(weight, "velocity", 0) + weight.grad
                weight.data = weight.data - lr * weight.velocity

    return Momentum(parameters, {"lr": lr})


@optimizer
def group_added_later(parameters, lr):
    def unfreeze(inner, *_):
        if len(inner.param_groups) == 1 and inner.state[parameters[-1]]["step"] >= 2:
            inner.add_param_group({"params": parameters[:2], "lr": lr / 2})

    inner = torch.optim.Adam(parameters[2:], lr)
    inner.register_step_post_hook(unfreeze)
    return inner


@optimizer
def head_only(parameters, lr):
    for weight in parameters[:2]:
        weight.requires_grad = False
    return torch.optim.Adam(parameters[2:], lr)


@optimizer
def adam_then_sgd(parameters, lr):
    class Switching:
        def __init__(self):
            self.inner, self.steps = torch.optim.Adam(parameters, lr), 0

        def zero_grad(self):
            self.inner.zero_grad()

        def step(self):
            self.inner.step()
            self.steps += 1
            if self.steps == 2:
                self.inner = torch.optim.SGD(parameters, lr, momentum=0.9)

    return Switching()


@optimizer
def langevin(parameters, lr):
    class Langevin(torch.optim.SGD):
        @torch.no_grad()
        def step(self, closure=None):
            super().step()
            for weight in parameters:
                weight += lr * torch.randn_like(weight)

    return Langevin(parameters, lr)


@optimizer
def clipped_by_a_hook(parameters, lr):
    inner = torch.optim.Adam(parameters, torch.tensor(lr), amsgrad=True)
    inner.register_step_pre_hook(lambda *_: (nn.utils.clip_grad_norm_(parameters, 0.1), None)[1])
    return inner, lr_scheduler.ExponentialLR(inner, 0.9)


@optimizer
def timm_lookahead(parameters, lr):
    return timm.optim.create_optimizer_v2(parameters, "lookahead_adamp", lr=lr)


@optimizer
def timm_kron(parameters, lr):
    return timm.optim.kron.Kron(parameters, lr, max_size_triangular=16)


@optimizer
def soap(parameters, lr):
    return pytorch_optimizer.SOAP(parameters, lr, precondition_frequency=3, max_precondition_dim=16)


@optimizer
def schedule_free(parameters, lr):
    return pytorch_optimizer.ScheduleFreeRAdam(parameters, lr)


@optimizer
def orthogonal_prodigy(parameters, lr):
    return pytorch_optimizer.OrthoGrad(pytorch_optimizer.Prodigy(parameters, 100 * lr, d0=1e-3))


@optimizer
def wolfe(parameters, lr):
    return torch.optim.LBFGS(parameters, lr, max_iter=2, history_size=3, line_search_fn="strong_wolfe")


STYLES = {"wolfe": "closure"}
RESTART = {"cycled_masks", "generator_schedule", "late_gradient_hook"}
