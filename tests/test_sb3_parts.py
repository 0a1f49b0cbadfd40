"""Spaces, and the rest of SB3 that scripts use with DQN."""

import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from stable_baselines3.her import HerReplayBuffer
from tasks import DICT, VECTOR, Chain, Noise, small_model, weights_of
from test_replay import everything
from torch import nn

from sb3_rainbow import RainbowDQN
from sb3_rainbow.envs import FlattenMultiDiscrete

CHANNEL_LAST = spaces.Box(0, 255, (40, 42, 3), np.uint8)


@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("MlpPolicy", spaces.Box(-1, 1, (2, 3), np.float64)),
        ("MlpPolicy", spaces.Box(0, 1, (10, 10, 4), bool)),
        ("MlpPolicy", spaces.Box(0, 999, (3,), np.uint16)),
        ("MlpPolicy", spaces.Box(-1, 1, (3,), np.float16)),
        ("MlpPolicy", spaces.Discrete(5, start=-2)),
        ("MlpPolicy", spaces.MultiDiscrete([2, 3], start=[1, -1])),
        ("MlpPolicy", spaces.MultiBinary([2, 3])),
        ("CnnPolicy", CHANNEL_LAST),
        ("CnnPolicy", spaces.Box(0, 255, (3, 41, 40), np.uint8)),
        ("MultiInputPolicy", spaces.Dict({"b": CHANNEL_LAST, "a": spaces.MultiDiscrete([2, 2])})),
    ],
    ids=str,
)
def test_observation_spaces(policy, space, tmp_path):
    with warnings.catch_warnings(action="error"):
        model = small_model(make_vec_env(lambda: Noise(space), 2), policy).learn(60)
        model.save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
        assert len({tuple(model.q_values(space.sample())) for _ in range(20)}) > 1
        assert model.predict(space.sample())[0].shape == ()


def test_actions_that_start_anywhere():
    class Shifted(Chain):
        action_space = spaces.Discrete(2, start=-5)

        def step(self, action):
            assert action in (-5, -4)
            return super().step(action + 5)

    model = small_model(Shifted(), learning_rate=3e-3, target_update_interval=40).learn(1200)
    assert model.predict(Chain.states, deterministic=True)[0].tolist() == [-4] * 3
    assert model.policy.predict(Chain.states, deterministic=True)[0].tolist() == [-4] * 3


def test_multi_discrete_actions_need_the_wrapper_that_the_error_names():
    env = Noise(action_space=spaces.MultiDiscrete([2, 3], start=[1, -1]))
    with pytest.raises(ValueError, match="FlattenMultiDiscrete"):
        small_model(env)
    wrapped = FlattenMultiDiscrete(env)
    assert len({tuple(wrapped.action(action)) for action in range(6)}) == 6
    assert small_model(wrapped).learn(40)._n_updates == 5


@pytest.mark.parametrize("space", [VECTOR, DICT], ids=["vector", "dict"])
def test_vec_normalize_applies_its_latest_statistics_to_each_reward(space):
    keys = ["vector"] if space is DICT else None
    env = VecNormalize(make_vec_env(lambda: Noise(space)), norm_obs_keys=keys, clip_reward=1.0)
    buffer = small_model(env, "MultiInputPolicy" if keys else "MlpPolicy", gamma=1.0).learn(40).replay_buffer
    raw, normalized = everything(buffer), buffer.gather(torch.arange(40), env)
    pick = (lambda obs: obs["vector"].numpy()) if keys else np.asarray
    statistics = env.obs_rms["vector"] if keys else env.obs_rms
    expected = (pick(raw.observations) - statistics.mean) / np.sqrt(statistics.var)
    np.testing.assert_allclose(pick(normalized.observations), expected, atol=1e-5)
    assert normalized.rewards[0].item() == pytest.approx(env.normalize_reward(buffer.steps[:3, 1].numpy()).sum())


def test_subprocesses_give_the_same_run():
    env = SubprocVecEnv([Noise], start_method="fork")
    assert torch.equal(weights_of(small_model(env).learn(100)), weights_of(small_model().learn(100)))
    env.close()


