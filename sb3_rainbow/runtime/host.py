"""Sharing the host's cores and memory between the learner and the environments."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_rainbow.networks.policies import QNetwork
from sb3_rainbow.runtime.precision import has_convolutions

# Weights times batch size, below which waking a second thread costs more than it gives.
SMALL_UPDATE = 2e7
# Weights, below which an update is not much longer than the emulator's step beside it.
SMALL_NETWORK = 1e6
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def emulator_threads(env: VecEnv | None) -> int:
    """The threads on which an environment steps in the background."""
    return 0 if env is None else getattr(env.unwrapped, "n_threads", 0)


def give_emulator_every_core(env: VecEnv) -> None:
    """For an environment that no update on the host runs beside. It counts only before the first reset."""
    if emulator_threads(env):
        env.unwrapped.cores_for_learner = 0  # type: ignore[attr-defined]


@contextmanager
def learner_threads(network: QNetwork, batch_size: int, env: VecEnv | None) -> Iterator[None]:
    """Lower torch's thread count for a while, where more threads would only wait or fight."""
    allowed = threads = torch.get_num_threads()
    n_weights = sum(parameter.numel() for parameter in network.parameters())
    if network.is_plain and (
        network.device.type == "cuda" or (n_weights * batch_size < SMALL_UPDATE and not has_convolutions(network))
    ):
        threads = 1
    elif n_weights < SMALL_NETWORK and emulator_threads(env):
        threads = max(allowed // 2, 1)
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(allowed)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. It returns them by default, and page faults take a third of an update."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)


class WhileStepping(VecEnvWrapper):
    """Calls ``work`` between sending the actions and waiting for their results."""

    def __init__(self, venv: VecEnv, work: Callable[[], None]) -> None:
        super().__init__(venv)
        self.work = work

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        self.venv.step_async(actions)
        try:
            self.work()
        finally:
            result = self.venv.step_wait()
        return result

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()

    def reset(self) -> VecEnvObs:
        return self.venv.reset()
