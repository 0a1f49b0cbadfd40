"""The calls that users make outside training, with all six components off, beside SB3's DQN."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_rainbow import RainbowDQN
from sb3_rainbow.presets import ALL_OFF

IMAGE = spaces.Box(0, 255, (4, 84, 84), np.uint8)
TASKS = {
    "small vector": ("MlpPolicy", spaces.Box(-1, 1, (4,)), None),
    "large vector": ("MlpPolicy", spaces.Box(-1, 1, (1000,)), [512, 512]),
    "image": ("CnnPolicy", IMAGE, None),
    "dict": (
        "MultiInputPolicy",
        spaces.Dict(image=spaces.Box(0, 255, (3, 64, 64), np.uint8), state=spaces.Box(-1, 1, (9,))),
        None,
    ),
}
FULL_BUFFERS = {"small vector": 1_000_000, "large vector": 30_000}


class Random(gym.Env):
    action_space = spaces.Discrete(6)

    def __init__(self, observation_space: spaces.Space) -> None:
        self.observation_space = observation_space

    def reset(self, **kwargs: Any) -> tuple[Any, dict]:
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.01, False, {}


def calls_a_second(call: Callable[[], Any], seconds: float = 0.03) -> float:
    start, n_calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        n_calls += 1
    return n_calls / elapsed


def save_and_delete(model: DQN, path: str) -> None:
    model.save(path)
    os.remove(path)


def calls_of(model: DQN, folder: str) -> dict[str, Callable[[], Any]]:
    model.learn(1000)
    path = f"{folder}/{type(model).__name__}"
    one, many = model.observation_space.sample(), batch_space(model.observation_space, 1000).sample()
    return {
        "predict 1": partial(model.predict, one, deterministic=True),
        "predict 1000": partial(model.predict, many, deterministic=True),
        "save new": partial(save_and_delete, model, f"{path}-new.zip"),
        "save over": partial(model.save, path),
        "load": partial(type(model).load, path, device=model.device),
        "save buffer": partial(model.save_replay_buffer, path),
        "load buffer": partial(model.load_replay_buffer, path),
        "learn 100": partial(model.learn, 100, reset_num_timesteps=False),
    }


def calls_of_full_buffer(model: DQN, folder: str) -> dict[str, Callable[[], Any]]:
    observations, zeros = batch_space(model.observation_space, model.n_envs).sample(), np.zeros(model.n_envs)
    while not model.replay_buffer.full:
        model.replay_buffer.add(observations, observations, zeros, zeros, zeros, [{}] * model.n_envs)
    path = f"{folder}/{type(model).__name__}"
    return {
        "save full": partial(model.save_replay_buffer, path),
        "load full": partial(model.load_replay_buffer, path),
    }


def side_by_side(task: str, ours: dict, theirs: dict) -> Iterator[tuple[str, dict[str, Callable[[], float]]]]:
    for name in ours:
        pair = {"ours-off": ours[name], "dqn": theirs[name]}
        for call in pair.values():
            call()
        yield f"{task}: {name}", {who: partial(calls_a_second, call) for who, call in pair.items()}


def comparisons(device: str) -> Iterator[tuple[str, dict[str, Callable[[], float]]]]:
    """Each comparison's name and its contenders, which measure calls a second."""
    with tempfile.TemporaryDirectory() as folder:
        for task, (policy, space, net_arch) in TASKS.items():
            settings = {"buffer_size": 1000, "learning_starts": 990, "policy_kwargs": {"net_arch": net_arch}}
            settings |= {"learning_rate": 1e-4, "batch_size": 32, "target_update_interval": 10_000, "device": device}
            ours = calls_of(RainbowDQN(policy, Random(space), **settings, **ALL_OFF), folder)
            theirs = calls_of(DQN(policy, Random(space), **settings), folder)
            yield from side_by_side(task, ours, theirs)
            if task in FULL_BUFFERS:
                env, settings["buffer_size"] = DummyVecEnv([partial(Random, space)] * 100), FULL_BUFFERS[task]
                ours = calls_of_full_buffer(RainbowDQN(policy, env, **settings, **ALL_OFF), folder)
                yield from side_by_side(task, ours, calls_of_full_buffer(DQN(policy, env, **settings), folder))

        def python(*arguments: str) -> Callable[[], float]:
            return partial(
                calls_a_second, partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
            )

        yield "import", {"ours": python("-c", "import sb3_rainbow"), "dqn": python("-c", "import stable_baselines3")}
        train = ("-m", "rl_zoo3.train", "--env", "CartPole-v1", "-n", "1", "-f", folder, "--algo")
        yield "zoo start-up", {"ours": python(*train, "rainbow"), "dqn": python(*train, "dqn")}
