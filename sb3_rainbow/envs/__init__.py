"""Environments and wrappers for scripts and recipes."""

import gymnasium as gym

from sb3_rainbow.envs.actions import FlattenMultiDiscrete
from sb3_rainbow.envs.atari import SkipOnceAtariWrapper
from sb3_rainbow.envs.native_atari import NativeAtariVecEnv, native_atari

__all__ = ["FlattenMultiDiscrete", "NativeAtariVecEnv", "SkipOnceAtariWrapper", "native_atari"]

gym.register("FlappyBirdFeatures-v0", entry_point="sb3_rainbow.envs.flappy:make_flappy_bird", max_episode_steps=10_000)
