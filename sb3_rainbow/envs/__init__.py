"""Environments and wrappers for scripts and recipes."""

from sb3_rainbow.envs.actions import FlattenMultiDiscrete
from sb3_rainbow.envs.atari import SkipOnceAtariWrapper
from sb3_rainbow.envs.native_atari import NativeAtariVecEnv, native_atari

__all__ = ["FlattenMultiDiscrete", "NativeAtariVecEnv", "SkipOnceAtariWrapper", "native_atari"]
