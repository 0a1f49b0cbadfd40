"""Loads an agent from a zoo log folder, with the environment that ``enjoy`` would give it."""

from pathlib import Path
from typing import Any, NamedTuple

from huggingface_sb3 import EnvironmentName
from rl_zoo3 import utils
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv


class Agent(NamedTuple):
    model: Any
    env: VecEnv
    deterministic: bool  # the zoo's choice for this environment
    folder: Path


def load_agent(algo: str, env_id: str, log_folder: str, exp_id: int = 0, seed: int = 0, **env_kwargs: Any) -> Agent:
    name = EnvironmentName(env_id)
    _, model_path, folder = utils.get_model_path(exp_id, log_folder, algo, name)
    recipe, stats_path = utils.get_saved_hyperparams(str(Path(folder, name)), test_mode=True)
    env_kwargs = recipe.get("env_kwargs", {}) | env_kwargs
    env = utils.create_test_env(
        env_id, 1, stats_path, seed, should_render=False, hyperparams=recipe, env_kwargs=env_kwargs
    )
    model = utils.ALGOS[algo].load(model_path, env=env, seed=seed, buffer_size=1)
    deterministic = not (ExperimentManager.is_atari(env_id) or ExperimentManager.is_minigrid(env_id))
    return Agent(model, env, deterministic, Path(folder))
