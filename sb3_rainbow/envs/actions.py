"""`MultiDiscrete` actions for an algorithm that needs `Discrete` ones."""

import functools
import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_rainbow.masks import METHOD


class FlattenMultiDiscrete(gym.ActionWrapper):
    """Numbers every combination of a `MultiDiscrete` action, and combines its masks if it has any."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, spaces.MultiDiscrete):
            raise ValueError(f"FlattenMultiDiscrete needs MultiDiscrete actions, not {env.action_space}")
        self.original = env.action_space
        self.sizes = self.original.nvec.ravel().tolist()
        self.action_space = spaces.Discrete(math.prod(self.sizes))
        if env.has_wrapper_attr(METHOD):
            setattr(self, METHOD, self._combined_masks)

    def action(self, action: int) -> np.ndarray:
        choices = np.reshape(np.unravel_index(action, self.sizes), self.original.shape)
        return (choices + self.original.start).astype(self.original.dtype)

    def _combined_masks(self) -> np.ndarray:
        # sb3-contrib lays the dimensions' masks end to end.
        joined = np.hstack(self.env.get_wrapper_attr(METHOD)()).astype(bool)
        return functools.reduce(np.logical_and.outer, np.split(joined, np.cumsum(self.sizes)[:-1])).ravel()
