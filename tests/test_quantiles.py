"""The quantile heads: their loss, the distributions they learn, and their fit with the other switches."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib.common.utils import quantile_huber_loss
from tasks import ALL_OFF, ALL_ON, POLICIES, Chain, small_model, weights_of
from torch.testing import assert_close

from sb3_rainbow import RainbowDQN, losses
from sb3_rainbow.networks.heads import ImplicitQuantileHead, QuantileHead

each_head = pytest.mark.parametrize("value_head", ["quantile", "implicit_quantile"])
OTHER_SWITCHES = [name for name in ALL_ON if name != "value_head"]


class Lottery(gym.Env):
    """One step. Action 0 pays evenly between 0 and 20, and action 1 always 5."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 5.0 if action else self.np_random.uniform(0, 20), True, False, {}


def test_worked_loss():
    # Quantile 0 at 1/4 lies under both targets: (0.125 + 2.5) / 4. Quantile 1 at 3/4: 0.125 / 4 + 1.5 * 3/4.
    loss = losses.quantile_huber(torch.tensor([[0.0, 1]]), torch.tensor([0.25, 0.75]), torch.tensor([[0.5, 3]]))
    assert loss.tolist() == [(0.65625 + 1.15625) / 2]


@pytest.mark.parametrize("n_quantiles", [1, 7, 200])
def test_the_loss_and_its_gradient_equal_sb3_contribs(n_quantiles):
    torch.manual_seed(0)
    taken, following = (3 * torch.randn(2, 16, n_quantiles)).unbind()
    returns, discounts = torch.randn(16), 0.97 * torch.randint(2, (16,))
    ours = QuantileHead(n_quantiles).errors(taken.requires_grad_(), following, returns, discounts).losses.mean()
    theirs = quantile_huber_loss(taken, returns[:, None] + discounts[:, None] * following)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(loss, taken) for loss in (ours, theirs)))


def test_implicit_quantiles_are_judged_at_their_own_fractions():
    taken, following = torch.tensor([[0.0, 4, 0.1, 0.6]]), torch.tensor([[2.0, 2, 0.3, 0.9]])
    errors = ImplicitQuantileHead(2, 1).errors(taken, following, torch.ones(1), torch.tensor([0.5]))
    assert errors.losses.item() == pytest.approx(1.5 * 0.1 + 1.5 * 0.4)


def test_implicit_fractions_are_random_only_with_noise():
    network = small_model(value_head="implicit_quantile", n_quantiles=4).q_net
    fixed, drawn = (
        network.head.split(network.predictions(torch.zeros(2000, 3), noise))[1] for noise in ("off", "shared")
    )
    assert (fixed == torch.tensor([0.125, 0.375, 0.625, 0.875])).all()
    assert_close(drawn[:, 0].histc(10, 0, 1) / 8000, torch.full((10,), 0.1), atol=0.015, rtol=0)


def test_an_environments_quantiles_share_its_noise():
    network = small_model(value_head="implicit_quantile").q_net
    torch.nn.init.zeros_(network.head.embedding.weight)
    quantiles, _ = network.head.split(network.predictions(torch.ones(2, 3), "per_row"))
    assert quantiles.std(dim=2).max() < 1e-6 < quantiles.std(dim=0).min()


@each_head
def test_a_known_distribution_is_learned(value_head):
    settings = {"value_head": value_head, "n_quantiles": 4, "batch_size": 64, "train_freq": 2, "buffer_size": 2000}
    settings |= {"exploration_final_eps": 1, "learning_rate": lambda remaining: 5e-3 * remaining}
    model = small_model(Lottery(), **ALL_OFF | settings).learn(2000)
    atoms, probabilities = model.value_distribution(np.zeros(1))
    # The Huber loss's minimum for this lottery is 0.5 + 19 * fraction.
    np.testing.assert_allclose(atoms, [[2.875, 7.625, 12.375, 17.125], [5, 5, 5, 5]], atol=1)
    np.testing.assert_allclose((atoms * probabilities).sum(axis=1), model.q_values(np.zeros(1)), rtol=1e-5)


@each_head
def test_q_reaches_the_known_values(value_head):
    settings = {"gamma": 0.9, "batch_size": 32, "target_update_interval": 50, "train_freq": 2, "buffer_size": 2500}
    settings |= {"learning_starts": 100, "learning_rate": lambda remaining: 3e-3 * remaining}
    model = small_model(Chain(), value_head=value_head, n_quantiles=8, **settings).learn(2500)
    np.testing.assert_allclose(model.q_values(Chain.states), Chain().true_q(0.9), atol=0.05)


@each_head
@pytest.mark.parametrize("policy", POLICIES)
def test_every_combination_trains_saves_and_loads(value_head, policy, tmp_path):
    for values in itertools.product(*((ALL_OFF[name], ALL_ON[name]) for name in OTHER_SWITCHES)):
        switches = dict(zip(OTHER_SWITCHES, values, strict=True))
        model = small_model(policy=policy, value_head=value_head, n_quantiles=5, **switches)
        before, observation = weights_of(model), model.observation_space.sample()
        model.learn(28).save(tmp_path / "model")
        assert not torch.equal(weights_of(model), before), switches
        atoms, _ = RainbowDQN.load(tmp_path / "model", device="cpu").value_distribution(observation)
        assert atoms.shape == (3, 5)
        np.testing.assert_array_equal(atoms, model.value_distribution(observation)[0])
