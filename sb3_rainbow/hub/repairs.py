"""Repairs of faults between the zoo and its Hub clients. Each applies only where its fault is present."""

import importlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests
from huggingface_hub.errors import EntryNotFoundError
from stable_baselines3.common.vec_env import VecEnv, VecVideoRecorder

from sb3_rainbow.patching import around


def load_optional_statistics(load: Callable[..., str], repo_id: str, filename: str) -> str:
    """The zoo learns that an agent has no normalisation from an error that newer clients no longer raise."""
    try:
        return load(repo_id, filename)
    except EntryNotFoundError as error:
        if filename != "vec_normalize.pkl" or isinstance(error, requests.HTTPError):
            raise
        raise MissingStatistics(str(error)) from error


class MissingStatistics(requests.HTTPError, EntryNotFoundError):
    """What the zoo catches, and what scripts written for newer clients catch."""


def record_without_ffmpeg(
    record: Callable[..., None],
    model: Any,
    eval_env: VecEnv,
    video_length: int,
    is_deterministic: bool,
    local_path: Path,
) -> None:
    """With no ``ffmpeg`` command, the video is silently dropped. The recorder's own file is H.264 already."""
    if shutil.which("ffmpeg") or eval_env.render_mode != "rgb_array":
        return record(model, eval_env, video_length, is_deterministic, local_path)
    with tempfile.TemporaryDirectory() as folder:
        env = VecVideoRecorder(eval_env, folder, lambda step: step == 0, video_length)
        observations, state, starts = env.reset(), None, None
        for _ in range(video_length):
            actions, state = model.predict(observations, state, starts, deterministic=is_deterministic)
            observations, _, starts, _ = env.step(actions)
        env.close()
        shutil.copy(env.video_path, local_path / "replay.mp4")


def install() -> None:
    package = importlib.import_module("huggingface_sb3")
    pushing: Any = importlib.import_module("huggingface_sb3.push_to_hub")
    if not hasattr(pushing, "generate_metadata"):  # the zoo imports it by this older name
        pushing.generate_metadata = lambda *args: pushing._generate_metadata(*args).to_dict()
    around(pushing, "_generate_replay", record_without_ffmpeg)
    around(package, "load_from_hub", load_optional_statistics)
