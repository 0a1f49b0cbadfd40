"""Action masks. `Masked` fails on any illegal move."""

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv
from tasks import ALL_OFF, HEADS, Masked, Noise, small_model
from test_learner import set_q_values
from test_replay import everything

from sb3_rainbow import RainbowDQN
from sb3_rainbow.envs import FlattenMultiDiscrete
from sb3_rainbow.masks import OfferMasks


def test_greedy_and_random_choices_are_legal():
    model, observations = small_model(policy_kwargs={"net_arch": []}, **ALL_OFF), np.zeros((300, 3), np.float32)
    set_q_values(model.q_net, [-5, -1, -3])
    assert model.predict(observations[0], deterministic=True, action_masks=[1, 0, 1])[0] == 2
    assert model.q_values(observations[0]).tolist() == [-5, -1, -3]
    model.exploration_rate = 1.0
    assert set(model.predict(observations, action_masks=np.tile([1, 0, 1], (300, 1)))[0]) == {0, 2}


@pytest.mark.parametrize("value_head", HEADS)
@pytest.mark.parametrize("limit", [1, 3])
def test_targets_use_legal_actions_only(value_head, limit):
    settings = {"gamma": 0.5, "target_update_interval": 40, "learning_rate": lambda remaining: 4e-3 * remaining}
    model = small_model(Masked(limit), value_head=value_head, batch_size=32, train_freq=2, **settings).learn(1500)
    np.testing.assert_allclose(model.q_values(np.eye(2))[:, 2], -2, rtol=0.1)


@pytest.mark.parametrize("separate_processes", [False, True])
def test_the_stored_mask_is_that_of_the_state_n_steps_on(separate_processes):
    env = make_vec_env(Masked, 2, env_kwargs={"limit": 5})
    if separate_processes:
        env = SubprocVecEnv([lambda: Masked(5)] * 2, start_method="fork")
    samples = everything(small_model(env, noisy=False, prioritized=False).learn(200).replay_buffer)
    env.close()
    # Another process resets before it can be asked, so each episode's last step has no target.
    used = samples.weights > 0
    assert used.sum() == (160 if separate_processes else 200)
    assert (samples.next_masks[used, :2] == samples.next_observations[used]).all()


def test_action_masker_and_maskable_evaluation():
    def make_env():
        return ActionMasker(Noise(), lambda _: np.array([False, True, False]))

    callback = MaskableEvalCallback(make_vec_env(Masked), eval_freq=20, verbose=0)
    small_model(Masked()).learn(40, callback)
    assert -6 <= callback.last_mean_reward <= -3
    assert (everything(small_model(make_env()).learn(60).replay_buffer).actions == 1).all()


def test_plain_evaluation_needs_the_masks(tmp_path):
    small_model(Masked()).learn(40).save(tmp_path / "model")
    model = RainbowDQN.load(tmp_path / "model")
    assert -6 <= evaluate_policy(model, OfferMasks(make_vec_env(Masked, 2)), deterministic=False)[0] <= -3
    with pytest.raises(ValueError, match="learned with action masks"):
        evaluate_policy(model, make_vec_env(Masked))


@pytest.mark.parametrize(("mask", "cause"), [([0, 0, 0], "allows no action"), ([1, 1], "must have shape")])
def test_bad_masks(mask, cause):
    with pytest.raises(ValueError, match=cause):
        small_model(ActionMasker(Noise(), lambda _: mask)).learn(4)


def test_a_buffer_without_masks_is_refused():
    with pytest.raises(ValueError, match="keeps no action masks"):
        small_model(Masked(), replay_buffer_class=ReplayBuffer)


def test_flattened_masks():
    env = FlattenMultiDiscrete(
        ActionMasker(Noise(action_space=spaces.MultiDiscrete([2, 3])), lambda _: [0, 1, 1, 0, 1])
    )
    assert [env.action(action).tolist() for action in np.flatnonzero(env.action_masks())] == [[1, 0], [1, 2]]


def test_old_masks_do_not_outlive_their_transitions():
    model = small_model(ActionMasker(Noise(), lambda _: [True, False, True]), buffer_size=20).learn(20)
    model.set_env(Noise())
    assert everything(model.learn(20).replay_buffer).next_masks.all()
