"""Stored models and buffers."""

import base64
import errno
import io
import json
import signal
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from tasks import IMAGE, ROOT, Noise, python, small_model
from test_replay import everything

from sb3_rainbow import RainbowDQN, storage
from sb3_rainbow.replay import files

SAVES = [("save", "model.zip"), ("save_replay_buffer", "buffer.pkl")]


@pytest.mark.parametrize(("method", "name"), SAVES)
def test_a_killed_save_leaves_the_earlier_file_whole(method, name, tmp_path):
    getattr(small_model().learn(40), method)(tmp_path / name)
    earlier = (tmp_path / name).read_bytes()
    # The kernel kills the process as a file passes the size limit.
    script = f"""
import resource, signal, tasks
model = tasks.small_model(seed=1).learn(200)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
model.{method}({name!r})
"""
    assert python("-c", script, cwd=tmp_path, check=False).returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in tmp_path.glob(".*.partial")] == [4000]
    assert (tmp_path / name).read_bytes() == earlier


@pytest.mark.parametrize(("method", "name"), SAVES)
def test_a_full_disk_leaves_the_earlier_file_whole(method, name, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save = getattr(small_model().learn(40), method)
    save(tmp_path / name)
    earlier = (tmp_path / name).read_bytes()
    monkeypatch.setattr(torch, "save", fail)
    monkeypatch.setattr(files, "chunks", fail)
    with pytest.raises(OSError, match="No space"):
        save(tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_newer_formats_are_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "MODEL_FORMAT", 99)
        patch.setattr(files, "BUFFER_FORMAT", 98)
        model = small_model().learn(40)
        model.save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "buffer")
    for load in (RainbowDQN.load, model.set_parameters):
        with pytest.raises(ValueError, match=r"model has format version 99.*upgrade"):
            load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"buffer has format version 98.*upgrade"):
        model.load_replay_buffer(tmp_path / "buffer")


def test_a_buffers_file_holds_its_filled_part_and_saving_copies_nothing(tmp_path):
    model = small_model(policy="CnnPolicy", buffer_size=50_000, learning_starts=1000).learn(500)
    tracemalloc.start()
    model.save_replay_buffer(tmp_path / "buffer")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    size = (tmp_path / "buffer.pkl").stat().st_size
    assert 500 * 6400 < size < 570 * 6400
    assert peak < size / 10


