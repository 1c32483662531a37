from typing import NamedTuple

import pytest
import torch
from torch import nn

from refrl.errors import RefrlError
from refrl.runner.traced import Traced


class Result(NamedTuple):
    total: torch.Tensor
    parts: dict


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(2.0))
        self.inner = nn.LeakyReLU(0.5)
        self.shift = torch.tensor(1.0)
        self.unread = 0

    def apply_to(self, pair, power):
        scaled = self.inner(self.weight * pair["a"]) ** power
        return Result(scaled + pair["b"] + self.shift, {"scaled": scaled, "note": None})


@pytest.mark.parametrize("generate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_follows_its_arguments_and_the_state(generate):
    scaler = Scaler()
    traced = Traced(scaler.apply_to, generate)
    x = torch.tensor([1.0, -4.0])
    first = traced({"a": x, "b": x}, 1)  # One tensor twice.
    assert first.total.tolist() == [4, -7]
    assert (first.parts["scaled"].tolist(), first.parts["note"]) == ([2, -4], None)
    assert traced({"a": x, "b": torch.zeros(4)[::2]}, 1).total.tolist() == [3, -3]
    assert traced({"b": 0 * x, "a": x}, 2).total.tolist() == [5, 17]
    with torch.no_grad():
        scaler.weight.fill_(3)
        scaler.shift.zero_()
    scaler.unread = 1
    assert traced({"a": x[:1], "b": x[1:]}, 1).total.tolist() == [-1]
    assert traced({"a": x, "b": x}, 1).total.tolist() == [4, -10]
    assert first.total.tolist() == [4, -7]
    assert type(scaler) is Scaler


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("inner", "negative_slope", 0.1),
        ("", "shift", torch.tensor(5.0)),
        ("", "weight", nn.Parameter(torch.tensor(5.0))),
    ],
)
def test_a_changed_constant_is_an_error_never_a_stale_result(path, name, value):
    scaler = Scaler()
    traced, pair = Traced(scaler.apply_to, False), {"a": torch.ones(1), "b": torch.ones(1)}
    traced(pair, 1)
    setattr(scaler.get_submodule(path), name, value)
    with pytest.raises(RefrlError, match=f"{name} as a constant"):
        traced(pair, 1)
