"""Small environments whose right values are known, and helpers that the tests share."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_rainbow import RainbowDQN

ROOT = Path(__file__).parents[1]
ALL_OFF = {
    "double_q": False,
    "dueling": False,
    "prioritized": False,
    "n_steps": 1,
    "value_head": "scalar",
    "noisy": False,
}
ALL_ON = {
    "double_q": True,
    "dueling": True,
    "prioritized": True,
    "n_steps": 3,
    "value_head": "categorical",
    "noisy": True,
}
HEADS = ["scalar", "categorical", "quantile", "implicit_quantile"]
SUCCESSOR = {
    "value_head": "implicit_quantile",
    "n_quantiles": 4,
    "munchausen": 0.9,
    "random_shift": 2,
    "policy_kwargs": {"encoder": "impala"},
}
VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (4, 40, 40), np.uint8)
DICT = spaces.Dict({"image": IMAGE, "vector": VECTOR, "choice": spaces.Discrete(3)})
POLICIES = {"MlpPolicy": VECTOR, "CnnPolicy": IMAGE, "MultiInputPolicy": DICT}


class Chain(gym.Env):
    """Three states in a row. Action 1 moves on, for 1 at the end; action 0 ends the episode for 0.5.

    Only the last action can be worse than the best, so n-step returns of a greedy agent have no bias.
    """

    observation_space = spaces.Box(0, 1, (3,), np.float32)
    action_space = spaces.Discrete(2)
    states = np.eye(3, dtype=np.float32)

    def __init__(self, scale=1.0, offset=0.0):
        self.scale, self.offset = scale, offset

    def true_q(self, gamma):
        values = np.full((3, 2), 0.5 + self.offset)
        values[2, 1] = 1 + self.offset
        for state in (1, 0):
            values[state, 1] = self.offset + gamma * (values[state + 1] * self.scale).max() / self.scale
        return values * self.scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.states[self.state], {}

    def step(self, action):
        ends = action == 0 or self.state == 2
        reward = 0.5 if action == 0 else float(ends)
        self.state = min(self.state + 1, 2)
        return self.states[self.state], (reward + self.offset) * self.scale, bool(ends), False, {}


class Noise(gym.Env):
    """Random observations from any space, in episodes of ten steps. It refuses an action outside its space."""

    def __init__(self, observation_space=VECTOR, action_space=None):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), float(self.np_random.random()), self.steps == 10, False, {}


class Masked(gym.Env):
    """Two states in turn, cut by a time limit. Only the state's own number and action 2 are legal.

    Action 2 earns -1 and the other legal one -2, so an untrained illegal action looks best.
    """

    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(3)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, limit=3, render_mode=None):
        self.limit, self.render_mode = limit, render_mode

    def action_masks(self):
        return np.array([self.state == 0, self.state == 1, True])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = int(self.np_random.integers(2)), 0
        return np.eye(2, dtype=np.float32)[self.state], {}

    def step(self, action):
        assert self.action_masks()[action], "illegal move"
        self.state, self.steps = 1 - self.state, self.steps + 1
        reward = -1.0 if action == 2 else -2.0
        return np.eye(2, dtype=np.float32)[self.state], reward, False, self.steps == self.limit, {}

    def render(self):
        return np.full((32, 32, 3), 255 * self.state, np.uint8)


gym.register("Masked-v0", entry_point=Masked)


class StopHalfway(BaseCallback):
    def _on_step(self):
        return self.num_timesteps < self.locals["total_timesteps"] / 2


def small_model(env=None, policy="MlpPolicy", **kwargs):
    """A model that starts updating after 20 steps."""
    defaults = {"learning_starts": 20, "batch_size": 8, "buffer_size": 500, "seed": 0, "device": "cpu"}
    return RainbowDQN(policy, env or Noise(POLICIES[policy]), **(defaults | kwargs))


def weights_of(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.policy.parameters()])


def python(*args, cwd=None, check=True, **environment):
    """Run Python with this folder importable, and return the finished process."""
    paths = os.pathsep.join(filter(None, (str(ROOT / "tests"), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths} | environment
    process = subprocess.run(
        [sys.executable, *map(str, args)], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0 or not check, process.stdout + process.stderr
    return process
