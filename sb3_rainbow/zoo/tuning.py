"""Rainbow's search space for the zoo's ``-optimize``."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_rainbow.patching import around
from sb3_rainbow.zoo import ALGO


def sample_params(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """The settings that matter most. The network, the switches and the replay ratio stay the recipe's."""
    trial.suggest_float("learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_float("one_minus_gamma", 1e-3, 0.05, log=True)
    trial.suggest_int("batch_size_pow", 5, 8)
    trial.suggest_int("target_update_interval", 50, 10_000, log=True)
    trial.suggest_float("noisy_std", 0.05, 1.0, log=True)
    trial.suggest_categorical("n_atoms", [21, 51, 101])
    if not additional_args["using_her_replay_buffer"]:
        trial.suggest_int("n_steps", 1, 20, log=True)
        trial.suggest_float("per_alpha", 0.1, 0.8)
        trial.suggest_float("per_beta", 0.2, 1.0)
    return convert_params(trial.params)


def convert_params(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """A trial's parameters as the model's arguments."""
    arguments = dict(sampled_params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    arguments["batch_size"] = 2 ** arguments.pop("batch_size_pow")
    return arguments


def create_tables_once(optimize: Callable[..., None], manager: ExperimentManager) -> None:
    """Workers that start together on a new database would all create its tables, and all but one would crash."""
    if manager.algo == ALGO and manager.storage and not manager.storage.endswith(".log"):
        with FileLock(Path(manager.log_path) / "storage.lock"):
            optuna.storages.RDBStorage(manager.storage).engine.dispose()
    optimize(manager)


def install() -> None:
    HYPERPARAMS_SAMPLER[ALGO] = sample_params
    HYPERPARAMS_CONVERTER[ALGO] = convert_params
    around(ExperimentManager, "hyperparameters_optimization", create_tables_once)
