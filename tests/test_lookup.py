"""torch's ways of replacing a weight reach the layers, past their quick lookup."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from sb3_rainbow.networks.layers import Linear

ONES = torch.ones(1, 3)


class Zeroed(nn.Module):
    def forward(self, weight):
        return weight * 0


@pytest.mark.parametrize(
    "zero_weight",
    [
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.zeros(2, 3))),
        lambda layer: prune.random_unstructured(layer, "weight", amount=1.0),
        lambda layer: parametrize.register_parametrization(layer, "weight", Zeroed()),
    ],
    ids=["assigned", "pruned", "parametrised"],
)
def test_a_replaced_weight_is_used(zero_weight):
    layer = Linear(3, 2)
    assert not torch.equal(layer(ONES)[0], layer.bias)
    zero_weight(layer)
    assert torch.equal(layer(ONES)[0], layer.bias)


def test_a_functional_call_uses_its_own_weights():
    weights = {"weight": torch.ones(2, 3), "bias": torch.tensor([0.0, 1.0])}
    assert torch.func.functional_call(Linear(3, 2), weights, ONES).tolist() == [[3, 4]]


def test_a_deleted_weight_is_missing():
    layer = Linear(3, 2)
    del layer.weight
    assert not hasattr(layer, "weight")
