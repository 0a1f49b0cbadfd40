"""The stock zoo's commands with ``--algo rainbow``."""

import os
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pytest
import rl_zoo3
import yaml
from ale_py.vector_env import AtariVectorEnv
from tasks import ROOT, python

from sb3_rainbow import RainbowDQN, zoo

RECIPES = [
    (path.name, entry) for path in sorted(ROOT.glob("hyperparams/*.yml")) for entry in yaml.safe_load(path.read_text())
]
STAND_INS = {"atari": "ALE/Breakout-v5", "default": "FrozenLake-v1"}
NEEDS = {"LunarLander-v3": "Box2D", "FlappyBirdFeatures-v0": "flappy_bird_gymnasium"}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs one of the zoo's commands in this process, which saves the seconds that importing torch takes."""

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, f"rl_zoo3.{module}", raising=False)
        runpy.run_module(f"rl_zoo3.{module}", run_name="__main__")

    monkeypatch.chdir(tmp_path)
    return run


def agent(env):
    return "--algo", "rainbow", "--env", env, "-f", "logs"


def test_an_unrelated_python_imports_only_the_hook():
    modules = python("-c", "import sys; print(*sys.modules)").stdout.split()
    assert "_sb3_rainbow_hook" in modules
    assert not {"torch", "numpy", "sb3_rainbow", "rl_zoo3"} & set(modules)


@pytest.mark.parametrize(
    "first", ["rl_zoo3.train", "sb3_rainbow.zoo.tuning", "huggingface_sb3", "sb3_rainbow.hub.card"]
)
def test_any_import_order_registers(first):
    script = f"import {first}, rl_zoo3.push_to_hub, rl_zoo3.hyperparams_opt as o; o.HYPERPARAMS_SAMPLER['rainbow']"
    assert "could not register" not in python("-c", script).stderr


def test_registering_again_changes_nothing():
    create_test_env = rl_zoo3.utils.create_test_env
    zoo.register()
    assert rl_zoo3.utils.create_test_env is create_test_env
    assert rl_zoo3.ALGOS["rainbow"] is RainbowDQN


@pytest.mark.parametrize(("file", "entry"), RECIPES)
def test_every_recipe_trains_and_plays(file, entry, command, tmp_path):
    env = STAND_INS.get(entry, entry)
    if env in NEEDS:
        pytest.importorskip(NEEDS[env])
    shortened = [
        "learning_starts:16",
        "buffer_size:1000",
        "n_envs:2",
        "batch_size:8",
        "train_freq:2",
        "gradient_steps:1",
    ]
    command("train", *agent(env), "-conf", file, "-n", 32, "--eval-freq", -1, "-params", *shortened)
    command("enjoy", *agent(env), "-n", 5, "--no-render")
    (path,) = tmp_path.glob("logs/rainbow/*/*.zip")
    assert RainbowDQN.load(path)._n_updates == 4


def test_pong_has_all_six_components_and_records_video(command, tmp_path):
    command("train", *agent("PongNoFrameskip-v4"), "-n", 8, "-params", "n_envs:2")
    command("record_video", *agent("PongNoFrameskip-v4"), "-n", 5, "--no-render")
    model = RainbowDQN.load(tmp_path / "logs/rainbow/PongNoFrameskip-v4_1/PongNoFrameskip-v4.zip")
    assert model.double_q and model.dueling and model.prioritized and model.noisy
    assert (model.n_steps > 1, model.value_head, model.observation_space.shape) == (True, "categorical", (4, 84, 84))
    assert len(list(tmp_path.glob("logs/rainbow/*/videos/*.mp4"))) == 1


def test_evaluation_gets_the_core_that_training_leaves_to_the_learner(command, monkeypatch):
    started, init = [], AtariVectorEnv.__init__

    def record(env, **settings):
        started.append((settings["num_envs"], settings["num_threads"]))
        init(env, **settings | {"max_num_frames_per_episode": 200})

    monkeypatch.setattr(AtariVectorEnv, "__init__", record)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    command(
        "train", *agent("PongNoFrameskip-v4"), "-n", 3, "--eval-freq", 3, "--eval-episodes", 2, "-params", "n_envs:3"
    )
    assert started == [(3, 1), (2, 2)]


