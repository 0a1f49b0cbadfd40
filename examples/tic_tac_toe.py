"""Action masks: Rainbow learns tic-tac-toe against a random player, and never plays on a taken square."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env

from sb3_rainbow import RainbowDQN

SQUARES = np.arange(9).reshape(3, 3)
LINES = np.vstack((SQUARES, SQUARES.T, SQUARES.diagonal(), np.fliplr(SQUARES).diagonal()))


class TicTacToe(gym.Env):
    """The agent moves first. A win earns 1 and a loss -1; an illegal move is an error."""

    observation_space = gym.spaces.MultiBinary((2, 9))
    action_space = gym.spaces.Discrete(9)

    def action_masks(self) -> np.ndarray:
        """Rainbow finds this method by its name."""
        return ~self.marks.any(axis=0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.marks = np.zeros((2, 9), np.int8)
        return self.marks.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.play(0, action)
        if not reward and self.action_masks().any():
            reward = -self.play(1, self.np_random.choice(np.flatnonzero(self.action_masks())))
        return self.marks.copy(), reward, bool(reward) or not self.action_masks().any(), False, {}

    def play(self, player: int, square: int) -> float:
        if not self.action_masks()[square]:
            raise ValueError(f"Square {square} is taken")
        self.marks[player, square] = 1
        return float(self.marks[player, LINES].all(axis=1).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()

    model = RainbowDQN("MlpPolicy", TicTacToe(), seed=0).learn(args.steps)
    returns, _ = evaluate_policy(model, make_vec_env(TicTacToe, 10, seed=1), 1000, return_episode_rewards=True)
    print(f"Won {returns.count(1)}, drew {returns.count(0)} and lost {returns.count(-1)} of 1000 games")


if __name__ == "__main__":
    main()
