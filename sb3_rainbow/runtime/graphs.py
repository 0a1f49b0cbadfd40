"""CUDA graph replay around ordinary functions."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from sb3_rainbow.observations import map_parts, parts_of

# Eager calls before capture, in which libraries choose kernels and the optimiser makes its state.
WARM_UP_CALLS = 3


def can_capture(device: torch.device) -> bool:
    """torch captures on one stream of one GPU. Work on another GPU would run once and be missing from the graph."""
    return device.type == "cuda" and device.index == torch.cuda.current_device() == 0


def held_by_graph(optimizer: torch.optim.Optimizer) -> list[list[Any]]:
    """The options but for the rate, and the addresses of the state, which a user may clear or replace."""
    groups, states = optimizer.param_groups, optimizer.state.values()
    options = [[value for name, value in group.items() if name not in ("params", "lr")] for group in groups]
    return options + [[tensor.data_ptr() for tensor in state.values()] for state in states]


class Graphed:
    """Calls ``function`` eagerly a few times, then replays its kernels. Each call does the work exactly once."""

    def __init__(
        self, function: Callable[[], Any], capturing: Callable[[], AbstractContextManager] = nullcontext
    ) -> None:
        self.function, self.capturing = function, capturing
        self.graph: torch.cuda.CUDAGraph | None = None
        self.n_eager_calls = 0

    def __call__(self) -> Any:
        if self.n_eager_calls < WARM_UP_CALLS:
            self.n_eager_calls += 1
            return self.function()
        if self.graph is None:
            gc.collect()  # an earlier graph that was freed during the capture would break it
            graph = torch.cuda.CUDAGraph()
            with self.capturing(), torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.result = self.function()
            # torch zeroes the graph's random offset on another stream, which on a busy GPU could land mid-replay.
            torch.cuda.synchronize()
            self.graph = graph
        self.graph.replay()
        return self.result


class GraphedUpdate(Graphed):
    """A graph that steps an optimiser, whose rates stay live."""

    def __init__(self, function: Callable[[], None], optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        super().__init__(function, self._tensor_rates)
        self.groups = optimizer.param_groups
        self.rates = [torch.zeros((), device=device) for _ in self.groups]

    def __call__(self) -> None:
        for rate, group in zip(self.rates, self.groups, strict=True):
            rate.fill_(group["lr"])
        super().__call__()

    @contextmanager
    def _tensor_rates(self) -> Iterator[None]:
        # Only during capture, so that schedules and saved files see plain numbers.
        plain = [{"lr": group["lr"], "capturable": group["capturable"]} for group in self.groups]
        for rate, group in zip(self.rates, self.groups, strict=True):
            group.update(lr=rate, capturable=True)
        try:
            yield
        finally:
            for settings, group in zip(plain, self.groups, strict=True):
                group.update(settings)


class GraphedQuery:
    """A graph from NumPy observations of one shape to a tensor."""

    def __init__(self, function: Callable[[Any], torch.Tensor], example: Any, device: torch.device) -> None:
        self.staged = map_parts(lambda part: torch.from_numpy(np.ascontiguousarray(part)).pin_memory(), example)
        self.graphed = Graphed(
            lambda: function(map_parts(lambda part: part.to(device, non_blocking=True), self.staged))
        )

    def __call__(self, observations: Any) -> np.ndarray:
        if isinstance(observations, dict):
            observations = {key: observations[key] for key in self.staged}
        for staged, part in zip(parts_of(self.staged), parts_of(observations), strict=True):
            staged.numpy()[...] = part
        return self.graphed().cpu().numpy()