def test_wrong_files_are_named_and_change_nothing(tmp_path):
    model = small_model().learn(40)
    buffer = model.replay_buffer
    model.save_replay_buffer(tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole.pkl").read_bytes()[:-5])
    (tmp_path / "empty").touch()
    small_model(Noise(IMAGE)).learn(8).save_replay_buffer(tmp_path / "images")
    for name, cause in {"cut": "cut short", "empty": "not a replay buffer", "images": "the model needs"}.items():
        with pytest.raises(ValueError, match=cause):
            model.load_replay_buffer(tmp_path / name)
    assert model.replay_buffer is buffer
    DQN("MlpPolicy", Noise(), buffer_size=1).save(tmp_path / "dqn")
    for name, cause in {"dqn": "set_parameters", "cut": "not a saved model"}.items():
        with pytest.raises(ValueError, match=cause):
            RainbowDQN.load(tmp_path / name)


def test_open_files_and_empty_buffers():
    model, model_file, buffer_file = small_model(), io.BytesIO(), io.BytesIO()
    model.save(model_file)
    model.save_replay_buffer(buffer_file)
    buffer_file.seek(0)
    loaded = RainbowDQN.load(model_file, Noise())
    loaded.load_replay_buffer(buffer_file)
    assert loaded.learn(40).replay_buffer.size() == 40


def test_a_default_model_pickles_no_code_and_no_tensor(tmp_path):
    RainbowDQN("MlpPolicy", "CartPole-v1").learn(1100).save(tmp_path / "model")
    data = json.loads(zipfile.ZipFile(tmp_path / "model.zip").read("data"))
    pickles = [base64.b64decode(item[":serialized:"]) for item in data.values() if isinstance(item, dict) and item]
    assert pickles
    assert not any(b"cloudpickle" in pickled or b"torch" in pickled for pickled in pickles)


def test_a_wide_spaces_bounds_are_saved_whole(tmp_path):
    space, options = spaces.Box(-np.arange(1, 101, dtype=np.float32), 1), np.get_printoptions()
    small_model(Noise(space)).save(tmp_path / "model")
    assert np.array_equal(RainbowDQN.load(tmp_path / "model").observation_space.low, space.low)
    assert np.get_printoptions() == options


def test_a_policy_saves_alone(tmp_path):
    model = small_model(policy="CnnPolicy", n_atoms=5, policy_kwargs={"encoder": "data_efficient"}).learn(40)
    observations = torch.as_tensor(IMAGE.sample()[None])
    model.policy.save(tmp_path / "policy")
    model.q_net.save(tmp_path / "network")
    for network in (
        type(model.policy).load(tmp_path / "policy", "cpu").q_net,
        type(model.q_net).load(tmp_path / "network", "cpu"),
    ):
        assert torch.equal(network(observations), model.q_net(observations))


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/fixtures").glob("format_*")), ids=lambda folder: folder.name)
def test_released_files_open_whole(folder):
    expected = np.load(folder / "expected.npz")
    model = RainbowDQN.load(folder / "model.zip", device="cpu")
    model.load_replay_buffer(folder / "buffer.pkl")
    samples = everything(model.replay_buffer)
    for key, part in samples.observations.items():
        np.testing.assert_array_equal(part, expected[key])
    np.testing.assert_allclose(samples.rewards, expected["returns"], rtol=1e-6)
    np.testing.assert_array_equal(model.replay_buffer.priorities.levels[0], expected["priorities"])
    np.testing.assert_allclose(
        model.q_values({key: expected[key] for key in samples.observations}), expected["q"], atol=1e-4
    )
    updates = model._n_updates
    model.set_env(Noise(model.observation_space))
    assert model.learn(8, reset_num_timesteps=False)._n_updates == updates + 2


# Saved by Python 3.11, with a lambda as its rate and a script's own Softsign as its activation.
OLDER_PYTHON = ROOT / "tests/fixtures/script_code_python_3_11.zip"
PASSED_AGAIN = {"learning_rate": 0.25, "policy_kwargs": {"net_arch": [4], "activation_fn": torch.nn.Softsign}}


def test_another_pythons_code_is_named_and_never_run():
    with pytest.raises(ValueError, match=r"another Python.*load\(\.\.\., policy_kwargs=\.\.\., learning_rate=\.\.\.\)"):
        RainbowDQN.load(OLDER_PYTHON)
    with pytest.raises(ValueError, match="code in policy_kwargs cannot"):
        RainbowDQN.load(OLDER_PYTHON, learning_rate=0.25)


@pytest.mark.parametrize("replacements", [PASSED_AGAIN, {"custom_objects": PASSED_AGAIN}])
def test_another_pythons_model_goes_on_once_its_code_is_passed_again(replacements):
    model = RainbowDQN.load(OLDER_PYTHON, Noise(), "cpu", **replacements)
    saved = torch.load(io.BytesIO(zipfile.ZipFile(OLDER_PYTHON).read("policy.pth")))
    torch.testing.assert_close(model.policy.state_dict(), saved, rtol=0, atol=0)
    assert model.learn(40, reset_num_timesteps=False).num_timesteps == 80
    assert model.policy.optimizer.param_groups[0]["lr"] == 0.25


def test_this_pythons_code_loads_as_it_is(tmp_path):
    small_model(learning_rate=lambda left: left / 4).save(tmp_path / "model")
    assert RainbowDQN.load(tmp_path / "model").lr_schedule(0.5) == 0.125
