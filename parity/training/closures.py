"""Steps any optimizer in the way that PyTorch's conventions promise it."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from parity.errors import UserError


class Stepping:
    """An optimizer, its scheduler if it has one, and what has been learnt of how it uses a closure.

    Gradients are computed before each step, since SAM and its like expect them. LBFGS and most others instead begin by
    calling their closure, and that call is answered with the loss in hand, so that nothing is computed twice.
    """

    def __init__(self, built: Any, parameters: list[Tensor]) -> None:
        pair: Any = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
        self.optimizer, self.scheduler = pair
        self.parameters = parameters
        if not hasattr(self.optimizer, "step"):
            raise UserError(f"it must return a torch optimizer, but returns {type(self.optimizer).__name__}")
        if inspect.unwrap(self.optimizer.step) is inspect.unwrap(torch.optim.Optimizer.step):
            raise UserError("it has no method `step` of its own")
        arguments = inspect.signature(self.optimizer.step).parameters
        # The conventions of timm and of pytorch_optimizer, for optimizers that differentiate the gradient.
        self.create_graph = bool(getattr(self.optimizer, "is_second_order", False)) or "hessian" in arguments
        self._takes_closure = "closure" in arguments or any(a.kind is a.VAR_POSITIONAL for a in arguments.values())
        self._by_name = "closure" in arguments and arguments["closure"].kind is inspect.Parameter.KEYWORD_ONLY
        # Whether it moves the weights before it first calls its closure. None until that has been seen.
        self._moves_first: bool | None = None
        self.zero_grad()

    def set_mode(self, training: bool) -> None:
        """Schedule-free optimizers keep one set of weights for training and another for evaluation."""
        if callable(switch := getattr(self.optimizer, "train" if training else "eval", None)):
            switch()

    def step(self, backward: Callable[[bool], Tensor]) -> Tensor:
        """`backward(create_graph)` computes the loss and its gradients. Returns the loss from before the step."""
        loss = backward(self.create_graph)
        if not self._takes_closure:
            self.optimizer.step()
        elif self._by_name:
            self.optimizer.step(closure=self._closure(backward, loss))
        else:
            self.optimizer.step(self._closure(backward, loss))
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise UserError("a scheduler is stepped after each batch with no metric, which ReduceLROnPlateau needs")
        if self.scheduler is not None:
            self.scheduler.step()
        # Now and not before the next step, so that a checkpoint needn't hold gradients.
        self.zero_grad()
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
            self.zero_grad()
            with torch.enable_grad():
                return backward(self.create_graph)

        return closure

    def _marks(self) -> list[tuple[int, int | None]]:
        """Returns counters that change when a weight or its gradient is written, unless that is through `.data`."""
        return [(each._version, None if each.grad is None else each.grad._version) for each in self.parameters]
