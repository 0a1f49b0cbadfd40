"""How replay scales: the cost of a sample and priority update, and the memory of a million Atari steps."""

from collections.abc import Callable
from functools import partial

import numpy as np
import psutil
import torch
from gymnasium import spaces

from benchmarks.interfaces import IMAGE, calls_a_second
from sb3_rainbow import RainbowReplayBuffer


def make_buffer(size: int, space: spaces.Space, n_envs: int) -> RainbowReplayBuffer:
    return RainbowReplayBuffer(size, space, spaces.Discrete(6), "cpu", n_envs, n_steps=3, alpha=0.5)


def sampler(size: int) -> Callable[[], float]:
    """Measures samples of 64, each with its priority update, a second, on a full buffer."""
    n_envs = 1000
    buffer, zeros = make_buffer(size, spaces.Box(-1, 1, (8,)), n_envs), np.zeros(n_envs)
    observations = np.ones((n_envs, 8), np.float32)
    while not buffer.full:
        buffer.add(observations, observations, zeros, zeros, zeros, [])
    return partial(calls_a_second, lambda: buffer.update_priorities(buffer.sample(64).slots, torch.rand(64)))


def atari_gigabytes(n_envs: int = 100, episode_length: int = 100) -> list[float]:
    """The process's growth after 1M and 1.2M steps of stacked frames, in a buffer of 1M."""
    random, before, growth = np.random.default_rng(0), psutil.Process().memory_info().rss, []
    buffer, frames = make_buffer(1_000_000, IMAGE, n_envs), random.integers(1, 255, (7, n_envs, 1, 84, 84), np.uint8)
    for step in range(1_200_000 // n_envs):
        if step % episode_length == 0:
            stacks = np.concatenate((np.zeros((n_envs, 3, 84, 84), np.uint8), frames[0]), axis=1)
        following = np.concatenate((stacks[:, 1:], frames[step % 7]), axis=1)
        dones = np.full(n_envs, (step + 1) % episode_length == 0)
        buffer.add(stacks, following, np.zeros(n_envs), np.zeros(n_envs), dones, [{}] * n_envs)
        buffer.announce()
        stacks = following
        if (step + 1) * n_envs in (1_000_000, 1_200_000):
            growth.append((psutil.Process().memory_info().rss - before) / 1e9)
    return growth
