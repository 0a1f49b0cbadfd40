"""Flappy Bird: an introductory Double DQN recipe beside Rainbow, for the same number of steps.

It plots each agent's epsilon, loss and reward to flappy_bird.png. First run
`pip install --no-deps flappy-bird-gymnasium`.
"""

import argparse
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import yaml
from rl_zoo3.utils import linear_schedule
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_rainbow import DoubleDQN, RainbowDQN
from sb3_rainbow.recipes import RECIPES

ENV_ID = "FlappyBirdFeatures-v0"
PLOTS = {"epsilon": "rollout/exploration_rate", "loss": "train/loss", "reward": "rollout/ep_rew_mean"}


def double_dqn(seed: int) -> RainbowDQN:
    """The recipe names no layer width, update rate or epsilon schedule: those are DQN's defaults."""
    return DoubleDQN(
        "MlpPolicy",
        ENV_ID,
        policy_kwargs={"net_arch": [64, 64], "activation_fn": nn.LeakyReLU},  # three linear layers
        buffer_size=100_000,
        target_update_interval=100 * 4,  # 100 updates, at one every 4 steps
        exploration_initial_eps=0.9,
        exploration_final_eps=0.01,
        batch_size=32,
        learning_rate=1e-3,
        loss="mse",
        seed=seed,
    )


def rainbow(recipe: dict[str, Any], seed: int) -> RainbowDQN:
    """The zoo's recipe, with the entries that the zoo itself reads turned into objects."""
    env = make_vec_env(ENV_ID, recipe.pop("n_envs"))
    recipe["learning_rate"] = linear_schedule(recipe["learning_rate"].removeprefix("lin_"))
    return RainbowDQN(env=VecNormalize(env, **recipe.pop("normalize")), seed=seed, **recipe)


def mean_pipes(model: RainbowDQN, n_games: int) -> float:
    env, pipes = make_vec_env(ENV_ID, n_games, seed=1000), []
    if (training := model.get_vec_normalize_env()) is not None:
        env = VecNormalize(env, training=False)
        env.obs_rms = training.obs_rms

    def note_score(variables: dict[str, Any], _: Any) -> None:
        if variables["done"]:
            pipes.append(variables["info"]["score"])

    evaluate_policy(model, env, n_games, callback=note_score)
    return float(np.mean(pipes))


def main() -> None:
    recipe = yaml.safe_load((RECIPES / "rainbow.yml").read_bytes())[ENV_ID]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=recipe.pop("n_timesteps"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    figure, panels = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    for name, model in {"Double DQN": double_dqn(args.seed), "Rainbow": rainbow(recipe, args.seed)}.items():
        folder = f"logs/flappy_bird/{type(model).__name__}"
        model.set_logger(configure(folder, ["csv"]))
        model.learn(args.steps, log_interval=10).dump_logs()
        progress = pd.read_csv(f"{folder}/progress.csv")
        for panel, (title, column) in zip(panels, PLOTS.items(), strict=True):
            panel.plot(progress["time/total_timesteps"], progress[column], label=name)
            panel.set(title=title, xlabel="steps", yscale="log" if title == "loss" else "linear")
        print(f"{name} passes {mean_pipes(model, 20):.1f} pipes")
    panels[0].legend()
    figure.savefig("flappy_bird.png")


if __name__ == "__main__":
    main()