def test_her_learns_and_resumes(tmp_path):
    def make_env():
        return BitFlippingEnv(3, max_steps=3)

    settings = {"learning_rate": 3e-3, "gamma": 0.8, "batch_size": 32, "train_freq": 2, "target_update_interval": 40}
    with warnings.catch_warnings(action="error"):
        model = small_model(make_env(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer, **settings).learn(1500)
    assert (model.n_steps, model.prioritized) == (1, False)
    assert evaluate_policy(model, make_vec_env(make_env), 50)[0] > -1.3
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = RainbowDQN.load(tmp_path / "model", make_env())
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.learn(8, reset_num_timesteps=False)._n_updates == model._n_updates + 4


@pytest.mark.parametrize(
    "settings",
    [
        {"replay_buffer_class": ReplayBuffer},
        {"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 2}, "n_steps": 2},
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        {"train_freq": (1, "episode"), "gradient_steps": -1},
        {"tau": 0.01, "target_update_interval": 1},
        {"policy_kwargs": {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"momentum": 0.9}}},
        {"policy_kwargs": {"net_arch": [], "activation_fn": nn.Tanh}},
        {"policy_kwargs": {"net_arch": [8, 8, 8], "activation_fn": nn.PReLU, "layer_norm": True}},
        {"policy": "CnnPolicy", "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 16}}},
        {"policy": "CnnPolicy", "policy_kwargs": {"features_extractor_class": NatureCNN}},
        {
            "policy": "CnnPolicy",
            "env": Noise(spaces.Box(-1, 1, (1, 40, 40))),
            "policy_kwargs": {"normalize_images": False},
        },
        {"policy": "MultiInputPolicy", "policy_kwargs": {"features_extractor_kwargs": {"cnn_output_dim": 8}}},
    ],
)
def test_dqns_options(settings):
    with warnings.catch_warnings(action="error"):
        model = small_model(**settings).learn(260)
        before = weights_of(model)
        assert not torch.equal(weights_of(model.learn(40)), before)


class Normalizing(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 3)
        self.norm, self.unused = nn.BatchNorm1d(3), nn.Linear(1, 1)

    def forward(self, observations):
        return self.norm(observations)


def test_batch_norm_learns_from_updates_only_and_reaches_the_target():
    model = small_model(policy_kwargs={"features_extractor_class": Normalizing}, target_update_interval=1).learn(101)
    online, target = (network.features_extractor.norm for network in (model.q_net, model.q_net_target))
    assert online.num_batches_tracked == model._n_updates
    assert target.num_batches_tracked == model._n_updates - 1
    assert not torch.equal(target.running_mean, torch.zeros(3))


def test_channels_last_weights_learn_the_same():
    plain, rearranged = (small_model(policy="CnnPolicy", precision="float32") for _ in range(2))
    rearranged.policy.to(memory_format=torch.channels_last)
    for model in (plain, rearranged):
        model.set_random_seed(0)
        model.learn(28)
    assert (weights_of(plain) - weights_of(rearranged)).abs().mean() < 1e-6


def test_frozen_weights_stay():
    model = small_model(policy="CnnPolicy")
    frozen = model.q_net.features_extractor.requires_grad_(False).convolutions[0].weight
    before = frozen.clone()
    assert model.learn(40)._n_updates == 5
    assert torch.equal(frozen, before)


def test_the_target_moves_by_tau():
    model = small_model(target_update_interval=1000).learn(40)
    online, target = model.q_net.q_net[0].weight, model.q_net_target.q_net[0].weight
    expected = 0.25 * online + 0.75 * target
    model.engine.learner.sync_target(0.25)
    torch.testing.assert_close(target, expected)


def test_callbacks_and_set_parameters(tmp_path):
    callbacks = [
        CheckpointCallback(40, str(tmp_path), save_replay_buffer=True),
        EvalCallback(make_vec_env(Noise), eval_freq=40, best_model_save_path=str(tmp_path), verbose=0),
    ]
    small_model().learn(60, callbacks)
    other = small_model(seed=5)
    other.set_parameters(str(tmp_path / "best_model"))
    other.load_replay_buffer(tmp_path / "rl_model_replay_buffer_40_steps")
    assert torch.equal(weights_of(other), weights_of(RainbowDQN.load(tmp_path / "rl_model_40_steps")))
    assert other.replay_buffer.size() == 39


def test_learning_restores_the_thread_count():
    torch.set_num_threads(2)
    try:
        seen = set()
        small_model().learn(8, lambda *_: seen.add(torch.get_num_threads()) or True)
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(1)
