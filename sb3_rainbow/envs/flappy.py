"""``FlappyBirdFeatures-v0``: Flappy Bird by its 12 features, with a time limit so that a good agent's game ends."""

from typing import Any

import gymnasium as gym


def make_flappy_bird(**kwargs: Any) -> gym.Env:
    try:
        from flappy_bird_gymnasium import FlappyBirdEnv
    except ModuleNotFoundError as error:
        raise gym.error.DependencyNotInstalled("Flappy Bird needs sb3-rainbow's `flappy` extra") from error
    return FlappyBirdEnv(**{"use_lidar": False} | kwargs)
