"""What a study runs: its variants, and one job for each variant, environment and seed."""

import ast
import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from rl_zoo3.exp_manager import ExperimentManager

from sb3_rainbow.presets import ALL_OFF
from sb3_rainbow.zoo import ALGO
from sb3_rainbow.zoo.experiments import ZOO_RECIPES, find_recipe

LEFT_OUT = {
    "no double": "double_q",
    "no dueling": "dueling",
    "no priorities": "prioritized",
    "no n-step": "n_steps",
    "no distribution": "value_head",
    "no noise": "noisy",
}
RESULT_PACKAGES = ("sb3-rainbow", "stable-baselines3", "sb3-contrib", "rl-zoo3")


@dataclass(frozen=True)
class Variant:
    name: str
    algo: str = ALGO
    recipe_file: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    all_on: bool = False  # start from all six components, even where the recipe turns some off


@dataclass(frozen=True)
class Job:
    """All that decides a run's result. It carries its recipe, so that a worker needs none of the user's files."""

    algo: str
    env: str
    seed: int
    recipe: dict[str, Any]
    n_evaluations: int
    n_final_episodes: int
    gym_packages: list[str]
    versions: dict[str, str]

    @property
    def folder_name(self) -> str:
        """Changed settings give another name, so they never meet an old result."""
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return re.sub(r"[^\w.-]", "-", f"{self.algo}_{self.env}_seed{self.seed}_{digest[:12]}")


def ablations(recipe_file: str | None = None) -> list[Variant]:
    """The full agent, each component left out, and plain DQN."""
    one_off = {name: {switch: ALL_OFF[switch]} for name, switch in LEFT_OUT.items()}
    changes: dict[str, dict[str, Any]] = {"Rainbow": {}} | one_off | {"plain DQN": ALL_OFF}
    return [Variant(name, ALGO, recipe_file, overrides, all_on=True) for name, overrides in changes.items()]


def parse_overrides(words: list[str]) -> dict[str, Any]:
    """``key:value`` words, as the zoo's ``-params`` takes them. A value that is no Python literal stays text."""
    overrides = {}
    for word in words:
        key, colon, text = word.partition(":")
        if not colon or not key.isidentifier():
            raise ValueError(f"{word!r} is neither key:value nor a .yml recipe file")
        try:
            overrides[key] = ast.literal_eval(text)
        except ValueError, SyntaxError:
            overrides[key] = text
    return overrides


def parse_variant(words: list[str], recipe_file: str | None = None) -> Variant:
    """A name, then perhaps a recipe file in place of ``recipe_file``, then overrides."""
    name, *rest = words
    has_file = bool(rest) and rest[0].endswith((".yml", ".yaml"))
    return Variant(name, ALGO, rest[0] if has_file else recipe_file, parse_overrides(rest[has_file:]))


def read_recipe(variant: Variant, env: str) -> dict[str, Any]:
    """The entry that the zoo would choose: the environment's, else ``atari`` or ``default``."""
    path = Path(find_recipe(variant.recipe_file or str(ZOO_RECIPES / f"{variant.algo}.yml")))
    if not path.is_file():
        raise ValueError(f"Variant {variant.name!r}: there is no recipe file {path}")
    entries = yaml.safe_load(path.read_bytes())
    fallback = "atari" if ExperimentManager.is_atari(env) else "default"
    if not isinstance(entries, dict) or (entry := entries.get(env, entries.get(fallback))) is None:
        raise ValueError(f"Variant {variant.name!r}: {path} has no entry for {env}, and no {fallback!r} entry")
    if variant.all_on:  # only the scalar head has a choice of loss
        return {key: value for key, value in entry.items() if key != "loss" and (key, value) not in ALL_OFF.items()}
    return entry


def plan_jobs(
    variants: list[Variant], envs: list[str], n_seeds: int, shared: dict[str, Any], **settings: Any
) -> list[tuple[str, Job]]:
    """Each variant's name with each of its jobs, seed by seed, so that a partial study covers every variant."""
    names = [variant.name for variant in variants]
    for name in {name for name in names if names.count(name) > 1}:
        raise ValueError(f"Two variants are named {name!r}")
    for env in envs:
        try:
            gym.spec(env)
        except gym.error.Error as error:
            raise ValueError(f"{error} If a package registers it, name that with --gym-packages.") from error
    versions = {package: version(package) for package in RESULT_PACKAGES}
    recipes = []
    for env in dict.fromkeys(envs):
        for variant in variants:
            applying = {key: value for key, value in shared.items() if variant.algo == ALGO or key == "n_timesteps"}
            recipes.append((variant, env, read_recipe(variant, env) | applying | variant.overrides))
    return [
        (variant.name, Job(variant.algo, env, seed, recipe, versions=versions, **settings))
        for seed in range(n_seeds)
        for variant, env, recipe in recipes
    ]
