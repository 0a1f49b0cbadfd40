"""SB3's Atari preprocessing on ALE's own vector environment, which steps on C++ threads."""

import os
import time
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common import atari_wrappers as stock
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecTransposeImage
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_rainbow.envs.atari import refuse_double_skip

FIRE = 1
REPRODUCED_WRAPPERS = (Monitor, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.TimeLimit)


def layers_of(env: gym.Env) -> list[gym.Env]:
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


def obstacle(venv: VecEnv) -> str | None:
    """What keeps ALE's vector environment from standing in for ``venv``, if anything does."""
    if not isinstance(venv, DummyVecEnv):
        return f"it is a {type(venv).__name__}, not a DummyVecEnv"
    *wrappers, game = layers_of(venv.envs[0])
    if not any(isinstance(wrapper, stock.AtariWrapper) for wrapper in wrappers):
        return "it has no AtariWrapper"
    for wrapper in wrappers:
        is_stock = isinstance(wrapper, stock.AtariWrapper) or type(wrapper).__module__ == stock.__name__
        if not is_stock and type(wrapper) not in REPRODUCED_WRAPPERS:
            return f"ALE cannot run its {type(wrapper).__name__}"
        if isinstance(wrapper, Monitor) and (wrapper.info_keywords or wrapper.reset_keywords):
            return "its Monitor records extra keywords"
    options = game.spec.kwargs if game.spec else {}
    if unsupported := [name for name in ("mode", "difficulty", "continuous") if options.get(name)]:
        return f"ALE's vector environment has no {unsupported[0]} option"
    return None


def read_settings(env: gym.Env) -> dict[str, Any]:
    """`AtariVectorEnv`'s arguments for the game and the wrappers of a stock environment."""
    game: Any = env.unwrapped

    def setting(wrapper_class: type[gym.Wrapper], name: str, otherwise: float) -> Any:
        return getattr(unwrap_wrapper(env, wrapper_class), name, otherwise)

    frame_limits = (
        game.ale.getInt("max_num_frames_per_episode"),
        setting(gym.wrappers.TimeLimit, "_max_episode_steps", 0),
    )
    changes = (
        1 - game.ale.getFloat("repeat_action_probability"),
        1 - setting(stock.StickyActionEnv, "action_repeat_probability", 0),
    )
    skip = setting(stock.MaxAndSkipEnv, "_skip", 1)
    return {
        "game": game._game,
        "full_action_space": len(game.get_action_meanings()) > len(game.ale.getMinimalActionSet()),
        "max_num_frames_per_episode": min(filter(None, frame_limits), default=2**31 - 1),
        "repeat_action_probability": 1 - changes[0] * changes[1],
        "frameskip": skip * game._frameskip,
        "maxpool": skip > 1,
        "noop_max": setting(stock.NoopResetEnv, "noop_max", 0),
        "img_height": setting(stock.WarpFrame, "height", 84),
        "img_width": setting(stock.WarpFrame, "width", 84),
    }


