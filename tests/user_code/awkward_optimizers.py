"""Optimizers from three libraries and by hand. Each is a function of the parameters and the rate."""

import collections

import numpy as np
import pytorch_optimizer
import timm.optim
import torch
from torch.optim import lr_scheduler

OPTIMIZERS = {}
# How their documentation says to step them, where that isn't a backward pass and then `step()`.
CLOSURE_ONLY, BACKWARD_THEN_CLOSURE = {"LBFGS"}, {"sam", "WSAM_like"}
SECOND_ORDER = {"timm_Adahessian", "AdaHessian"}


def case(build):
    OPTIMIZERS[build.__name__] = build
    return build


def from_library(name, kind, **options):
    def build(parameters, lr):
        return kind(parameters, lr=lr, **options)

    build.__name__ = name
    case(build)


for name in ("AdamW", "Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RMSprop", "Rprop", "Adafactor"):
    from_library(name, getattr(torch.optim, name))
from_library("LBFGS", torch.optim.LBFGS, max_iter=3, history_size=4)
from_library("nesterov", torch.optim.SGD, momentum=0.9, nesterov=True)
from_library("fused_adam", torch.optim.Adam, fused=True, amsgrad=True)
for name in ("Lamb", "Lion", "MADGRAD", "AdamP", "Adan", "Adopt", "Mars", "Adahessian", "NvNovoGrad"):
    from_library(f"timm_{name}", getattr(timm.optim, name))
for name in ("AdaShift", "ScheduleFreeAdamW", "ScheduleFreeSGD", "Prodigy", "SOAP", "Shampoo", "ScalableShampoo"):
    from_library(name, getattr(pytorch_optimizer, name))
for name in ("AdaHessian", "DAdaptAdam", "AdEMAMix", "SM3", "GrokFastAdamW"):
    from_library(name, getattr(pytorch_optimizer, name))


@case
def sam(parameters, lr):
    return pytorch_optimizer.SAM(parameters, torch.optim.SGD, lr=lr, momentum=0.9)


@case
def WSAM_like(parameters, lr):
    """Moves the weights through `.data`, and leaves their gradients alone, before it calls its closure."""

    class Peeking(torch.optim.SGD):
        def step(self, closure):
            weights = self.param_groups[0]["params"]
            nudges = [0.5 * weight.grad for weight in weights]
            for weight, nudge in zip(weights, nudges, strict=True):
                weight.data += nudge
            closure()
            for weight, nudge in zip(weights, nudges, strict=True):
                weight.data -= nudge
            super().step()

    return Peeking(parameters, lr)


@case
def timm_lookahead(parameters, lr):
    return timm.optim.Lookahead(torch.optim.Adam(parameters, lr), k=3)


@case
def lookahead(parameters, lr):
    return pytorch_optimizer.Lookahead(torch.optim.Adam(parameters, lr), k=3)


@case
def schedule_free_wrapper(parameters, lr):
    return pytorch_optimizer.ScheduleFreeWrapper(torch.optim.RMSprop(parameters, lr))


@case
def scheduler_on_a_hook(parameters, lr):
    optimizer = torch.optim.Adam(parameters, lr)
    schedule = lr_scheduler.LambdaLR(optimizer, lambda step: 0.8**step)
    optimizer.register_step_post_hook(lambda *_: schedule.step())
    return optimizer


@case
def with_schedulers(parameters, lr):
    optimizer = torch.optim.SGD(parameters, lr, momentum=0.5)
    phases = [lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3), lr_scheduler.CosineAnnealingLR(optimizer, 9)]
    return optimizer, lr_scheduler.SequentialLR(optimizer, phases, [3])


@case
def clips_on_a_hook(parameters, lr):
    optimizer = torch.optim.SGD(parameters, 100 * lr)
    optimizer.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_norm_(parameters, 0.01) is None or None)
    return optimizer


@case
class DecaysFirst(torch.optim.Adam):
    """Moves the weights and then passes on a closure that it doesn't need."""

    def step(self, closure=None):
        for weight in self.param_groups[0]["params"]:
            weight.data.mul_(0.9)
        return super().step(closure)


@case
def two_groups(parameters, lr):
    groups = [[weight for weight in parameters if (weight.ndim > 1) == wanted] for wanted in (True, False)]
    return torch.optim.AdamW([{"params": groups[0]}, {"params": groups[1], "lr": 3 * lr, "weight_decay": 0}], lr)


@case
class ByHand:
    """No torch optimizer at all: it keeps its state under `id`, in NumPy and in a deque, and adds noise."""

    def __init__(self, parameters, lr):
        self.parameters, self.lr = parameters, np.float64(lr)
        self.recent, self.norms = collections.defaultdict(collections.deque), np.zeros(len(parameters))

    @torch.no_grad()
    def step(self):
        self.lr *= 0.95
        for number, weight in enumerate(self.parameters):
            self.recent[id(weight)].append(weight.grad)
            self.norms[number] += float(weight.grad.norm())
            weight -= self.lr * sum(self.recent[id(weight)]) / (1 + self.norms[number]) + 1e-3 * torch.randn_like(
                weight
            )


@case
class Accumulating(torch.optim.SGD):
    """Steps on every third batch, and keeps its gradients until then."""

    calls = 0

    def step(self):
        self.calls += 1
        if self.calls % 3 == 0:
            super().step()

    def zero_grad(self):
        if self.calls % 3 == 0:
            super().zero_grad()
