"""The examples, shortened, and the Python code in the docs. `test_hub` runs publish.py."""

import re
import runpy
import sys

import gymnasium as gym
import pytest
from tasks import ROOT

from sb3_rainbow import RainbowDQN

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(name, steps):
        monkeypatch.setattr(sys, "argv", [name, "--steps", str(steps)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return [float(number) for number in re.findall(r"-?\d+\.?\d*", capsys.readouterr().out)]

    monkeypatch.chdir(tmp_path)
    return run


def test_no_example_goes_untested():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/test_*.py"))
    assert [path.name for path in ROOT.glob("examples/*.py") if f'{path.name}"' not in tests] == []


def test_quickstart(example):
    assert example("quickstart.py", 1100)[0] > 5


def test_tic_tac_toe_is_learned(example):
    won, _, _, games = example("tic_tac_toe.py", 5000)
    assert won / games > 0.8  # a random first player wins 58%


def test_dqn_overestimates_more_than_double_dqn(example, tmp_path):
    dqn_predicts, dqn_obtains, double_predicts, _ = example("overestimation.py", 6000)
    assert dqn_predicts > max(dqn_obtains, double_predicts) + 0.2
    assert (tmp_path / "overestimation.png").exists()


def test_flappy_bird(example, tmp_path):
    pytest.importorskip("flappy_bird_gymnasium")
    assert len(example("flappy_bird.py", 6000)) == 2
    assert (tmp_path / "flappy_bird.png").exists()
    env = gym.make("FlappyBirdFeatures-v0")
    assert (env.observation_space.shape, env.spec.max_episode_steps) == ((12,), 10_000)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_code_runs(page, tmp_path, monkeypatch):
    learn, namespace = RainbowDQN.learn, {}
    monkeypatch.setattr(RainbowDQN, "learn", lambda model, _, **kwargs: learn(model, 64, **kwargs))
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), namespace)
    assert namespace["model"].num_timesteps >= 64
