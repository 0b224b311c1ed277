"""The slow, obvious version of `diagnose`: one backward pass per example, and Jacobians written out."""

import copy
from collections import Counter

import torch
from torch import nn
from torch.nn import functional

EXACT = {"rtol": 1e-8, "atol": 1e-8}


def squared_error(outputs, targets):
    return (outputs - targets).square().flatten(1).sum(1)


def cross_entropy(outputs, targets):
    return functional.cross_entropy(outputs, targets, reduction="none")


def cosine_and_ratio(rows):
    mean = rows.mean(0)
    cosines = [row @ mean / (row.norm() * mean.norm()) if row.any() and mean.any() else 0.0 for row in rows]
    ratios = [row.norm() / mean.norm() if row.any() else 0.0 for row in rows]
    return torch.tensor([cosines, ratios], dtype=rows.dtype).unbind()


def assert_aligned(alignment, rows, name=""):
    expected = (*cosine_and_ratio(rows), rows.norm(dim=1))
    found = alignment.cosine, alignment.ratio, alignment.norm
    torch.testing.assert_close(found, expected, **EXACT, msg=lambda text: f"{name}: {text}")


def parameter_rows(model, inputs, targets, loss):
    model.eval()
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    rows = {name: [] for name in trainable}
    for example, target in zip(inputs, targets, strict=True):
        model.zero_grad()
        loss(model(example[None].clone()), target[None]).sum().backward()
        for name, parameter in trainable.items():
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            rows[name].append(gradient.to_dense().flatten().clone())
    return {name: torch.stack(each) for name, each in rows.items()}


def assert_parameters_match(result, model, inputs, targets, loss):
    rows = parameter_rows(model, inputs, targets, loss)
    assert list(result.cosine) == list(result.ratio) == list(rows)
    for name, each in rows.items():
        assert_aligned(result.parameters[name], each, name)
        torch.testing.assert_close((result.cosine[name], result.ratio[name]), cosine_and_ratio(each), **EXACT)
    assert_aligned(result.network, torch.cat(list(rows.values()), 1), "network")


def stack_rows_and_ranks(stack, inputs, targets, loss):
    """Steps through an nn.Sequential by hand, with nothing done in place."""
    stack = copy.deepcopy(stack).eval()
    names = {layer: name for name, layer in stack.named_children()}
    rows, ranks = {}, {}
    for example, target in zip(inputs, targets, strict=True):
        value = example[None].clone().requires_grad_()
        values, calls = {"input": value}, Counter()
        for layer in stack:
            layer.inplace = False
            calls[layer] += 1
            name = names[layer] + (f"#{calls[layer]}" if calls[layer] > 1 else "")
            jacobian = torch.autograd.functional.jacobian(layer, value, vectorize=True).reshape(-1, value.numel())
            ranks.setdefault(name, []).append(torch.linalg.matrix_rank(jacobian).double() / min(jacobian.shape))
            value = values[name] = layer(value)
        gradients = torch.autograd.grad(loss(value, target[None]).sum(), list(values.values()))
        for name, gradient in zip(values, gradients, strict=True):
            rows.setdefault(name, []).append(gradient.flatten())
    return ({name: torch.stack(each) for name, each in found.items()} for found in (rows, ranks))


class Wired(nn.Module):
    """A model from a forward function and its parts."""

    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.wiring(self, inputs)
