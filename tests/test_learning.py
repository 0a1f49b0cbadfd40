"""Long learning runs: ``pytest -m slow -s`` prints each seed's score."""

import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tasks import StopHalfway, python

from sb3_rainbow import RainbowDQN

pytestmark = pytest.mark.slow


def cartpole_score(model, label):
    score, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 10, seed=1000 + model.seed), 30)
    print(f"{label}, seed {model.seed}: {score:.1f}")
    return score


@pytest.mark.parametrize(("scale", "n_seeds", "needed"), [(1, 5, 4), (0.01, 3, 2), (100, 3, 2)])
def test_the_defaults_solve_cartpole(scale, n_seeds, needed):
    def score(seed):
        env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: scale * reward)
        return cartpole_score(RainbowDQN("MlpPolicy", env, seed=seed).learn(50_000), f"rewards times {scale}")

    assert sum(score(seed) >= 475 for seed in range(n_seeds)) >= needed


@pytest.mark.parametrize("with_buffer", [True, False])
def test_a_resumed_run_keeps_its_score(with_buffer, tmp_path):
    model = RainbowDQN("MlpPolicy", "CartPole-v1", seed=0).learn(50_000, StopHalfway())
    halfway = cartpole_score(model, "halfway")
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model = RainbowDQN.load(tmp_path / "model", gym.make("CartPole-v1"))
    if with_buffer:
        model.load_replay_buffer(tmp_path / "buffer")
    assert cartpole_score(model.learn(2000, reset_num_timesteps=False), "2,000 steps on") > 0.5 * halfway
    assert cartpole_score(model.learn(23_000, reset_num_timesteps=False), "at the end") >= 475


@pytest.mark.parametrize("with_buffer", [True, False])
def test_a_run_resumed_through_the_zoo_keeps_its_score(with_buffer, tmp_path):
    train = ["-m", "rl_zoo3.train", "--algo", "rainbow", "--env", "CartPole-v1", "--seed", 0, "-f", tmp_path]
    train += ["--eval-freq", 2500]
    python(*train, *["--save-replay-buffer"] * with_buffer, "-params", "callback:'tasks.StopHalfway'")
    python(*train, "-i", tmp_path / "rainbow/CartPole-v1_1/CartPole-v1.zip")
    before, after = (np.load(tmp_path / f"rainbow/CartPole-v1_{run}/evaluations.npz")["results"] for run in (1, 2))
    print(f"halfway {before[-1].mean()}, 2,500 steps on {after[0].mean()}, at the end {after[-1].mean()}")
    assert after[0].mean() > 0.5 * before[-1].mean()
    assert after[-1].mean() >= 475


@pytest.mark.parametrize(
    ("env", "median"), [("CartPole-v1", 500), ("Acrobot-v1", -75), ("MountainCar-v0", -105), ("LunarLander-v3", 230)]
)
def test_a_recipe_reaches_its_median_over_five_seeds(env, median, tmp_path):
    if env.startswith("LunarLander"):
        pytest.importorskip("Box2D")
    python("-m", "sb3_rainbow.study", "--env", env, "--evaluations", 1, "--episodes", 100, "--out", tmp_path)
    scores = pd.read_csv(tmp_path / "runs.csv")["score"]
    print(f"{env}: {scores.round(1).tolist()}")
    assert scores.count() == 5
    assert scores.median() >= median


def test_the_zoo_wins_pong_on_four_of_five_seeds(tmp_path):
    means = []
    for seed in range(1, 6):
        agent = ["--algo", "rainbow", "--env", "PongNoFrameskip-v4", "-f", tmp_path / str(seed)]
        python("-m", "rl_zoo3.train", *agent, "--seed", seed)
        output = python("-m", "rl_zoo3.enjoy", *agent, "--no-render", "-n", 20_000).stdout
        means.append(np.mean([float(score) for score in re.findall(r"Score: (\S+)", output)]))
    assert sum(mean >= 18 for mean in means) >= 4, means