class NativeAtariVecEnv(VecEnv):
    """Stands in for what `make_atari_env` returns, with its game, settings, seeds and monitor files.

    Observations are single frames, channel first: stack them with `VecFrameStack`. It cannot render.

    :param venv: A `DummyVecEnv` of environments under `AtariWrapper`
    :param n_threads: Emulator threads; by default one a core, less one for the learner
    """

    def __init__(self, venv: VecEnv, n_threads: int | None = None) -> None:
        if (reason := obstacle(venv)) is not None:
            raise ValueError(f"NativeAtariVecEnv cannot stand in for this environment: {reason}")
        refuse_double_skip(venv)
        assert isinstance(venv, DummyVecEnv)
        self.stock, first = venv, venv.envs[0]
        self.settings, self.chosen_threads = read_settings(first), n_threads
        self.cores_for_learner = 1
        self.ends_on_life_loss = unwrap_wrapper(first, stock.EpisodicLifeEnv) is not None
        self.clips_rewards = unwrap_wrapper(first, stock.ClipRewardEnv) is not None
        self.fires = unwrap_wrapper(first, stock.FireResetEnv) is not None
        self.monitors: list[Any] = [unwrap_wrapper(env, Monitor) for env in venv.envs]
        shape = (1, self.settings["img_height"], self.settings["img_width"])
        super().__init__(venv.num_envs, spaces.Box(0, 255, shape, np.uint8), venv.action_space)
        self.render_mode = None
        self._seeds = list(venv._seeds)

    @property
    def n_threads(self) -> int:
        spare_cores = (os.process_cpu_count() or 1) - self.cores_for_learner
        return self.chosen_threads or max(min(spare_cores, self.num_envs), 1)

    @cached_property
    def ale(self) -> Any:
        """The emulators. They start at the first reset, when it is known what they share the cores with."""
        from ale_py.vector_env import AtariVectorEnv

        # ALE's own life handling restarts the game and its clipping hides the score, so both are done here.
        return AtariVectorEnv(
            num_envs=self.num_envs,
            num_threads=self.n_threads,
            stack_num=1,
            autoreset_mode="SameStep",
            reward_clipping=False,
            **self.settings,
        )

    def reset(self) -> np.ndarray:
        # ALE takes 31-bit seeds, and -1 for none.
        seeds = np.array([-1 if seed is None else seed % (2**31 - 1) for seed in self._seeds])
        observations, info = self.ale.reset(seed=seeds)
        self._reset_seeds()
        self.lives, self.frames = info["lives"], info["frame_number"] - info["episode_frame_number"]
        self.scores = np.zeros(self.num_envs)
        self.must_fire = np.full(self.num_envs, self.fires)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        # One emulator cannot step alone, so FIRE takes the place of each life's first action.
        self.ale.send(np.where(self.must_fire, FIRE, actions).astype(np.int64))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.ale.recv()
        game_over = terminated | truncated
        lives = info["lives"]
        life_lost = ~game_over & (lives > 0) & (lives < self.lives) & self.ends_on_life_loss
        dones = game_over | life_lost
        self.lives, self.must_fire = lives, dones & self.fires
        self.scores += rewards
        infos: list[dict[str, Any]] = [{"lives": count, "TimeLimit.truncated": False} for count in lives.tolist()]
        for env in dones.nonzero()[0]:
            infos[env]["terminal_observation"] = (info["final_obs"] if game_over[env] else observations)[env].copy()
            infos[env]["TimeLimit.truncated"] = bool(truncated[env] and not terminated[env])
            if game_over[env]:
                self._record_game(env, int(info["frame_number"][env] - info["episode_frame_number"][env]), infos[env])
        return observations, (np.sign(rewards) if self.clips_rewards else rewards).astype(np.float32), dones, infos

    def _record_game(self, env: int, last_frame: int, info: dict[str, Any]) -> None:
        """Report a whole game's true score, and its length in frames, through the stock environment's `Monitor`."""
        if (monitor := self.monitors[env]) is not None:
            score, length, seconds = (
                float(self.scores[env]),
                last_frame - int(self.frames[env]),
                time.time() - monitor.t_start,
            )
            info["episode"] = {"r": score, "l": length, "t": round(seconds, 6)}
            monitor.episode_returns.append(score)
            monitor.episode_lengths.append(length)
            monitor.episode_times.append(seconds)
            if monitor.results_writer is not None:
                monitor.results_writer.write_row(info["episode"])
        self.scores[env], self.frames[env] = 0, last_frame

    def close(self) -> None:
        vars(self).pop("ale", None)  # freeing it joins its threads
        self.stock.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.stock.get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError(f"Cannot set {attr_name}: ALE's vector environment is fixed once it is made")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if not method_name.startswith("get_"):
            raise NotImplementedError(f"Cannot call {method_name}: it would not reach ALE's vector environment")
        return self.stock.env_method(method_name, *args, indices=indices, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self.stock.env_is_wrapped(wrapper_class, indices)


def native_atari(venv: VecEnv, n_threads: int | None = None) -> VecEnv:
    """A recipe's ``vec_env_wrapper``: `NativeAtariVecEnv` for several environments that ALE can run.

    One environment, or any that render, keep the stock wrappers, so playing and video work as for any agent.
    """
    if venv.num_envs > 1 and venv.render_mode is None and obstacle(venv) is None:
        return NativeAtariVecEnv(venv, n_threads)
    return VecTransposeImage(venv)
