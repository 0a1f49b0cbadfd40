"""Runs us and the peers in turn on the same work, and prints each one's speed and its ratio to the last one's."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks import interfaces, replay
from benchmarks.training import WORKLOADS
from benchmarks.turns import paused_trainings

CALL_SECONDS = 0.3


def mean_speeds(contenders: dict[str, Callable[[], float]], seconds: float) -> dict[str, float]:
    """Give each contender about ``seconds`` in short turns, so that a machine whose speed drifts slows all alike."""
    turns, stop = [], time.perf_counter() + seconds * len(contenders)
    while time.perf_counter() < stop:
        turns.append([take_turn() for take_turn in contenders.values()])
    return dict(zip(contenders, np.mean(turns, axis=0), strict=True))


def training_speeds(workload: str, device: str, seconds: float) -> dict[str, float]:
    with paused_trainings(workload, device) as contenders:
        return mean_speeds(contenders, seconds)


def report(name: str, repeats: list[dict[str, float]]) -> None:
    speeds = np.array([list(repeat.values()) for repeat in repeats]).T
    for contender, speed, ratios in zip(repeats[0], speeds, speeds / speeds[-1], strict=True):
        spread = f"{np.median(ratios):5.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
        print(f"{name:28}{contender:18}{np.median(speed):10.1f}/s  {spread}", flush=True)


def main() -> None:
    parts = [*WORKLOADS, "interfaces", "replay"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="of training in each measurement")
    args = parser.parse_args()

    repeats = range(args.repeats)
    for name in args.only:
        if name == "interfaces":
            for title, contenders in interfaces.comparisons(args.device):
                report(title, [mean_speeds(contenders, CALL_SECONDS) for _ in repeats])
        elif name == "replay":
            samplers = {"10M": replay.sampler(10_000_000), "1M": replay.sampler(1_000_000)}
            report("sample and update", [mean_speeds(samplers, CALL_SECONDS) for _ in repeats])
            print(
                "Atari replay memory: {:.2f} GB after 1M steps, {:.2f} GB after 1.2M".format(*replay.atari_gigabytes())
            )
        elif name != "atari-64" or args.device == "cuda":
            report(name, [training_speeds(name, args.device, args.seconds) for _ in repeats])


if __name__ == "__main__":
    main()
