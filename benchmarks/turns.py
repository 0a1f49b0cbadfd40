"""Trainings that run only when it is their turn. Each has a process, and so its own allocator and thread settings."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection

import torch

from benchmarks.training import WARM_UP, WORKLOADS, train

TURN_SECONDS = 0.25
# Untimed updates, in which libraries choose kernels, and graphs and recordings are made.
FIRST_UPDATES = 32


def train_in_turns(workload: str, contender: str, device: str, pipe: Connection) -> None:
    """After each turn, send its steps a second, and wait to hear whether there is another."""
    multiprocessing.set_start_method(None, force=True)  # Tianshou's workers start as they would in a script
    warnings.filterwarnings("ignore", ".* of the targets' mass")  # the value range is the peer's
    work = WORKLOADS[workload]
    first_step, start = 0, time.perf_counter()

    def progress(steps: int) -> bool:
        nonlocal first_step, start
        # A turn is whole rounds, so that it has its share of the updates.
        if steps % work.round or time.perf_counter() - start < TURN_SECONDS:
            return True
        if steps < WARM_UP + FIRST_UPDATES * work.steps_an_update:
            return True
        if device == "cuda":
            torch.cuda.synchronize()
        pipe.send((steps - first_step) / (time.perf_counter() - start))
        goes_on = pipe.recv()
        first_step, start = steps, time.perf_counter()
        return goes_on

    train(contender, work, device, progress)


def take_turn(pipe: Connection) -> float:
    pipe.send(True)
    return pipe.recv()


@contextmanager
def paused_trainings(workload: str, device: str) -> Iterator[dict[str, Callable[[], float]]]:
    """For each contender, warmed up, a function that lets it train for one turn and gives its speed."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    try:
        for contender in WORKLOADS[workload].contenders:
            pipes[contender], far_end = context.Pipe()
            processes.append(context.Process(target=train_in_turns, args=(workload, contender, device, far_end)))
            processes[-1].start()
            far_end.close()
        for pipe in pipes.values():
            pipe.recv()
        yield {contender: partial(take_turn, pipe) for contender, pipe in pipes.items()}
        for pipe in pipes.values():
            pipe.send(False)
    finally:
        for pipe in pipes.values():
            pipe.close()
        for process in processes:
            process.join()
