"""Steps any optimizer in the way that PyTorch's conventions promise it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from parity.compute.torch_private import version
from parity.core.run import Run
from parity.errors import UserError
from parity.training.adjustments import Adjustments, make_optimizer


class Stepping:
    """An optimizer, its scheduler if it has one, and what has been learnt of how it uses a closure.

    Gradients are computed before each step, and only an optimizer that needs a closure gets one. SAM and its like
    expect both. LBFGS begins by calling its closure, and that call is answered with the loss in hand.
    """

    def __init__(self, build: Callable[..., Any], parameters: list[Any], run: Run, needs_closure: bool) -> None:
        self.optimizer, self.scheduler = make_optimizer(build, list(parameters), run)
        self.parameters, self.adjustments = parameters, Adjustments(run)
        if inspect.unwrap(self.optimizer.step) is inspect.unwrap(torch.optim.Optimizer.step):
            raise UserError("it has no method `step` of its own")
        arguments = inspect.signature(self.optimizer.step).parameters
        # The conventions of timm and of pytorch_optimizer, for optimizers that differentiate the gradient.
        self.create_graph = bool(getattr(self.optimizer, "is_second_order", False)) or "hessian" in arguments
        self._takes_closure = needs_closure or "closure" in _required(self.optimizer.step)
        self._by_name = "closure" in arguments and arguments["closure"].kind is inspect.Parameter.KEYWORD_ONLY
        # Whether it moves the weights before it first calls its closure. None until that has been seen.
        self._moves_first: bool | None = None
        if self.scheduler is not None and (required := _required(self.scheduler.step)):
            raise UserError(
                f"a scheduler is stepped after each batch with no arguments, and {type(self.scheduler).__name__} needs "
                f"`{required[0]}`: use one of torch's that goes by the step, or the settings schedule and warmup"
            )

    def set_mode(self, training: bool) -> None:
        """Schedule-free optimizers keep one set of weights for training and another for evaluation."""
        if callable(switch := getattr(self.optimizer, "train" if training else "eval", None)):
            switch()

    def step(self, number: int, gradients: Callable[[bool], Tensor]) -> Tensor:
        """`gradients(create_graph)` computes the loss and its gradients. Returns the loss from before the step."""

        def backward(create_graph: bool) -> Tensor:
            self.zero_grad()
            loss = gradients(create_graph)
            self.adjustments.clip(self.parameters)
            return loss

        loss, take = backward(self.create_graph), self.optimizer.step
        if self._takes_closure:
            closure = self._closure(backward, loss)
            take = partial(take, closure=closure) if self._by_name else partial(take, closure)
        self.adjustments.step(self.optimizer, number, take)
        if self.scheduler is not None:
            self.scheduler.step()
        return loss.detach()

    def zero_grad(self) -> None:
        if hasattr(self.optimizer, "zero_grad"):
            self.optimizer.zero_grad()
        else:
            for parameter in self.parameters:
                parameter.grad = None

    def _closure(self, backward: Callable[[bool], Tensor], loss: Tensor) -> Callable[[], Tensor]:
        unused = not self._moves_first
        marks = self._marks() if unused else []
        before = [parameter.detach().clone() for parameter in self.parameters] if self._moves_first is None else []

        def closure() -> Tensor:
            nonlocal unused
            if unused:
                unused = False
                self._moves_first = marks != self._marks() or not all(map(torch.equal, before, self.parameters))
                if not self._moves_first:
                    return loss
            with torch.enable_grad():
                return backward(self.create_graph)

        return closure

    def _marks(self) -> list[tuple[int, int | None]]:
        """Returns counters that change when a weight or its gradient is written, unless that is through `.data`."""
        return [(version(each), None if each.grad is None else version(each.grad)) for each in self.parameters]


def _required(function: Callable[..., Any]) -> list[str]:
    arguments = inspect.signature(function).parameters.values()
    return [each.name for each in arguments if each.default is each.empty and "VAR" not in each.kind.name]
