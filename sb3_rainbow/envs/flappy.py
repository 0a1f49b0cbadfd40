"""``FlappyBirdFeatures-v0``: Flappy Bird by its 12 features, with a time limit so that a good agent's game ends."""

from typing import Any

import gymnasium as gym

# It asks for pygame, which has no build for our Python, and runs on our pygame-ce.
INSTALL = "pip install --no-deps flappy-bird-gymnasium"


def make_flappy_bird(**kwargs: Any) -> gym.Env:
    try:
        from flappy_bird_gymnasium import FlappyBirdEnv
    except ModuleNotFoundError as error:
        raise gym.error.DependencyNotInstalled(f"Flappy Bird needs `{INSTALL}`") from error
    return FlappyBirdEnv(**{"use_lidar": False} | kwargs)
