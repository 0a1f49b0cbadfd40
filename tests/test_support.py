"""The value range that fits itself."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from tasks import Chain, Noise, small_model

from sb3_rainbow import RainbowDQN
from sb3_rainbow.support import move_atoms


def value_range(model):
    return model.q_net.head.atoms[[0, -1]].tolist()


def assert_state_values(model, observations, expected):
    """A greedy agent keeps only its best actions' values up to date."""
    np.testing.assert_allclose(model.q_values(observations).max(axis=1), expected, rtol=0.1)


@pytest.mark.parametrize(("scale", "offset"), [(0.001, 0), (1, 0), (1000, 0), (1, -2)])
def test_default_settings_learn_values_of_any_size(scale, offset):
    env = Chain(scale, offset)
    model = RainbowDQN("MlpPolicy", env, seed=0, device="cpu").learn(4000)
    assert_state_values(model, Chain.states, env.true_q(0.99).max(axis=1))


def test_default_settings_follow_rewards_that_grow_a_hundredfold():
    env = Chain()
    model = RainbowDQN("MlpPolicy", env, seed=0, device="cpu").learn(3000)
    # A second level with states of its own, so that the first level's transitions stay true.
    env.scale, env.states = 100.0, 1 - Chain.states
    model.learn(6000, reset_num_timesteps=False)
    assert_state_values(model, env.states, env.true_q(0.99).max(axis=1))
    assert model.q_values(Chain.states).max() < 3  # within an atom of the new range


def test_the_range_reaches_values_that_no_episode_shows():
    class Endless(Chain):
        def step(self, action):
            return self.states[0], 1.0, False, True, {}

    model = small_model(Endless(), gamma=0.9, target_update_interval=20, learning_rate=2e-3).learn(3000)
    assert_state_values(model, Chain.states, 10)


def test_the_range_waits_for_the_first_reward():
    env = Chain(0.0)
    model = small_model(env).learn(300)
    env.scale = 0.001
    low, high = value_range(model.learn(500, reset_num_timesteps=False))
    assert low == 0
    assert 0.001 <= high < 0.01


@pytest.mark.parametrize("ends", [(0, 2), (-3, 1.7), (0, 10), (0, 100)])
def test_moving_the_atoms_keeps_the_q_values(ends):
    model = small_model(Chain(), gamma=0.8, learning_rate=2e-3, target_update_interval=50, v_min=0, v_max=1.2).learn(
        1500
    )
    before = model.q_values(Chain.states)
    move_atoms(model.q_net, torch.linspace(*ends, 51), torch.eye(3), model.policy.optimizer.state)
    assert value_range(model) == pytest.approx(ends)
    np.testing.assert_allclose(model.q_values(Chain.states), before, atol=0.03)


def test_the_range_is_saved_and_the_arguments_stay_open(tmp_path):
    model = small_model(Chain(1000)).learn(300)
    model.save(tmp_path / "model")
    loaded = RainbowDQN.load(tmp_path / "model")
    assert value_range(loaded) == value_range(model)
    assert value_range(loaded)[1] >= 1000
    assert (loaded.v_min, loaded.v_max) == (None, None)


def test_an_explicit_range_is_obeyed_with_one_warning():
    model = small_model(gym.wrappers.TransformReward(Noise(), lambda _: 10.0), v_min=-2, v_max=2)
    with pytest.warns(UserWarning, match="100% of the targets' mass") as caught:
        model.learn(800, log_interval=None)
    assert len(caught) == 1
    assert value_range(model) == [-2, 2]
    assert model.logger.name_to_value["train/clipped_mass"] == pytest.approx(1)


def test_one_end_can_be_explicit():
    with warnings.catch_warnings(action="error"):
        low, high = value_range(small_model(Chain(100), v_min=-7).learn(500))
    assert low == -7
    assert high >= 100
