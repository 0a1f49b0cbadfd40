"""Frame skipping, and ALE's vector environment against SB3's wrappers."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecFrameStack
from tasks import small_model, weights_of

from sb3_rainbow.envs import NativeAtariVecEnv, SkipOnceAtariWrapper, native_atari
from sb3_rainbow.envs.native_atari import read_settings

gym.register_envs(ale_py)


def test_skipping_twice_is_refused():
    for use in (lambda env: small_model(env, "CnnPolicy"), NativeAtariVecEnv):
        with pytest.raises(ValueError, match="skipped twice"):
            use(make_atari_env("ALE/Pong-v5"))


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "Pong-v4", "PongNoFrameskip-v4"])
def test_our_wrapper_skips_four_frames_for_any_id(env_id):
    env = small_model(make_vec_env(env_id, wrapper_class=SkipOnceAtariWrapper), "CnnPolicy").env
    env.reset()
    frames = [env.step([0])[3][0]["episode_frame_number"] for _ in range(3)]
    assert np.diff(frames).tolist() == [4, 4]


def test_settings_come_from_the_stock_environment():
    env = SkipOnceAtariWrapper(gym.make("ALE/MsPacman-v5", full_action_space=True), noop_max=7, screen_size=64)
    expected = {"game": "ms_pacman", "full_action_space": True, "repeat_action_probability": 0.25, "frameskip": 4}
    assert read_settings(env).items() >= (expected | {"noop_max": 7, "img_width": 64}).items()


def test_true_scores_lives_and_monitor_files(tmp_path):
    def play(name, wrapper_kwargs):
        stock = make_atari_env(
            "SpaceInvadersNoFrameskip-v4", seed=2**32 - 2, monitor_dir=tmp_path / name, wrapper_kwargs=wrapper_kwargs
        )
        env, steps = NativeAtariVecEnv(stock), []
        env.reset()
        while not steps or "episode" not in steps[-1][2]:
            _, (reward,), (done,), (info,) = env.step(np.array([1]))
            steps.append((reward, done, info))
        return steps

    raw, clipped = play("raw", {"clip_reward": False, "terminal_on_life_loss": False}), play("clipped", {})
    score, (rewards, dones, infos) = sum(step[0] for step in raw), zip(*clipped, strict=True)
    assert (sum(step[1] for step in raw), sum(dones)) == (1, 3)
    assert set(rewards) == {0, 1}
    assert infos[-1]["episode"]["r"] == score > 5 * sum(rewards)
    assert infos[-1]["episode"]["l"] == pytest.approx(4 * len(clipped), abs=35)
    assert load_results(str(tmp_path / "clipped"))["r"].tolist() == [score]


def test_a_time_limit_keeps_the_final_frame():
    env = NativeAtariVecEnv(
        make_atari_env("PongNoFrameskip-v4", 2, seed=0, env_kwargs={"max_num_frames_per_episode": 400})
    )
    observations, dones = env.reset(), [False]
    while not dones[0]:
        previous = observations
        observations, _, dones, infos = env.step(np.zeros(2, int))
    final = infos[0]["terminal_observation"]
    assert infos[0]["TimeLimit.truncated"]
    assert (final != previous[0]).mean() < (final != observations[0]).mean()


def test_each_life_starts_with_fire():
    env, dones = NativeAtariVecEnv(make_atari_env("BreakoutNoFrameskip-v4", seed=0)), []
    env.reset()
    for _ in range(400):
        dones.append(env.step(np.array([0]))[2][0])
    assert sum(dones) >= 5


def test_pixels_match_the_stock_wrappers():
    stock = make_atari_env("PongNoFrameskip-v4", seed=0)
    frames = []
    for env in (NativeAtariVecEnv(stock), stock):
        env.reset()
        frames.append([env.step(np.array([0]))[0] for _ in range(30)][-1].ravel().astype(int))
    # The ball and the opponent differ with the number of no-ops.
    assert (abs(frames[0] - frames[1]) > 1).mean() < 0.02


def test_what_ale_cannot_run_stays_on_the_stock_wrappers():
    def make(n_envs=2, render_mode=None, wrapper=AtariWrapper):
        return make_vec_env(
            "PongNoFrameskip-v4", n_envs, wrapper_class=wrapper, env_kwargs={"render_mode": render_mode}
        )

    custom = make(wrapper=lambda env: gym.wrappers.TransformReward(AtariWrapper(env), abs))
    envs = [native_atari(env) for env in (make(), make(1), make(render_mode="rgb_array"), custom)]
    assert [isinstance(env, NativeAtariVecEnv) for env in envs] == [True, False, False, False]
    assert {env.observation_space.shape for env in envs} == {(1, 84, 84)}
    with pytest.raises(ValueError, match="TransformReward"):
        NativeAtariVecEnv(custom)


def test_overlapped_training_is_seeded_and_loses_no_update():
    def train():
        env = VecFrameStack(NativeAtariVecEnv(make_atari_env("BreakoutNoFrameskip-v4", 2), n_threads=2), 4)
        return small_model(env, "CnnPolicy", train_freq=1, policy_kwargs={"encoder": "small"}).learn(120)

    first, second = train(), train()
    assert (first._n_updates, first.replay_buffer.n_stored) == (50, 120)
    assert torch.equal(weights_of(first), weights_of(second))
    assert first.replay_buffer.stores[""].written < 130


@pytest.mark.parametrize(("train_freq", "stop_at"), [(1, 1000), (4, 1000), (4, 102)])
def test_overlapped_training_stores_each_step_in_order(train_freq, stop_at):
    env = VecFrameStack(NativeAtariVecEnv(make_atari_env("BreakoutNoFrameskip-v4", 2)), 4)
    model = small_model(env, "CnnPolicy", train_freq=train_freq, n_steps=1, policy_kwargs={"encoder": "small"})
    seen = []

    def watch(step, _):
        seen.append((model._last_obs.copy(), step["actions"], step["dones"]))
        return model.num_timesteps < stop_at

    model.learn(122, watch)
    # SB3 does not store the step at which a callback stops it.
    observations, actions, dones = map(np.concatenate, zip(*seen[: (stop_at - 1) // 2], strict=True))
    stored = model.replay_buffer.gather(torch.arange(model.replay_buffer.n_stored))
    assert dones.any()
    np.testing.assert_array_equal(stored.observations, observations)
    np.testing.assert_array_equal(stored.actions.ravel(), actions)
    np.testing.assert_array_equal(stored.dones.ravel(), dones)
