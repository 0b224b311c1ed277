"""Per-example gradients by `torch.func.vmap`, for the parameters that have no closed form."""

import torch
from torch import Tensor, nn

from .isolation import is_recurrent, state_kept
from .moments import MOST_NUMBERS, Moments, joined, moments
from .problem import Inputs, Problem, call, map_inputs


class _ExampleLoss(nn.Module):
    """One example's loss. The loss is inside a module so that `functional_call` also covers weights that it reads."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.model, self.losses = problem.model, problem.losses

    def forward(self, example: Inputs, target: Tensor) -> Tensor:
        batch = map_inputs(lambda tensor: tensor[None].clone(), example)
        return self.losses(call(self.model, batch), target[None])[0]


def vectorised_moments(chunk: Problem, references: dict[str, Tensor]) -> dict[str, Moments] | None:
    """Return the moments of each parameter named in `references`, or None if `torch.func` can't transform the model."""
    # Recurrent layers have no batching rule, and keep their own list of the weights.
    if is_recurrent(chunk.model):
        return None
    size = max(1, MOST_NUMBERS // max(1, sum(reference.numel() for reference in references.values())))
    parts: dict[str, list[Moments]] = {name: [] for name in references}
    for start in range(0, len(chunk), size):
        with state_kept(chunk.model):
            gradients = _gradients(chunk.select(slice(start, start + size)), list(references))
        if gradients is None:
            return None
        for name, reference in references.items():
            parts[name].append(moments(gradients[name], reference))
    return {name: joined(found) for name, found in parts.items()}


def _gradients(block: Problem, names: list[str]) -> dict[str, Tensor] | None:
    module = _ExampleLoss(block)
    fixed = {name: parameter.detach() for name, parameter in block.parameters.items()}
    owners = {id(parameter): name for name, parameter in block.parameters.items()}
    # One entry per attribute: given two paths to one module, functional_call fails to put its weights back.
    slots = {
        path: owners[id(parameter)]
        for prefix, layer in module.named_modules()
        for path, parameter in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
        if id(parameter) in owners
    }

    def loss(varied: dict[str, Tensor], example: Inputs, target: Tensor) -> Tensor:
        values = {path: varied.get(name, fixed[name]) for path, name in slots.items()}
        return torch.func.functional_call(module, values, (example, target), tie_weights=False)

    varied = {name: fixed[name] for name in names}
    try:
        per_example = torch.func.vmap(torch.func.grad_and_value(loss), (None, 0, 0))
        gradients, losses = per_example(varied, block.inputs, block.targets)
    # Branches on data, .item() and the like raise here. A real fault raises again in the plain loop.
    except Exception:
        return None
    # A graph here means that a weight was reached by a reference that functional_call can't replace.
    return None if losses.requires_grad else gradients
