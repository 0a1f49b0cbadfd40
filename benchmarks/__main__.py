"""Runs us and the peers in turn on the same work, and prints each one's speed and its ratio to the last one's."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks import interfaces, replay
from benchmarks.training import WORKLOADS


def train(*arguments: object) -> float:
    # A process each, so that no contender inherits another's allocator or thread settings.
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.training", *map(str, arguments)], capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(process.stderr)
    return float(process.stdout.split()[-1])


def compare(name: str, contenders: dict[str, Callable[[], float]], repeats: int) -> None:
    speeds = np.array([[measure() for measure in contenders.values()] for _ in range(repeats)]).T
    for contender, speed, ratios in zip(contenders, speeds, speeds / speeds[-1], strict=True):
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

    for name in args.only:
        if name == "interfaces":
            for title, contenders in interfaces.comparisons(args.device):
                compare(title, contenders, args.repeats)
        elif name == "replay":
            compare(
                "sample and update", {"10M": replay.sampler(10_000_000), "1M": replay.sampler(1_000_000)}, args.repeats
            )
            print(
                "Atari replay memory: {:.2f} GB after 1M steps, {:.2f} GB after 1.2M".format(*replay.atari_gigabytes())
            )
        elif name != "atari-64" or args.device == "cuda":
            contenders = {
                who: partial(train, name, who, args.device, args.seconds) for who in WORKLOADS[name].contenders
            }
            compare(name, contenders, args.repeats)


if __name__ == "__main__":
    main()
