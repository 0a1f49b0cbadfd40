"""A picture of what an agent believes: each action's return distribution beside the frame.

python -m sb3_rainbow.beliefs --env CartPole-v1 -f logs -o beliefs.gif
"""

import argparse
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.masks import current_masks, has_masks
from sb3_rainbow.observations import map_parts
from sb3_rainbow.rainbow import RainbowDQN

CHOSEN, OTHER = "#d55e00", "#0072b2"
N_BINS = 51


def play(model: RainbowDQN, env: VecEnv, n_steps: int, deterministic: bool) -> Iterator[tuple[Any, ...]]:
    """The frame, atoms, probabilities and chosen action's index at each step of the first environment's episode."""
    observations: Any = env.reset()
    for _ in range(n_steps):
        masks = current_masks(env) if has_masks(env) else None
        actions, _ = model.predict(observations, deterministic=deterministic, action_masks=masks)
        atoms, probabilities = model.value_distribution(map_parts(lambda part: part[0], observations))
        frame = np.array(env.get_images()[0])
        yield frame, np.broadcast_to(atoms, probabilities.shape), probabilities, actions[0] - model.action_space.start
        observations, _, dones, infos = env.step(actions)
        # On Atari a lost life is `done`, and only the game's end has an "episode".
        if dones[0] and ("episode" in infos[0] or "lives" not in infos[0]):
            return


def record_beliefs(
    model: RainbowDQN, env: VecEnv, path: str | Path, n_steps: int = 300, deterministic: bool = True, fps: int = 15
) -> None:
    """Play one episode, of at most ``n_steps``, into a ``.gif`` or ``.mp4``; a ``.png`` shows its last step.

    :param env: Wrapped as in training, and made with ``render_mode="rgb_array"``
    """
    path = Path(path)
    if path.suffix not in (".gif", ".mp4", ".png"):
        raise ValueError(f"The file's name must end in .gif, .mp4 or .png, not {path.name!r}")
    if env.render_mode != "rgb_array":
        raise ValueError('The environment must be made with render_mode="rgb_array"')
    steps = list(play(model, env, n_steps, deterministic))
    n_actions = int(model.action_space.n)
    names = env.env_method("get_action_meanings")[0] if env.has_attr("get_action_meanings") else None
    names = names or [f"action {model.action_space.start + index}" for index in range(n_actions)]
    low, high = min(step[1].min() for step in steps), max(step[1].max() for step in steps)
    margin = (high - low) / (N_BINS - 1) / 2
    edges = np.linspace(low - margin, high + margin, N_BINS + 1)

    figure = Figure(figsize=(6.4, 0.16 * max(20, 2 * n_actions)), dpi=100)
    canvas = FigureCanvasAgg(figure)
    screen, chart = figure.add_axes((0.01, 0.02, 0.42, 0.96)), figure.add_axes((0.47, 0.15, 0.51, 0.83))
    picture = screen.imshow(steps[0][0])
    screen.axis("off")
    chart.set(xlim=edges[[0, -1]], ylim=(1 - n_actions, 1), yticks=[], xlabel="discounted return")
    chart.spines[["left", "right", "top"]].set_visible(False)
    bars = [chart.stairs(np.zeros(N_BINS), edges, baseline=-row, fill=True) for row in range(n_actions)]
    labels = [chart.text(edges[0], 0.55 - row, "", fontsize=8) for row in range(n_actions)]
    images = []
    for frame, atoms, probabilities, chosen in steps[-1:] if path.suffix == ".png" else steps:
        picture.set_data(frame)
        masses = np.array(
            [np.histogram(row, edges, weights=mass)[0] for row, mass in zip(atoms, probabilities, strict=True)]
        )
        for row, (bar, label) in enumerate(zip(bars, labels, strict=True)):
            colour = CHOSEN if row == chosen else OTHER
            bar.set_data(0.9 * masses[row] / masses.max() - row)
            bar.set_color(colour)
            label.set(text=f"{names[row]}  Q = {atoms[row] @ probabilities[row]:.2f}", color=colour)
        canvas.draw()
        images.append(np.array(canvas.buffer_rgba())[..., :3])

    options: dict[str, Any] = {".gif": {"duration": 1000 / fps, "loop": 0}, ".mp4": {"fps": fps}, ".png": {}}
    path.parent.mkdir(parents=True, exist_ok=True)
    iio.imwrite(path, images[0] if path.suffix == ".png" else np.stack(images), **options[path.suffix])


def main() -> None:
    from sb3_rainbow.zoo import ALGO
    from sb3_rainbow.zoo.agents import load_agent

    parser = argparse.ArgumentParser(
        "python -m sb3_rainbow.beliefs", description="Show a zoo agent's return distributions."
    )
    parser.add_argument("--env", required=True)
    parser.add_argument("-f", "--folder", default="logs", help="the zoo's log folder")
    parser.add_argument("--exp-id", type=int, default=0, help="the run's number (default: the latest)")
    parser.add_argument("-o", "--output", default="beliefs.gif", help="a .gif, .mp4 or .png file")
    parser.add_argument("-n", "--n-timesteps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gym-packages", nargs="+", default=[])
    args = parser.parse_args()
    for package in args.gym_packages:
        importlib.import_module(package)
    agent = load_agent(ALGO, args.env, args.folder, args.exp_id, args.seed, render_mode="rgb_array")
    record_beliefs(agent.model, agent.env, args.output, args.n_timesteps, agent.deterministic)


if __name__ == "__main__":
    main()
