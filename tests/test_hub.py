"""Publishing and loading with the real client, against `hub_server`."""

import io
import os
import re
import shlex
import zipfile

import imageio.v3 as iio
import numpy as np
import pytest
from hub_server import running_hub
from huggingface_hub import ModelCard
from stable_baselines3 import DQN
from tasks import ROOT, Noise, python, small_model

from sb3_rainbow import RainbowDQN
from sb3_rainbow.hub import card

TOKEN = "hf_stand_in_token"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    # Settings meant for the real Hub, such as timeouts or offline mode, must not reach the stand-in's clients.
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    with running_hub() as server:
        settings = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": tmp_path / "cache",
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": 1,
        }
        for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": 1, "NO_PROXY": "127.0.0.1"}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("TRUST_REMOTE_CODE", raising=False)
        yield server


def code_lines(readme, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", readme.decode(), re.DOTALL)).splitlines()


def test_train_record_push_and_play_elsewhere(hub, tmp_path):
    author, reader = tmp_path / "author", tmp_path / "reader"
    author.mkdir()
    reader.mkdir()
    agent = ["--algo", "rainbow", "--env", "CartPole-v1", "-f", "logs"]
    python("-m", "rl_zoo3.train", *agent, "-n", 1200, cwd=author)
    python("-m", "rl_zoo3.record_video", *agent, "-n", 10, "--no-render", cwd=author)
    python("-m", "rl_zoo3.push_to_hub", *agent, "-n", 10, "-orga", "team", "-name", "pole", cwd=author)
    files = hub.repos["team/pole"]
    (video,) = author.glob("logs/rainbow/CartPole-v1_1/videos/*.mp4")
    assert len(iio.imread(video)) >= 10
    assert len(iio.imread(files["replay.mp4"], extension=".mp4")) >= 10
    assert ModelCard(files["README.md"].decode()).data.eval_results[0].dataset_name == "CartPole-v1"
    assert b"\nlearning_rate: " in files["README.md"]
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in (*files.values(), *written))

    # The card's own commands, with its wheel installed ahead of the checkout.
    install, load, enjoy = map(shlex.split, code_lines(files["README.md"], "bash"))
    python("-m", *install, "--no-deps", "--no-index", "--no-cache-dir", "--target", tmp_path / "site")
    assert (tmp_path / "site/sb3_rainbow_hook.pth").exists()
    assert (tmp_path / "site/sb3_rainbow/hyperparams/rainbow.yml").exists()
    assert "TRUST_REMOTE_CODE" in python(*load[2:], cwd=reader, check=False).stderr
    assert not list(reader.iterdir())
    python(*load[2:], cwd=reader, TRUST_REMOTE_CODE="True", PYTHONPATH=str(tmp_path / "site"))
    assert "Mean reward" in python(*enjoy[1:], "--no-render", cwd=reader, PYTHONPATH=str(tmp_path / "site")).stdout
    sent, received = (
        RainbowDQN.load(folder / "logs/rainbow/CartPole-v1_1/CartPole-v1.zip") for folder in (author, reader)
    )
    observations = np.random.default_rng(0).normal(size=(20, 4))
    np.testing.assert_array_equal(received.q_values(observations), sent.q_values(observations))


def test_the_script_example_and_its_cards_code(hub, tmp_path):
    output = python(
        ROOT / "examples/publish.py", "team/script", "--steps", 1100, cwd=tmp_path, TRUST_REMOTE_CODE="True"
    )
    assert "Same Q-values: True" in output.stdout
    files = hub.repos["team/script"]
    assert "replay.mp4" in files
    code = "\n".join([*code_lines(files["README.md"], "python"), "print(model.num_timesteps)"])
    assert python("-c", code, TRUST_REMOTE_CODE="True").stdout.split()[-1] == "1100"


def generated_card(env_id):
    from huggingface_sb3.push_to_hub import _generate_model_card

    return str(_generate_model_card("Agent", env_id, 1.0, 0.0))


def test_other_agents_and_users_own_cards_are_left_alone(tmp_path):
    for model, text in ((DQN("MlpPolicy", Noise()), generated_card("CartPole-v1")), (small_model(), "# Mine")):
        model.save(tmp_path / "model")
        (tmp_path / "README.md").write_text(text)
        card.complete_card(tmp_path, "team/agent", "https://huggingface.co")
        assert (tmp_path / "README.md").read_text() == text
        assert not list(tmp_path.glob("*.whl"))


def test_users_text_stays_text_and_the_wheel_names_no_local_path(tmp_path):
    small_model().save(tmp_path / "model")
    (tmp_path / "README.md").write_text(generated_card("<script>[a](b) $(id)"))
    card.complete_card(tmp_path, "team/agent", "https://huggingface.co")
    assert r"# Rainbow playing \<script\>\[a\]\(b\) \$\(id\)" in (tmp_path / "README.md").read_text()
    assert card.as_code("", "```") == "````\n```\n````"
    (tmp_path / "config.yml").write_text("- - [policy, MlpPolicy]")
    commands = card.zoo_usage("team/agent", "a b; $(id)", tmp_path)[0].splitlines()
    assert shlex.split(commands[2])[6] == "a b; $(id)"
    wheel = zipfile.ZipFile(io.BytesIO(next(tmp_path.glob("*.whl")).read_bytes()))
    assert not any(str(ROOT).encode() in wheel.read(name) for name in wheel.namelist())


@pytest.mark.parametrize(
    ("env_id", "needs"),
    [
        ("CartPole-v1", []),
        ("LunarLander-v3", ["gymnasium[box2d]"]),
        ("FlappyBirdFeatures-v0", ["flappy-bird-gymnasium"]),
    ],
)
def test_a_card_installs_what_its_environment_needs(env_id, needs, tmp_path):
    small_model().save(tmp_path / "model")
    (tmp_path / "README.md").write_text(generated_card(env_id))
    card.complete_card(tmp_path, "team/agent", "https://huggingface.co")
    _, *installs = code_lines((tmp_path / "README.md").read_bytes(), "bash")
    assert [shlex.split(line)[-1] for line in installs] == needs
