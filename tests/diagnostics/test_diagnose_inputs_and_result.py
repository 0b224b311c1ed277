"""Inputs that are several tensors, and the ways to look at a result."""

import pytest
import torch
from diagnostics_twin import Wired, assert_parameters_match, squared_error
from torch import nn

from parity.diagnostics import diagnose, summarise


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 3), nn.Linear(3, 2)

    def forward(self, tokens, mask, features):
        return self.head((self.table(tokens) * mask[..., None]).sum(1) + features)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_inputs_may_be_a_tuple_or_a_dict_of_any_types(by_name, chunk_size):
    torch.manual_seed(0)
    model, targets = Tagger().double(), torch.randn(5, 2).double()
    model.head.bias.register_hook(torch.tanh)
    parts = {"tokens": torch.randint(5, (5, 4)), "mask": torch.rand(5, 4) > 0.3, "features": torch.randn(5, 3).double()}
    inputs = dict(reversed(parts.items())) if by_name else tuple(parts.values())

    result = diagnose(model, inputs, targets, squared_error, chunk_size=chunk_size)

    assert list(result.activations) == ["input[features]" if by_name else "input[2]", "table", "head", "model"]
    assert result.slow == {"table.weight": "it has no closed form", "head.bias": "it has a gradient hook"}
    indexed = Wired(lambda _, rows: model(*(each[rows] for each in parts.values())), table=model.table, head=model.head)
    assert_parameters_match(result, indexed, torch.arange(5), targets, squared_error)
    expected = summarise(indexed, torch.arange(5), targets, squared_error)
    assert summarise(model, inputs, targets, squared_error) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "at least one tensor"),
        ({"x": torch.ones(2, 2), "scale": 3}, r"input\[scale\] must be a tensor"),
        ((torch.ones(2, 2), torch.ones(3)), r"3 inputs in input\[1\] but 2 targets"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(nn.Linear(2, 2), inputs, torch.ones(2, 2), squared_error)


def test_a_result_prints_in_one_line_and_makes_a_table():
    inputs = torch.randn(50, 2)
    result = diagnose(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), inputs, inputs, squared_error)
    assert repr(result).startswith("Diagnosis(examples=50, ") and len(repr(result)) < 120
    frame = result.to_frame()
    assert len(frame) == 50 and frame["loss"].idxmax() == result.worst(1)
    assert frame["cosine/0.weight"].tolist() == result.cosine["0.weight"].tolist()
    assert frame["rank/1"].tolist() == result.ranks["1"].tolist()
