"""Run `loss.backward()` as a training loop would, with every hook, but let no weight or `.grad` change."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from parity.compute import torch_private

from .isolation import gradients_hidden


def plain_gradients(loss: Tensor, parameters: dict[str, nn.Parameter], leaves: list[Tensor]) -> dict[str, Tensor]:
    """Return the gradients that an optimizer would be given. A parameter that gets none is left out.

    `leaves` are the leaves of the loss's graph, which may include the loss's own weights.

    `torch.autograd.grad` wouldn't do, since it skips the hooks that run as `.grad` is filled in. Some of those
    shape the gradient. Others take a training step with it, which must not happen here.
    """
    consumed: dict[int, Tensor] = {}
    arrived: dict[int, Tensor] = {}

    def note(parameter: Tensor, gradient: Tensor) -> None:
        arrived[id(parameter)] = gradient.clone()

    def withhold(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    consumed[id(parameter)], parameter.grad = parameter.grad, None

    hooked = [each for each in parameters.values() if torch_private.has_post_accumulate_hooks(each)]
    weights = [parameter.detach().clone() for parameter in hooked]
    with ExitStack() as stack:
        stack.enter_context(gradients_hidden({id(each): each for each in [*parameters.values(), *leaves]}.values()))
        stack.enter_context(register_optimizer_step_pre_hook(withhold))
        for parameter, weight in zip(hooked, weights, strict=True):
            stack.callback(parameter.data.copy_, weight)
            stack.enter_context(parameter.register_hook(partial(note, parameter)))
        # A tensor that the model cached before this call may bring its graph to every pass.
        loss.backward(retain_graph=True)
        found = {id(each): each.grad for each in parameters.values() if each.grad is not None}
        for parameter, weight in zip(hooked, weights, strict=True):
            # A hook that updates the weight by hand goes on to clear `.grad`.
            if not torch.equal(parameter, weight):
                found.pop(id(parameter), None)
    found = arrived | found | consumed
    return {name: found[id(each)].to_dense() for name, each in parameters.items() if id(each) in found}
