"""One run, in a process of its own: the zoo's ``train``, then a score for the final agent.

It works in the current folder, which holds ``job.json``, and leaves ``result.json`` there.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import rl_zoo3.train
import yaml
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_rainbow.study.plan import Job
from sb3_rainbow.study.results import RESULT_FILE, RESULT_FORMAT
from sb3_rainbow.zoo.agents import load_agent

# Far from the training seeds, so that the final score comes from other episodes.
SCORING_SEED = 1_000_000


def exit_with_parent() -> None:
    """The parent holds our standard input open, so it ends if the study is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def train(job: Job) -> None:
    Path("recipe.yml").write_text(yaml.safe_dump({job.env: job.recipe}), encoding="utf-8")
    eval_freq = max(int(job.recipe["n_timesteps"]) // job.n_evaluations, 1)
    options = {"algo": job.algo, "env": job.env, "seed": job.seed, "eval-freq": eval_freq}
    options |= {"conf-file": "recipe.yml", "log-folder": ".", "num-threads": 1, "verbose": 0}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    arguments += ["--gym-packages", *job.gym_packages] if job.gym_packages else []
    sys.argv, sys.orig_argv = ["rl_zoo3.train", *arguments], ["python", "-m", "rl_zoo3.train", *arguments]
    rl_zoo3.train.train()


def score(job: Job) -> dict[str, Any]:
    agent = load_agent(job.algo, job.env, ".", seed=SCORING_SEED + job.seed)
    # The zoo treats Ctrl-C as the end of training, and saves the agent as usual.
    if agent.model.num_timesteps < int(job.recipe["n_timesteps"]):
        raise RuntimeError(f"Training stopped early, at step {agent.model.num_timesteps}")
    returns, _ = evaluate_policy(
        agent.model, agent.env, job.n_final_episodes, agent.deterministic, return_episode_rewards=True
    )
    path = agent.folder / "evaluations.npz"
    curve = np.load(path) if path.exists() else {"timesteps": np.zeros(0), "results": np.zeros((0, 1))}
    return {
        "score": float(np.mean(returns)),
        "steps": curve["timesteps"].tolist(),
        "curve": curve["results"].mean(axis=1).tolist(),
    }


def main() -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    job = Job(**json.loads(Path("job.json").read_bytes()))
    start = time.perf_counter()
    train(job)
    result = {"format_version": RESULT_FORMAT, "seconds": time.perf_counter() - start} | score(job)
    Path(RESULT_FILE).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
