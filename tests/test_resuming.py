"""A run that stops and goes on."""

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from tasks import POLICIES, Chain, Noise, small_model
from test_replay import everything

from sb3_rainbow import RainbowDQN, training


def stop_at(step):
    return lambda variables, _: variables["self"].num_timesteps < step


@pytest.fixture
def stopped(tmp_path):
    model = small_model(Chain(), learning_rate=LinearSchedule(1e-3, 0, 1), learning_starts=100, buffer_size=2000)
    model.learn(1000, stop_at(500)).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    return model


@pytest.mark.parametrize("more", [500, 8])
def test_schedules_and_priorities_carry_on(stopped, tmp_path, monkeypatch, more):
    model = RainbowDQN.load(tmp_path / "model", Chain(), device="cpu")
    model.load_replay_buffer(tmp_path / "buffer")
    torch.testing.assert_close(model.replay_buffer.priorities.levels, stopped.replay_buffer.priorities.levels)
    monkeypatch.delattr(training, "random_actions")
    model.learn(more, stop_at(505), log_interval=None, reset_num_timesteps=False)
    assert model._n_updates == stopped._n_updates + 1
    assert model.logger.name_to_value["train/beta"] == pytest.approx(0.7, abs=0.005)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(5e-4, abs=5e-6)


def test_without_its_buffer_the_trained_policy_refills_it_first(stopped, tmp_path, monkeypatch):
    model = RainbowDQN.load(tmp_path / "model", Chain(), device="cpu")
    monkeypatch.delattr(training, "random_actions")
    assert model.learn(100, reset_num_timesteps=False)._n_updates == stopped._n_updates
    assert model.learn(40, reset_num_timesteps=False)._n_updates == stopped._n_updates + 10


def test_intervals_survive_five_loads(tmp_path):
    model = small_model(make_vec_env(Noise, 4), target_update_interval=100)
    for _ in range(5):
        model.learn(40, reset_num_timesteps=False).save(tmp_path / "model")
        model = RainbowDQN.load(tmp_path / "model", make_vec_env(Noise, 4))
    assert (model.target_update_interval, model.buffer_size, model.n_steps) == (100, 500, 3)


class Steps(Chain):
    """The observation and the reward count an episode's steps."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(3, self.steps, np.float32), float(self.steps), False, False, {}


@pytest.mark.parametrize("interruption", ["learn", "set_env", "callback"])
def test_no_window_crosses_a_break(interruption):
    model = small_model(Steps(), gamma=1.0, learning_starts=100)
    model.learn(8, stop_at(7) if interruption == "callback" else None)
    if interruption == "set_env":
        model.set_env(Steps())
    samples = everything(model.learn(8, reset_num_timesteps=interruption == "learn").replay_buffer)
    first, last = samples.observations[:, 0], samples.next_observations[:, 0]
    assert ((last - first >= 1) & (last - first <= 3)).all()
    assert torch.equal(samples.rewards[:, 0], (last * (last + 1) - first * (first + 1)) / 2)


def test_another_number_of_environments_is_refused_with_the_remedy(stopped, tmp_path):
    model = RainbowDQN.load(tmp_path / "model", make_vec_env(Chain, 2))
    buffer = model.replay_buffer
    with pytest.raises(ValueError, match=r"n_envs=1 and the model has n_envs=2.*load the model with 1"):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer is buffer


def test_a_buffer_takes_the_models_settings(stopped, tmp_path):
    model = small_model(Chain(), per_alpha=1.0, n_steps=1)
    model.load_replay_buffer(tmp_path / "buffer")
    leaves = [each.replay_buffer.priorities.levels[0][:499] for each in (model, stopped)]
    torch.testing.assert_close(leaves[0], leaves[1] ** 2)
    assert (everything(model.replay_buffer).discounts == 0.99).all()


@pytest.mark.parametrize("policy", ["MlpPolicy", "MultiInputPolicy"])
def test_dqns_buffer_loads(policy, tmp_path):
    dqn = DQN(policy, Noise(POLICIES[policy]), buffer_size=30, learning_starts=100).learn(44)
    dqn.save_replay_buffer(tmp_path / "buffer")
    model = small_model(policy=policy, n_steps=1)
    model.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_array_equal(everything(model.replay_buffer).rewards, np.roll(dqn.replay_buffer.rewards, -14))
    assert model.learn(40)._n_updates == 5
