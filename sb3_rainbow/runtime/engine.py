"""Runs a learner's update and acting, eagerly, as recordings or as CUDA graphs."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.learner import Learner, Settings, sample_batch
from sb3_rainbow.networks.policies import RainbowPolicy
from sb3_rainbow.observations import map_parts
from sb3_rainbow.replay.buffer import RainbowReplayBuffer
from sb3_rainbow.runtime.changes import Parts
from sb3_rainbow.runtime.graphs import GraphedQuery, GraphedUpdate, can_capture, held_by_graph
from sb3_rainbow.runtime.host import keep_freed_memory
from sb3_rainbow.runtime.optimizer import is_fused_adam
from sb3_rainbow.runtime.precision import choose_dtype, has_convolutions
from sb3_rainbow.runtime.recording import Recording


class Engine:
    """All that training derives from a policy. It is never saved, and is made anew when it is not `current`."""

    def __init__(self, policy: RainbowPolicy, precision: str, cuda_graphs: bool, *settings: Any) -> None:
        self.made_from = (policy, precision, cuda_graphs, *settings)
        self.device = policy.device
        self._parts = Parts(policy)
        hooks = self._parts.hooks
        # Hooks belong to the float32 weights, and run in Python: a working copy or a replay would skip them.
        dtype = torch.float32 if hooks.on_networks else choose_dtype(precision, policy.q_net)
        self.learner = Learner(policy, Settings(*settings), dtype)
        self.use_graphs = cuda_graphs and can_capture(self.device) and policy.q_net.is_plain and not any(hooks)
        if has_convolutions(policy.q_net):
            keep_freed_memory()
        self.n_unread = 0
        self._on_cpu = self.device.type == "cpu"
        self._acting = Recording(self.learner.recording.enabled)
        self._optimizer_state = policy.optimizer.state
        self._query: GraphedQuery | None = None
        self._update: GraphedUpdate | None = None
        self._captured: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the model makes its own, as replays would go on reading these weights

    def is_current(self, *made_from: Any) -> bool:
        learner, optimizer = self.learner, made_from[0].optimizer
        return (
            made_from == self.made_from
            and self._parts.has_same_hooks()
            and self._parts.has_same_members()
            and optimizer.state is self._optimizer_state
            and not (learner.online.is_stale() or learner.target.is_stale())
        )

    def follow_writes(self) -> None:
        """Take up what a user has written to the policy's weights."""
        self.learner.online.refresh_if_written()
        self.learner.target.refresh_if_written()

    def acts_on_weights_of(self, policy: RainbowPolicy) -> bool:
        """Whether acting reads the policy's own weights on the CPU, so that `is_current` can wait for an update."""
        return self.learner.online.network is policy.q_net and self._on_cpu and self._parts.has_same_hooks()

    def exploring_q_values(self, observations: Any) -> np.ndarray:
        """Q-values [n_envs, A] with each environment's own noise."""
        if self._on_cpu:
            return self._acting.call(self._noisy_q_values, map_parts(torch.from_numpy, observations)).numpy()
        if not self.use_graphs:
            tensors = map_parts(lambda part: torch.as_tensor(part, device=self.device), observations)
            return self._noisy_q_values(tensors).cpu().numpy()
        if self._query is None:
            self._query = GraphedQuery(self._noisy_q_values, observations, self.device)
        return self._query(observations)

    def update(self, buffer: ReplayBuffer, batch_size: int, gamma: float, env: VecNormalize | None) -> None:
        def update() -> None:
            if not self._on_cpu:
                self.learner.target.refresh()  # on a GPU, this costs less than looking for writes
            batch = sample_batch(buffer, batch_size, gamma, env)
            priorities = self.learner.update(batch)
            if batch.slots is not None and (table := getattr(buffer, "priorities", None)) is not None:
                device = table.largest.device
                table.update(batch.slots.to(device), priorities.to(device))

        self.n_unread += 1
        optimizer = self.learner.stepper.optimizer
        if not (
            self.use_graphs
            and env is None
            and type(buffer) is RainbowReplayBuffer
            and buffer.steps.is_cuda
            and is_fused_adam(optimizer)
        ):
            update()
            return
        # A graph holds addresses and Python numbers as they were at its capture.
        captured = (buffer.addresses(), buffer.n_steps, buffer.gamma, batch_size, held_by_graph(optimizer))
        if self._update is None or captured != self._captured:
            self._update, self._captured = GraphedUpdate(update, optimizer, self.device), captured
        buffer.announce()
        self._update()

    def read_means(self) -> list[float]:
        """The mean loss, Q-value and gradient norm since the last call. It waits for the device."""
        means = [total / self.n_unread for total in self.learner.totals.tolist()]
        self.learner.totals.zero_()
        self.n_unread = 0
        return means

    def _noisy_q_values(self, observations: Any) -> torch.Tensor:
        with torch.inference_mode():
            return self.learner.online.network.forward(observations, "per_row")
