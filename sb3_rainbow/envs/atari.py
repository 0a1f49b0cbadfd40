"""Skipping Atari frames once: ids such as ``ALE/Pong-v5`` skip by themselves, and so does `AtariWrapper`."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.atari_wrappers import AtariWrapper, MaxAndSkipEnv
from stable_baselines3.common.vec_env import VecEnv

# ALE has no public name for it.
EMULATOR_SKIP = "_frameskip"


class SkipOnceAtariWrapper(AtariWrapper):
    """SB3's `AtariWrapper` for any Atari id: it turns the emulator's own frame skip off."""

    def __init__(self, env: gym.Env, **kwargs: Any) -> None:
        setattr(env.unwrapped, EMULATOR_SKIP, 1)
        super().__init__(env, **kwargs)


def refuse_double_skip(env: VecEnv) -> None:
    if not env.has_attr(EMULATOR_SKIP) or not env.env_is_wrapped(MaxAndSkipEnv, 0)[0]:
        return
    if (skip := env.get_attr(EMULATOR_SKIP, 0)[0]) != 1:
        raise ValueError(
            f"Frames are skipped twice: by the emulator (frameskip={skip}) and again by AtariWrapper. Use a "
            "NoFrameskip-v4 id, env_kwargs=dict(frameskip=1), or sb3_rainbow.envs.SkipOnceAtariWrapper"
        )