def test_trainings_options_and_the_plot_scripts(command, tmp_path):
    options = ["-tb", "tb", "-P", "--save-freq", 600, "--vec-env", "subproc", "--eval-freq", 400]
    command("train", *agent("CartPole-v1"), "-n", 1200, *options, "-params", "dueling:False", "n_envs:1")
    model = RainbowDQN.load(tmp_path / "logs/rainbow/CartPole-v1_1/rl_model_600_steps.zip")
    assert (model.dueling, model.num_timesteps) == (False, 600)
    assert list(tmp_path.glob("tb/CartPole-v1/RainbowDQN_1/events*"))
    # The zoo's last plot script needs two runs, whatever the algorithm.
    shutil.copytree("logs/rainbow/CartPole-v1_1", "logs/rainbow/CartPole-v1_2")
    command("plots.plot_train", "-a", "rainbow", "-e", "CartPole-v1", "-f", "logs", "-w", 2)
    command("plots.all_plots", "-a", "rainbow", "-e", "CartPole-v1", "-f", "logs", "-o", "results", "--no-display")
    command("plots.plot_from_file", "-i", "results.pkl", "-o", "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 1000


@pytest.mark.parametrize("with_buffer", [True, False])
def test_resuming_finishes_the_run_on_its_schedules(with_buffer, command, tmp_path):
    recipe = {"policy": "MlpPolicy", "n_timesteps": 1000, "learning_starts": 100, "learning_rate": "lin_1e-3"}
    stopping = {"callback": "tasks.StopHalfway"}
    (tmp_path / "first.yml").write_text(yaml.dump({"default": recipe | stopping}))
    (tmp_path / "second.yml").write_text(yaml.dump({"default": recipe}))
    command("train", *agent("CartPole-v1"), "-conf", "first.yml", *["--save-replay-buffer"] * with_buffer)
    first = "logs/rainbow/CartPole-v1_1/CartPole-v1.zip"
    command("train", *agent("CartPole-v1"), "-conf", "second.yml", "-i", first, "--save-freq", 10)
    early, final = (
        RainbowDQN.load(f"logs/rainbow/CartPole-v1_2/{name}.zip") for name in ("rl_model_510_steps", "CartPole-v1")
    )
    assert early.beta == pytest.approx(0.7, abs=0.01)
    assert early.policy.optimizer.param_groups[0]["lr"] == pytest.approx(5e-4, abs=1e-5)
    assert (final.num_timesteps, final._n_updates) == (1000, 224 if with_buffer else 199)


def test_a_masked_agent_is_evaluated_and_played_with_its_masks(command, tmp_path, capsys):
    command(
        "train", *agent("Masked-v0"), "-n", 60, "--eval-freq", 30, "-params", "learning_starts:20", "normalize:True"
    )
    command("enjoy", *agent("Masked-v0"), "-n", 30, "--no-render", "--stochastic")
    command("record_video", *agent("Masked-v0"), "-n", 6, "--no-render")
    assert np.load(tmp_path / "logs/rainbow/Masked-v0_1/evaluations.npz")["results"].shape == (2, 5)
    assert "10 Episodes" in capsys.readouterr().out


def test_two_workers_share_a_tuning_study(command, tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    study = ["--storage", storage, "--study-name", "shared", "-n", 1100]

    def work(seed):
        options = ["-optimize", "--n-trials", 2, "--no-optim-plots", "--seed", seed]
        return python("-m", "rl_zoo3.train", *agent("CartPole-v1"), *study, *options, cwd=tmp_path)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (1, 2)))
    trials = optuna.load_study(study_name="shared", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 4
    assert len({trial.params["learning_rate"] for trial in trials}) == 4
    command("train", *agent("CartPole-v1"), *study, "--trial-id", 1)
    (path,) = tmp_path.glob("logs/rainbow/*/CartPole-v1.zip")
    assert RainbowDQN.load(path).gamma == 1 - trials[1].params["one_minus_gamma"]
