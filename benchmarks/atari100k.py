"""Scores a study's final agents by the Atari-100k protocol: whole games, with epsilon 0.001 and no noise."""

import argparse
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_rainbow import RainbowDQN
from sb3_rainbow.acting import epsilon_greedy
from sb3_rainbow.study.run import SCORING_SEED
from sb3_rainbow.study.statistics import atari_baselines

gym.register_envs(ale_py)

EPSILON = 0.001


def mean_score(folder: Path, env_id: str, n_games: int) -> float:
    model = RainbowDQN.load(next(folder.glob(f"rainbow/*/{env_id}.zip")))
    env = VecFrameStack(make_atari_env(env_id, 1, seed=SCORING_SEED), 4)
    agent: Any = SimpleNamespace(
        predict=lambda images, **_: (epsilon_greedy(model.q_values(images), None, EPSILON), None)
    )
    return float(np.mean(evaluate_policy(agent, env, n_games)[0]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.atari100k", description=__doc__)
    parser.add_argument("study", type=Path, help="a study's --out folder")
    parser.add_argument("--games", type=int, default=10, help="for each agent (default: 10)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    runs = pd.read_csv(args.study / "runs.csv")
    runs["score"] = [mean_score(args.study / run.folder, run.env, args.games) for run in runs.itertuples()]
    random, human = np.array([atari_baselines(env) for env in runs["env"]]).T
    runs["normalised"] = (runs["score"] - random) / (human - random)
    print(runs.pivot_table("score", ["variant", "env"], "seed", margins=True, margins_name="mean").iloc[:-1].round(1))
    print(runs.groupby("variant")["normalised"].mean().round(3))


if __name__ == "__main__":
    main()
