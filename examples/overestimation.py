"""Why Double Q-learning matters: what DQN and Double DQN predict, against the return that they really obtain.

In a casino, every bet loses a little on average and wins or loses a lot by chance. DQN's target takes the largest of
many noisy estimates, so it believes in a profit. Double DQN lets one network choose and the other judge.
"""

import argparse
from typing import Any

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from stable_baselines3 import DQN

from sb3_rainbow import DoubleDQN

GAMMA, N_POINTS = 0.99, 10
# The buffer turns over between target copies, so the two networks' errors are nearly independent.
SETTINGS = {"learning_rate": 1e-3, "gamma": GAMMA, "buffer_size": 500, "target_update_interval": 1000}
# Every bet keeps being tried, so no estimate goes stale.
SETTINGS["exploration_final_eps"] = 1.0


class Casino(gym.Env):
    """Twenty bets that each pay -0.1 on average, whatever the observation. Each round may be the last."""

    observation_space = gym.spaces.Box(-1, 1, (8,), np.float32)
    action_space = gym.spaces.Discrete(20)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.observe(), self.np_random.normal(-0.1, 1), self.np_random.random() < 0.1, False, {}

    def observe(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 8).astype(np.float32)


def predicted_and_obtained(model: DQN, n_episodes: int = 200) -> np.ndarray:
    """The greedy policy's mean Q-value at the start of an episode, and its mean discounted return."""
    env, episodes = Casino(), []
    for episode in range(n_episodes):
        observation, _ = env.reset(seed=episode)
        predicted = model.q_net(model.policy.obs_to_tensor(observation)[0]).max().item()
        obtained, discount, over = 0.0, 1.0, False
        while not over:
            observation, reward, over, _, _ = env.step(model.predict(observation, deterministic=True)[0])
            obtained, discount = obtained + discount * reward, discount * GAMMA
        episodes.append((predicted, obtained))
    return np.mean(episodes, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    stretch = args.steps // N_POINTS
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    for panel, algorithm in zip(panels, (DQN, DoubleDQN), strict=True):
        model = algorithm("MlpPolicy", Casino(), seed=args.seed, **SETTINGS)
        curve = [predicted_and_obtained(model.learn(stretch, reset_num_timesteps=False)) for _ in range(N_POINTS)]
        panel.plot(stretch * np.arange(1, N_POINTS + 1), curve, label=["predicted Q", "return obtained"])
        panel.set(title=algorithm.__name__, xlabel="steps")
        print(f"{algorithm.__name__} predicts {curve[-1][0]:.2f} and obtains {curve[-1][1]:.2f}")
    panels[0].legend()
    figure.savefig("overestimation.png")


if __name__ == "__main__":
    main()
