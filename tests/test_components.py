"""The switches: every combination works, and each learns known values."""

import inspect
import itertools
import json
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from tasks import ALL_OFF, ALL_ON, POLICIES, Chain, Noise, small_model, weights_of

from sb3_rainbow import DoubleDQN, DuelingDQN, RainbowDQN

COMBINATIONS = [
    dict(zip(ALL_ON, values, strict=True)) for values in itertools.product(*((ALL_OFF[k], ALL_ON[k]) for k in ALL_ON))
]


def name_of(switches):
    return "+".join(name for name in switches if switches[name] == ALL_ON[name]) or "none"


@pytest.mark.parametrize("switches", COMBINATIONS, ids=name_of)
@pytest.mark.parametrize("policy", POLICIES)
def test_every_combination_trains_saves_and_loads(switches, policy, tmp_path):
    model = small_model(policy=policy, **switches)
    before = weights_of(model)
    model.learn(32).save(tmp_path / "model")
    assert not torch.equal(weights_of(model), before)
    loaded, observation = RainbowDQN.load(tmp_path / "model", device="cpu"), model.observation_space.sample()
    np.testing.assert_array_equal(loaded.q_values(observation), model.q_values(observation))
    assert json.loads(zipfile.ZipFile(tmp_path / "model.zip").read("data")).items() >= switches.items()


@pytest.mark.parametrize("switches", [ALL_OFF, *(ALL_OFF | {k: ALL_ON[k]} for k in ALL_ON), ALL_ON], ids=name_of)
def test_q_reaches_the_known_values(switches):
    settings = {"gamma": 0.9, "learning_starts": 100, "batch_size": 32, "target_update_interval": 50, "train_freq": 2}
    settings["buffer_size"] = 2500  # noisy layers soon stop trying the worse action, so the warm-up has to stay
    model = small_model(Chain(), learning_rate=lambda remaining: 3e-3 * remaining, **settings, **switches).learn(2500)
    np.testing.assert_allclose(model.q_values(Chain.states), Chain().true_q(0.9), atol=0.05)


def test_dqns_arguments_keep_their_places():
    theirs = list(inspect.signature(DQN).parameters)
    assert list(inspect.signature(RainbowDQN).parameters)[: len(theirs)] == theirs


def test_all_six_are_on_by_default():
    assert vars(RainbowDQN("MlpPolicy", Noise())).items() >= ALL_ON.items()


@pytest.mark.parametrize(("preset", "dueling"), [(DoubleDQN, False), (DuelingDQN, True)])
def test_presets_have_dqns_defaults(preset, dueling, tmp_path):
    preset("MlpPolicy", Noise(), 0.01, batch_size=5).learn(120).save(tmp_path / "model")
    model, dqn = preset.load(tmp_path / "model"), DQN("MlpPolicy", Noise(), 0.01, batch_size=5)
    for name in inspect.signature(DQN).parameters.keys() & vars(dqn).keys() - {"policy", "env", "replay_buffer_class"}:
        assert getattr(model, name) == getattr(dqn, name), name
    assert vars(model).items() >= (ALL_OFF | {"double_q": True, "dueling": dueling}).items()


@pytest.mark.parametrize(
    ("settings", "first", "last"),
    [
        ({}, 0, 0),
        ({"noisy": False}, 1, 0.05),
        ({"exploration_final_eps": 0.2}, 1, 0.2),
        ({"exploration_initial_eps": 0}, 0, 0),
    ],
)
def test_epsilon(settings, first, last):
    schedule = small_model(**settings).exploration_schedule
    assert (schedule(1), schedule(0)) == (first, last)


def test_each_environment_flips_its_own_coin():
    model = small_model(noisy=False)
    model.exploration_rate, observations = 0.5, np.zeros((3000, 3), np.float32)
    differing = model.predict(observations)[0] != model.predict(observations, deterministic=True)[0]
    assert differing.mean() == pytest.approx(0.5 * 2 / 3, abs=0.04)


def test_noise_follows_deterministic():
    model, observation = small_model(), np.ones(3, np.float32)
    assert len({int(model.predict(observation, deterministic=True)[0]) for _ in range(100)}) == 1
    assert len({int(model.predict(observation)[0]) for _ in range(100)}) > 1


def test_rollouts_are_noisy():
    env = Noise()
    env.observation_space = type(env.observation_space)(1, 1, (3,))
    model = small_model(env, learning_starts=0, gradient_steps=0).learn(100)
    assert len(set(model.replay_buffer.sample(500).actions.flatten().tolist())) > 1


def test_a_seed_fixes_the_weights():
    first, again, other = (weights_of(small_model(make_vec_env(Noise, 2), seed=seed).learn(600)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("policy", POLICIES)
def test_readouts(policy):
    model = small_model(make_vec_env(lambda: Noise(POLICIES[policy]), 2), policy).learn(40)
    batch, single = model.env.reset(), model.observation_space.sample()
    atoms, probabilities = model.value_distribution(batch)
    assert (model.q_values(single).shape, model.value_distribution(single)[1].shape) == ((3,), (3, 51))
    np.testing.assert_allclose(probabilities @ atoms, model.q_values(batch), rtol=1e-4)
    np.testing.assert_allclose(model.q_net(model.policy.obs_to_tensor(batch)[0]).detach(), model.q_values(batch))
    np.testing.assert_array_equal(model.predict(batch, deterministic=True)[0], model.q_values(batch).argmax(axis=1))


def test_logs():
    logged = small_model().learn(100, log_interval=None).logger.name_to_value
    assert all(logged[f"train/{name}"] > 0 for name in ("loss", "mean_q", "beta", "noise_scale", "learning_rate"))
