"""The protocol's optimizers, each a single fused call per step, with no host sync.

They suit dense real weights that all have a gradient at every step. For any others, each has torch's own as `general`.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from parity.compute import torch_private


class SGD:
    """Plain gradient descent, and the bookkeeping that the others share."""

    general: Any = torch.optim.SGD
    # Whether decay shrinks the weights directly, and isn't added to their gradients.
    decoupled = False

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.parameters, self.weight_decay, self.steps = list(parameters), weight_decay, 0
        # As in torch, which is where a schedule looks for the rate.
        self.param_groups = [{"lr": lr}]
        self.buffers: dict[str, list[Tensor]] = {}

    @property
    def lr(self) -> float:
        return self.param_groups[0]["lr"]

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        gradients = self.gradients()
        if self.weight_decay and self.decoupled:
            torch_private.foreach_mul_(self.parameters, 1 - self.lr * self.weight_decay)
        elif self.weight_decay:
            gradients = list(torch_private.foreach_add(gradients, self.parameters, alpha=self.weight_decay))
        self.update(gradients)

    def gradients(self) -> list[Any]:
        return [parameter.grad for parameter in self.parameters]

    def update(self, gradients: list[Any]) -> None:
        torch_private.foreach_add_(self.parameters, gradients, alpha=-self.lr)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, **self.buffers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name, buffers in self.buffers.items():
            for buffer, saved in zip(buffers, state[name], strict=True):
                buffer.copy_(saved)


class Momentum(SGD):
    """Equal to `torch.optim.SGD(momentum=0.01)`: the value of Teso-Fz-Betoño et al., not the usual 0.9.

    Their equation 2, as printed, multiplies the momentum by 1.01 at each step and diverges.
    """

    general = partial(torch.optim.SGD, momentum=0.01)

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr, weight_decay)
        self.buffers = {"velocity": [torch.zeros_like(p) for p in self.parameters]}
        self._values: list[Any] = [parameter.detach() for parameter in self.parameters]

    def step(self) -> None:
        # On detached values and without `no_grad`, which would take half of a step on one pattern.
        self.steps += 1
        torch_private.fused_sgd_(
            self._values, self.gradients(), self.buffers["velocity"], lr=self.lr, momentum=0.01,
            weight_decay=self.weight_decay, dampening=0.0, nesterov=False, maximize=False, is_first_step=False,
        )  # fmt: skip


class Adam(SGD):
    """Equal to `torch.optim.Adam` at its defaults."""

    general: Any = torch.optim.Adam
    betas, eps = (0.9, 0.999), 1e-8

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr, weight_decay)
        self.buffers = {name: [torch.zeros_like(p) for p in self.parameters] for name in ("mean", "square")}
        # Told that the step is this late, the fused kernel corrects no bias, and subclasses can do their own.
        self._late = [torch.full((), 1e9, device=self.parameters[0].device)] * len(self.parameters)

    def update(self, gradients: list[Any]) -> None:
        first, second = self.corrections()
        self.adapt(gradients, self.lr * math.sqrt(second) / first, self.eps * math.sqrt(second))

    def corrections(self) -> tuple[float, float]:
        return 1 - self.betas[0] ** self.steps, 1 - self.betas[1] ** self.steps

    def adapt(self, gradients: list[Any], rate: float, eps: float) -> None:
        """Updates both moments, then subtracts rate * mean / (sqrt(square) + eps)."""
        torch_private.fused_adam_(
            self.parameters, gradients, self.buffers["mean"], self.buffers["square"], [], self._late,
            lr=rate, beta1=self.betas[0], beta2=self.betas[1], eps=eps, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip


class AdamW(Adam):
    """Equal to `torch.optim.AdamW`."""

    general, decoupled = torch.optim.AdamW, True


class RAdam(Adam):
    """Rectified Adam (Liu et al., 2019), equal to `torch.optim.RAdam` at its defaults."""

    general: Any = torch.optim.RAdam

    def update(self, gradients: list[Any]) -> None:
        first, second = self.corrections()
        longest = 2 / (1 - self.betas[1]) - 1
        length = longest - 2 * self.steps * (1 - second) / second
        if length > 5:
            rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
            self.adapt(gradients, self.lr * math.sqrt(rectifier * second) / first, self.eps)
        else:
            # Too few gradients to trust their variance: a momentum step.
            self.adapt(gradients, 0.0, self.eps)
            torch_private.foreach_add_(self.parameters, self.buffers["mean"], alpha=-self.lr / first)


class _GeneralRanger(torch.optim.RAdam):
    """Ranger on top of torch's RAdam, which counts each weight's steps apart."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr, Ranger.betas, Ranger.eps, weight_decay, decoupled_weight_decay=True)
        self.slow = {weight: weight.detach().clone() for group in self.param_groups for weight in group["params"]}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        super().step()
        for weight, slow in self.slow.items():
            if weight.grad is not None and self.state[weight]["step"] % Ranger.period == 0:
                weight.copy_(slow.lerp_(weight, Ranger.share))


class Ranger(RAdam):
    """The August 2019 version that the paper cites: RAdam inside Lookahead, with no gradient centralisation."""

    general, decoupled = _GeneralRanger, True
    betas, eps = (0.95, 0.999), 1e-5
    period, share = 6, 0.5

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr, weight_decay)
        self.buffers["slow"] = [parameter.detach().clone() for parameter in self.parameters]

    def update(self, gradients: list[Any]) -> None:
        super().update(gradients)
        if self.steps % self.period == 0:
            torch_private.foreach_lerp_(self.buffers["slow"], self.parameters, self.share)
            torch_private.foreach_copy_(self.parameters, self.buffers["slow"])
