"""Worked values for targets, losses and layers."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_rainbow import losses
from sb3_rainbow.networks.heads import CategoricalHead, ScalarHead
from sb3_rainbow.networks.layers import NoisyLinear, QLayers, merge_streams, scale_noise

ATOMS = torch.tensor([-2.0, -1, 0, 1, 2])
P = torch.tensor([[0.1, 0.2, 0.4, 0.2, 0.1]])


def shifted(reward, discount):
    return losses.bellman(torch.tensor([float(reward)]), torch.tensor([float(discount)]), ATOMS)


@pytest.mark.parametrize(
    ("reward", "discount", "expected", "clipped"),
    [
        (0, 0.5, [0, 0.2, 0.6, 0.2, 0], [0, 0]),
        (0, 1, P[0].tolist(), [0, 0]),
        (1, 1, [0, 0.1, 0.2, 0.4, 0.3], [0, 0.1]),
        (10, 1, [0, 0, 0, 0, 1], [0, 1]),
        (-10, 1, [1, 0, 0, 0, 0], [1, 0]),
        (0.25, 0, [0, 0, 0.75, 0.25, 0], [0, 0]),
    ],
)
def test_projection(reward, discount, expected, clipped):
    values = shifted(reward, discount)
    assert losses.project(values, P, ATOMS)[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert losses.clipped_mass(values, P, ATOMS).tolist() == pytest.approx(clipped, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10_000), st.integers(2, 60), st.sampled_from([1e-3, 1.0, 1e3]))
def test_projection_equals_the_dense_formula(seed, n_atoms, scale):
    torch.manual_seed(seed)
    atoms = torch.linspace(-scale, 2 * scale, n_atoms)
    probabilities = torch.randn(16, n_atoms).softmax(dim=1)
    values = losses.bellman(torch.randn(16).round() * scale, torch.tensor([0, 0.5, 0.99, 1]).repeat(4), atoms)
    distances = (values.clamp(atoms[0], atoms[-1])[:, :, None] - atoms).abs() / (atoms[1] - atoms[0])
    projected = losses.project(values, probabilities, atoms)
    assert_close(projected, ((1 - distances).clamp_min(0) * probabilities[:, :, None]).sum(dim=1), atol=1e-4, rtol=0)
    assert_close(projected.sum(dim=1), torch.ones(16))


def test_cross_entropy_of_extreme_logits():
    logits = torch.tensor([[0.0, -200, -200]], requires_grad=True)
    loss = losses.cross_entropy(logits, torch.tensor([[0.5, 0.5, 0]]))
    loss.backward()
    assert loss.item() == pytest.approx(100)
    assert logits.grad[0].tolist() == pytest.approx([0.5, -0.5, 0])


def test_a_perfect_distribution_has_no_priority_however_wide():
    errors = CategoricalHead(5, -2, 2).errors(P.log(), P.log(), torch.zeros(1), torch.ones(1))
    assert errors.losses.item() == pytest.approx(1.4708, abs=1e-4)
    assert errors.priorities.item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("loss", "expected"), [("huber", 2.5), ("mse", 9)])
def test_scalar_losses(loss, expected):
    errors = ScalarHead(loss).errors(
        torch.ones(1, 1), torch.full((1, 1), 4.0), torch.tensor([2.0]), torch.tensor([0.5])
    )
    assert (errors.losses.item(), errors.priorities.item()) == (expected, 3)


def test_batch_loss_is_the_weighted_mean():
    assert losses.batch_loss(torch.tensor([2.0, 4]), torch.tensor([1, 0.5])).item() == 2


def test_streams_merge_row_by_row():
    merged = merge_streams(torch.ones(2, 1, 1), torch.tensor([[1.0, 3], [10, 30]]).unsqueeze(2))
    assert merged.squeeze(2).tolist() == [[0, 2], [-9, 11]]


def test_noisy_initialisation():
    layer = NoisyLinear(100, 200, 0.5)
    assert_close(torch.cat((layer.weight_sigma.flatten(), layer.bias_sigma)), torch.full((20_200,), 0.05))
    assert 0.09 < layer.weight.abs().max() <= 0.1
    assert 0.09 < layer.bias.abs().max() <= 0.1


@pytest.mark.parametrize("repeats", [1, 50])
def test_factorised_noise(repeats):
    layer = NoisyLinear(2, 1, 0.5)
    layer.load_state_dict({name: torch.full_like(value, "sigma" in name) for name, value in layer.state_dict().items()})
    noise = iter([scale_noise(torch.tensor([[4.0, -1]])), scale_noise(torch.tensor([[9.0]]))])
    bias, *with_weights = layer(torch.tensor([[0.0, 0], [1, 0], [0, 1]] * repeats), noise).flatten()[:3].tolist()
    assert (bias, [output - bias for output in with_weights]) == (3, [6, -3])


def test_noise_is_shared_in_updates_and_separate_in_acting():
    layers, features = QLayers(3, [8], 2, 1, torch.nn.ReLU, True, 0.5, False), torch.ones(2, 3)
    assert_close(*layers(features, "shared"))
    assert not torch.allclose(*layers(features, "per_row"))
