"""A study's numbers: interquartile means with stratified bootstrap intervals (Agarwal et al. 2021)."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.stats import trim_mean

# Random and human scores of the 57 games, as tabulated in google-deepmind/dqn_zoo.
ATARI_BASELINES = Path(__file__).with_name("atari_human_random.csv")
ALL_GAMES = "All Atari games"
RETURN, NORMALISED = "return", "human-normalised score"
N_RESAMPLES = 2000
# With fewer runs, a bootstrap interval is a point or a pair of them.
MIN_RUNS = 3


def atari_baselines(env: str) -> tuple[float, float] | None:
    """The random and human scores, if ``env`` is one of the 57 games."""
    spec = gym.spec(env)
    table = pd.read_csv(ATARI_BASELINES, index_col="game").rename(index=str.lower)
    game = spec.kwargs.get("game", "").replace("_", "") if "AtariEnv" in str(spec.entry_point) else None
    return tuple(table.loc[game]) if game in table.index else None


def iqm_interval(groups: list[np.ndarray]) -> tuple[Any, Any, Any]:
    """The interquartile mean of groups of runs [runs, ...], and its 95% interval, resampling within each group."""
    iqm = trim_mean(np.concatenate(groups), 0.25)
    if min(map(len, groups)) < MIN_RUNS:
        return iqm, iqm * np.nan, iqm * np.nan
    random = np.random.default_rng(0)
    resampled = np.concatenate([group[random.integers(len(group), size=(len(group), N_RESAMPLES))] for group in groups])
    low, high = np.percentile(trim_mean(resampled, 0.25), [2.5, 97.5], axis=0)
    return iqm, low, high


def tabulate_runs(runs: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each run, with its ``value`` and ``curve`` in its environment's ``unit``."""
    baselines = {env: atari_baselines(env) for env in {run["env"] for run in runs}}
    rows = []
    for run in runs:
        random, human = baselines[run["env"]] or (0.0, 1.0)
        value, curve = ((np.array(run.get(key, np.nan)) - random) / (human - random) for key in ("score", "curve"))
        rows.append(
            run | {"unit": NORMALISED if baselines[run["env"]] else RETURN, "value": float(value), "curve": curve}
        )
    columns = ["env", "variant", "seed", "score", "value", "unit", "seconds", "folder", "error", "steps", "curve"]
    return pd.DataFrame(rows, columns=columns)


def verdict(row: dict[str, Any], reference: dict[str, Any]) -> str:
    if row is reference:
        return "the reference"
    if np.isnan([row["low"], reference["low"]]).any():
        return f"an interval needs {MIN_RUNS} runs: the data do not separate the variants"
    if row["low"] > reference["high"] or row["high"] < reference["low"]:
        return f"{'better' if row['iqm'] > reference['iqm'] else 'worse'} than {reference['variant']}"
    return f"the data do not separate it from {reference['variant']}"


def summarize(runs: pd.DataFrame) -> pd.DataFrame:
    """Final scores for each environment and variant, each compared with the first variant that has any."""
    order = {variant: place for place, variant in enumerate(runs["variant"].unique())}
    finished = runs[runs["error"].isna()]
    tasks = list(finished.groupby("env", sort=False))
    games = finished[finished["unit"] == NORMALISED]
    if (n_games := games["env"].nunique()) > 1:
        # A variant that lacks a game would be averaged over other games than the rest.
        tasks.append((ALL_GAMES, games[games.groupby("variant")["env"].transform("nunique") == n_games]))
    table = []
    for env, task in tasks:
        rows = []
        for variant, group in sorted(task.groupby("variant"), key=lambda item: order[item[0]]):
            iqm, low, high = iqm_interval([values.to_numpy() for _, values in group.groupby("env")["value"]])
            rows.append(
                {"env": env, "variant": variant, "runs": len(group), "unit": group["unit"].iloc[0]}
                | {"iqm": iqm, "low": low, "high": high, "seconds": group["seconds"].mean()}
            )
        table += [row | {"verdict": verdict(row, rows[0])} for row in rows]
    return pd.DataFrame(table, columns=["env", "variant", "runs", "unit", "iqm", "low", "high", "seconds", "verdict"])


def summarize_curves(runs: pd.DataFrame) -> pd.DataFrame:
    table = []
    for (env, variant), group in runs[runs["error"].isna()].groupby(["env", "variant"], sort=False):
        steps = min(group["steps"], key=len)
        if steps:
            curves = np.stack([curve[: len(steps)] for curve in group["curve"]])
            table += [(env, variant, *point) for point in zip(steps, *iqm_interval([curves]), strict=True)]
    return pd.DataFrame(table, columns=["env", "variant", "steps", "iqm", "low", "high"])
