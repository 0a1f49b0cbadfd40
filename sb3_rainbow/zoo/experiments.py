"""What the zoo's training and playing need for Rainbow: its recipes, true resuming, and action masks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import rl_zoo3
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.masks import OfferMasks, has_masks
from sb3_rainbow.patching import around
from sb3_rainbow.recipes import RECIPES
from sb3_rainbow.runtime.host import give_emulator_every_core
from sb3_rainbow.zoo import ALGO

ZOO_RECIPES = Path(rl_zoo3.__file__).parent / "hyperparams"


def find_recipe(config: str) -> str:
    """The user's own file or module if there is one, else ours of that name."""
    shipped = RECIPES / Path(config).name
    is_ours = Path(config).parent in (Path(), Path("hyperparams"), ZOO_RECIPES)
    return str(shipped) if is_ours and shipped.is_file() and not Path(config).exists() else config


def use_our_recipes(init: Callable[..., None], manager: ExperimentManager, *args: Any, **kwargs: Any) -> None:
    init(manager, *args, **kwargs)
    if manager.algo == ALGO:
        manager.config = find_recipe(manager.config)


def resume(learn: Callable[..., None], manager: ExperimentManager, model: Any) -> None:
    """Carry on from ``-i``'s step count. Without ``-n``, an unfinished run takes the steps that it has left."""
    if manager.algo != ALGO or not manager.continue_training:
        return learn(manager, model)
    remaining = model._total_timesteps - model.num_timesteps
    if remaining > 0 and getattr(manager.args, "n_timesteps", 1) <= 0:
        manager.n_timesteps = remaining
    # The zoo uses only these two of a model's attributes here.
    return learn(manager, SimpleNamespace(learn=partial(model.learn, reset_num_timesteps=False), env=model.env))


def offer_masks(env: VecEnv) -> VecEnv:
    return OfferMasks(env) if has_masks(env) else env


def create_our_envs(
    create_envs: Callable[..., VecEnv], manager: ExperimentManager, n_envs: int, eval_env: bool = False, **kwargs: Any
) -> VecEnv:
    if manager.algo != ALGO:
        return create_envs(manager, n_envs, eval_env, **kwargs)
    if eval_env and n_envs == 1:
        n_envs = min(manager.n_eval_episodes, manager.n_envs)  # as many episodes, side by side, in far less time
    env = create_envs(manager, n_envs, eval_env, **kwargs)
    if eval_env:
        give_emulator_every_core(env)
    # The training environments get the wrapper too: SB3 needs both sets wrapped alike.
    return offer_masks(env)


def install() -> None:
    around(ExperimentManager, "__init__", use_our_recipes)
    around(ExperimentManager, "learn", resume)
    around(ExperimentManager, "create_envs", create_our_envs)
    # This one is not told the algorithm; the wrapper changes nothing for the others.
    for module in (rl_zoo3, rl_zoo3.utils):
        around(module, "create_test_env", lambda create, *args, **kwargs: offer_masks(create(*args, **kwargs)))
