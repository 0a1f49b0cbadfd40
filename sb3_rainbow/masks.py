"""Action masks, by sb3-contrib's convention: ``action_masks()`` on the environment is True for each legal action."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

METHOD = "action_masks"
FINAL_MASK = "final_action_mask"
_on_offer = threading.local()


def has_masks(env: VecEnv | None) -> bool:
    return env is not None and env.has_attr(METHOD)


def as_masks(masks: Any, n_rows: int, n_actions: int) -> np.ndarray:
    """Boolean masks [n_rows, n_actions] with a legal action in each row. One mask may serve all rows."""
    masks = np.asarray(masks).astype(bool, copy=False)
    if masks.size not in (n_actions, n_rows * n_actions) or masks.shape[-1:] != (n_actions,):
        raise ValueError(f"action_masks must have shape ({n_actions},) or ({n_rows}, {n_actions}), not {masks.shape}")
    if not masks.any(axis=-1).all():
        raise ValueError("action_masks allows no action in a state where one is needed: end the episode there")
    return np.broadcast_to(masks.reshape(-1, n_actions), (n_rows, n_actions))


def current_masks(env: VecEnv) -> np.ndarray:
    return as_masks(np.stack(env.env_method(METHOD)), env.num_envs, int(env.action_space.n))  # type: ignore[attr-defined]


def next_masks(current: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """The masks of the states that a step led to, and whether each is known.

    After an episode's end, ``current`` describes the next episode. Only a time limit needs the lost mask.
    """
    masks, known = current.copy(), np.ones(len(current), bool)
    for env in np.flatnonzero(dones):
        masks[env] = infos[env].get(FINAL_MASK, True)
        known[env] = FINAL_MASK in infos[env] or not infos[env].get("TimeLimit.truncated", False)
    return masks, known


class RecordFinalMask(gym.Wrapper):
    """Puts the mask in ``info`` at a time limit, before a vector environment resets and loses it."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = {**info, FINAL_MASK: np.array(self.env.get_wrapper_attr(METHOD)(), dtype=bool)}
        return observation, reward, terminated, truncated, info


@contextmanager
def recording_final_masks(env: VecEnv | None) -> Iterator[None]:
    """Apply `RecordFinalMask` for a while, to masked environments that run in this process."""
    if env is None or not isinstance(inner := env.unwrapped, DummyVecEnv) or not has_masks(env):
        yield
        return
    originals, inner.envs = inner.envs, [RecordFinalMask(each) for each in inner.envs]
    try:
        yield
    finally:
        inner.envs = originals


class OfferMasks(VecEnvWrapper):
    """As the outermost wrapper, lets ``predict`` find the masks for the observation that it just returned.

    It is for loops that pass no masks, such as SB3's ``evaluate_policy`` and the zoo's commands.
    """

    def reset(self) -> VecEnvObs:
        _on_offer.latest = (observation := self.venv.reset(), self.venv)
        return observation

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        _on_offer.latest = (result[0], self.venv)
        return result


def offered_masks(observation: Any) -> np.ndarray:
    offered, env = getattr(_on_offer, "latest", (None, None))
    if env is None or offered is not observation:
        raise ValueError(
            "This agent learned with action masks and would play illegal moves without them: pass action_masks to "
            "predict(), use sb3_contrib's maskable evaluate_policy or MaskableEvalCallback, or wrap the vector "
            "environment in sb3_rainbow.masks.OfferMasks"
        )
    return current_masks(env)
