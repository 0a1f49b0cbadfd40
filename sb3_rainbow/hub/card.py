"""Model cards whose commands install this package and load the agent."""

import re
import shlex
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import HfApi, ModelCard, hf_hub_url

from sb3_rainbow.envs import flappy
from sb3_rainbow.hub.wheel import pack_wheel
from sb3_rainbow.storage import SavedModel

# Lines by which the cards that the zoo and `huggingface_sb3` generate are told from a user's own.
ZOO_CARD, SCRIPT_CARD = "If you installed the RL Zoo3 via pip", "TODO: Add your code"
ENVIRONMENT_INSTALLS = {
    "FlappyBird": flappy.INSTALL,
    "LunarLander": "pip install swig setuptools && pip install --no-build-isolation 'gymnasium[box2d]'",
}


def as_text(text: str) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(r"([^\w .-]|_)", r"\\\1", " ".join(text.split()))


def as_code(language: str, *lines: str) -> str:
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def zoo_usage(repo_id: str, env_id: str, folder: Path) -> list[str]:
    organization, name = repo_id.split("/")
    agent = shlex.join(["--algo", "rainbow", "--env", env_id, "-f", "logs"])
    source = shlex.join(["-orga", organization, "-name", name])
    # The zoo stores the recipe as a pickled OrderedDict; this loader reads it as text and runs nothing.
    (pairs,) = yaml.load((folder / "config.yml").read_text(encoding="utf-8"), yaml.BaseLoader)
    return [
        as_code(
            "bash",
            f"TRUST_REMOTE_CODE=True python -m rl_zoo3.load_from_hub {agent} {source}",
            f"python -m rl_zoo3.enjoy {agent}",
        ),
        "## Recipe",
        as_code("", *(f"{key}: {value}" for key, value in pairs)),
    ]


def script_usage(repo_id: str, model: Path) -> list[str]:
    lines = [
        "from huggingface_sb3 import load_from_hub",
        "from sb3_rainbow import RainbowDQN",
        "",
        "# Run with TRUST_REMOTE_CODE=True in the environment.",
        f"model = RainbowDQN.load(load_from_hub({repo_id!r}, {model.name!r}))",
    ]
    return [as_code("python", *lines)]


def complete_card(folder: Path, repo_id: str, endpoint: str) -> None:
    """If ``folder`` holds one of our agents under a generated card, add the package and rewrite the card's text."""
    readme = folder / "README.md"
    text = readme.read_text(encoding="utf-8", errors="replace") if readme.is_file() else ""
    if ZOO_CARD not in text and SCRIPT_CARD not in text:
        return
    # A repository that is pushed again still holds its earlier files, so the newest model is the one meant.
    models = [path for path in folder.glob("*.zip") if zipfile.Path(path, "data").exists()]
    model = max(models, key=lambda path: path.stat().st_mtime, default=None)
    if model is None or not SavedModel(model).is_ours:
        return
    card = ModelCard(text)
    (result,) = card.data.eval_results  # type: ignore[attr-defined]
    env_id = result.dataset_name
    installs = [command for prefix, command in ENVIRONMENT_INSTALLS.items() if env_id.startswith(prefix)]
    wheel_url = hf_hub_url(repo_id, pack_wheel(folder).name, endpoint=endpoint)
    sections = [
        f"# Rainbow playing {as_text(env_id)}",
        "A Rainbow DQN agent, trained with `sb3_rainbow` for "
        "[Stable-Baselines3](https://github.com/DLR-RM/stable-baselines3). "
        f"Its mean reward is {as_text(result.metric_value)}.",
        "## Usage",
        "The wheel in this repository is the package that saved the agent. Installing it runs its code, and so "
        "does loading the agent, which holds pickles: go on only if you trust this repository.",
        as_code("bash", shlex.join(["pip", "install", f"sb3-rainbow @ {wheel_url}"]), *installs),
        *(zoo_usage(repo_id, env_id, folder) if ZOO_CARD in text else script_usage(repo_id, model)),
    ]
    readme.write_text(f"---\n{card.data.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n", encoding="utf-8")


def complete_and_upload(upload: Callable[..., Any], api: HfApi, *args: Any, **kwargs: Any) -> Any:
    if "folder_path" in kwargs and "repo_id" in kwargs and not kwargs.get("path_in_repo"):
        complete_card(Path(kwargs["folder_path"]), kwargs["repo_id"], api.endpoint)
    return upload(api, *args, **kwargs)
