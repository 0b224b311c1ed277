"""The private parts of torch that the project reads, and the checks for stock modules that are built on them."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from parity.compute import torch_private
from parity.compute.stock import has_hooks, is_stock

EVERY_MODULE = nn.modules.module


@pytest.mark.parametrize(
    "register",
    [
        lambda layer: layer.register_forward_hook,
        lambda layer: layer.register_forward_pre_hook,
        lambda layer: layer.register_full_backward_hook,
        lambda layer: layer.register_full_backward_pre_hook,
        lambda layer: layer.weight.register_hook,
        lambda layer: layer.weight.register_post_accumulate_grad_hook,
        lambda _: EVERY_MODULE.register_module_forward_hook,
        lambda _: EVERY_MODULE.register_module_forward_pre_hook,
        lambda _: EVERY_MODULE.register_module_full_backward_hook,
        lambda _: EVERY_MODULE.register_module_full_backward_pre_hook,
    ],
)
def test_every_kind_of_hook_is_seen(register, monkeypatch):
    # Torch remembers for good which kind of global backward hook was used.
    monkeypatch.setattr(EVERY_MODULE, "_global_is_full_backward_hook", None)
    model = nn.Sequential(nn.Linear(2, 2))
    with register(model[0])(print):
        assert has_hooks(model)
    assert not has_hooks(model)


@pytest.mark.parametrize("method", ["forward", "train", "_call_impl", "_compiled_call_impl"])
def test_a_replaced_method_is_not_stock(method):
    layer = nn.ReLU()
    assert is_stock(layer, nn.Tanh, nn.ReLU) and not is_stock(layer, nn.Module) and hasattr(layer, method)
    setattr(layer, method, print)
    assert not is_stock(layer, nn.ReLU)


def test_views_versions_and_nesting():
    tensor = torch.zeros(2)
    assert torch_private.is_view(tensor[:1]) and not torch_private.is_view(tensor)
    assert torch_private.version(tensor) < torch_private.version(tensor.add_(1))
    leaves, rebuild = torch_private.flattened({"a": (1, [2])})
    assert leaves == [1, 2] and rebuild([3, 4]) == {"a": (3, [4])}
    assert list(torch_private.conv_padding(nn.Conv2d(1, 1, (3, 5), padding="same"))) == [2, 2, 1, 1]


def test_nodes_are_numbered_in_order_and_keep_their_tensors():
    inputs = torch.randn(3, 2)
    normal = nn.BatchNorm1d(2)(inputs)
    between = torch_private.next_node_number()
    active = normal.relu()
    assert torch_private.node_number(normal.grad_fn) < between <= torch_private.node_number(active.grad_fn)
    assert torch.equal(torch_private.saved_input(normal.grad_fn), inputs)
    assert torch.equal(torch_private.saved_result(active.grad_fn), active)


def test_reentrant_checkpoints_are_off_only_for_a_while():
    inputs = torch.ones(1, requires_grad=True)
    with torch_private.no_reentrant_checkpoints():
        assert checkpoint(torch.relu, inputs, use_reentrant=True).grad_fn.name() == "ReluBackward0"
    assert checkpoint(torch.relu, inputs, use_reentrant=True).grad_fn.name() == "CheckpointFunctionBackward"
