"""The replay buffer: a ring of transitions that builds n-step returns as it is sampled."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_rainbow.observations import map_parts
from sb3_rainbow.replay.frames import ArrayStore, FrameStore, rows_equal
from sb3_rainbow.replay.memory import CPU, allocate, choose_device, write
from sb3_rainbow.replay.priorities import PriorityTable

# The columns of `steps`, side by side so that one read fetches them. LINKED: the slot before leads to this one.
ACTION, REWARD, TERMINAL, LINKED = range(4)


class Samples(NamedTuple):
    """SB3's `ReplayBufferSamples`, then what Rainbow adds."""

    observations: Any
    actions: Tensor
    next_observations: Any
    dones: Tensor
    rewards: Tensor
    discounts: Tensor
    slots: Tensor
    weights: Tensor | None
    next_masks: Tensor | None


def column(steps: Tensor, index: int) -> Tensor:
    return steps.narrow(1, index, 1)


def make_store(space: spaces.Space, capacity: int) -> ArrayStore:
    shape: Any = space.shape if isinstance(space, spaces.MultiDiscrete) else get_obs_shape(space)
    if is_image_space(space):
        return FrameStore(capacity, shape)
    # Networks compute in float32, and torch cannot gather the wide unsigned types.
    dtype = np.dtype(space.dtype)
    stored = np.float32 if dtype == np.float64 else np.int64 if dtype.kind == "u" and dtype.itemsize > 1 else dtype
    return ArrayStore(capacity, shape, np.dtype(stored))


class RainbowReplayBuffer(ReplayBuffer):
    """Prioritized n-step replay for any observation space. Storage is allocated at the first `add`.

    Slot ``row * n_envs + env`` holds one transition. As in SB3, ``buffer_size`` and ``pos`` count rows.

    :param n_steps: The most rewards in a return. A window is shorter where its trajectory ends or breaks
    :param gamma: The discount factor
    :param alpha: The priority exponent, or None to sample uniformly
    :param optimize_memory_usage: Has no effect: frames are always stored once
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float = 0.99,
        alpha: float | None = None,
    ) -> None:
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma, self.alpha = n_steps, gamma, alpha
        self.beta = 1.0
        self._is_dict = isinstance(observation_space, spaces.Dict)
        # VecNormalize works on NumPy arrays, so its users' storage is better off on the host.
        self.keep_on_host = False
        self.reset()

    def reset(self) -> None:
        super().reset()
        parts: Any = self.observation_space if self._is_dict else {"": self.observation_space}
        self.stores = {key: make_store(space, self.capacity) for key, space in parts.items()}
        self.steps = torch.empty(0, 4)
        self.priorities: PriorityTable | None = None
        self.next_masks: Tensor | None = None
        self._last_next_obs: dict[str, bytearray] = {}
        self._running = np.zeros(self.n_envs, bool)
        self._n_unannounced = 0

    @property
    def capacity(self) -> int:
        return self.buffer_size * self.n_envs

    @property
    def n_stored(self) -> int:
        return self.size() * self.n_envs

    def n_bytes(self) -> int:
        """The memory that the buffer takes when it is full."""
        return sum(store.n_bytes() for store in self.stores.values()) + self.capacity * (4 + 1) * 4

    def addresses(self) -> list[tuple[int, int]]:
        """Where the storage lies. A CUDA graph that samples is valid only while this stays the same."""
        tensors = [self.steps, self._last_slot, self._beta, self.next_masks]
        tensors += [part for store in self.stores.values() for part in vars(store).values()]
        tensors += [] if self.priorities is None else [self.priorities.largest, *self.priorities.levels]
        return [(tensor.data_ptr(), tensor.numel()) for tensor in tensors if isinstance(tensor, Tensor)]

    def allocate(self) -> None:
        device = choose_device(self.n_bytes(), CPU if self.keep_on_host else self.device)
        zeroed = not self.full  # a full buffer is being loaded, and its file overwrites every slot
        for store in self.stores.values():
            store.allocate(device, zeroed)
        self.steps = allocate((self.capacity, 4), np.float32, device, zeroed)
        if self.alpha is not None:
            self.priorities = PriorityTable(self.capacity, self.alpha, device)
        # Tensors, so that a CUDA graph sees them change.
        self._last_slot = torch.tensor(self.n_stored - 1, device=device)
        self._beta = torch.ones((), device=device)

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        obs, next_obs, action = self._as_rows(obs), self._as_rows(next_obs), np.asarray(action)
        if not self.steps.numel():
            for key, store in self.stores.items():
                store.plan(obs[key], next_obs[key])
            self.allocate()
        continued = self._running
        for key, last in self._last_next_obs.items():
            if last != (rows := obs[key]).data:  # a bytearray compares in place
                continued = continued & rows_equal(rows, np.frombuffer(last, rows.dtype).reshape(rows.shape))
        slot = self.pos * self.n_envs
        for key, store in self.stores.items():
            store.add(slot, obs[key], next_obs[key], continued)

        row = np.empty((self.n_envs, 4), np.float32)
        row[:, ACTION], row[:, REWARD], row[:, TERMINAL], row[:, LINKED] = action.ravel(), reward, done, continued
        self._running = np.logical_not(done).reshape(self.n_envs)
        if self.handle_timeout_termination and np.count_nonzero(done):
            row[:, TERMINAL] *= [not info.get("TimeLimit.truncated", False) for info in infos]
        write(self.steps, slot, row)
        if self.next_masks is not None:
            self.next_masks[slot : slot + self.n_envs].fill_(True)  # until `add_masks` says otherwise
        self._last_next_obs = {key: bytearray(rows.data) for key, rows in next_obs.items()}
        self._n_unannounced += self.n_envs
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def add_masks(self, next_masks: np.ndarray, known: np.ndarray) -> None:
        """Record the legal actions [n_envs, A] after the transitions just added.

        Where they are not ``known``, there is no target: windows stop a step earlier, and that step weighs nothing.
        """
        if self.next_masks is None:
            self.allocate_masks()
        assert self.next_masks is not None
        slot = (self.pos - 1) % self.buffer_size * self.n_envs
        write(self.next_masks, slot, np.column_stack((next_masks, known)))
        for env in np.flatnonzero(~known):
            self.steps[slot + env, LINKED] = 0

    def allocate_masks(self) -> None:
        # The extra column says whether the mask is known.
        shape = (self.capacity, int(self.action_space.n) + 1)  # type: ignore[attr-defined]
        self.next_masks = torch.ones(shape, dtype=torch.bool, device=self.steps.device)

    def break_trajectories(self) -> None:
        """Keep what is added next apart from what came before, although no episode ended."""
        self._running = np.zeros(self.n_envs, bool)

    def announce(self) -> None:
        """Make what the host has changed visible to `sample`. Once an update is cheaper than once a step."""
        if self._n_unannounced:
            stop = self.pos * self.n_envs
            # The oldest row's predecessor is gone: the slots before it now hold the newest row.
            if self.full:
                self.steps[stop : stop + self.n_envs, LINKED].zero_()
            if self.priorities is not None:
                start = stop - min(self._n_unannounced, self.capacity)
                self.priorities.admit(max(start, 0), stop)
                if start < 0:
                    self.priorities.admit(start + self.capacity, self.capacity)
            self._last_slot.fill_(self.n_stored - 1)
            self._n_unannounced = 0
        if self.priorities is not None:
            self._beta.fill_(self.beta)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Samples:  # type: ignore[override]
        if not self.n_stored:
            raise ValueError("The replay buffer is empty")
        device = self.steps.device
        if not (self.steps.is_cuda and torch.cuda.is_current_stream_capturing()):
            self.announce()
        if self.priorities is None:
            return self.gather(torch.randint(2**62, (batch_size,), device=device) % (self._last_slot + 1), env)
        # A GPU's parallel cumulative sum can round an empty slot up.
        return self.gather(self.priorities.sample(batch_size).clamp_max_(self._last_slot), env)

    def gather(self, slots: Tensor, env: VecNormalize | None = None) -> Samples:
        """The n-step transitions that start at ``slots`` [B]."""
        first, last, last_slots, returns, discounts = self._walk(slots, env)
        weights = None if self.priorities is None else self.priorities.weights(slots, self._beta)
        next_masks = None
        if self.next_masks is not None:
            masks = self.next_masks.index_select(0, last_slots)
            next_masks, known = masks[:, :-1], masks[:, -1].float()
            weights = known if weights is None else weights * known
        samples = Samples(
            self._join({key: store.observations(slots) for key, store in self.stores.items()}, env),
            column(first, ACTION).long(),
            self._join({key: store.next_observations(last_slots) for key, store in self.stores.items()}, env),
            column(last, TERMINAL),
            returns,
            discounts,
            slots,
            weights,
            next_masks,
        )
        if self.steps.is_cpu == (self.device == CPU):
            return samples
        return Samples._make(move(field, self.device) for field in samples)

    def update_priorities(self, slots: Tensor, priorities: Tensor) -> None:
        """Set the priorities of sampled slots, or raise an error and change nothing."""
        if self.priorities is None:
            raise ValueError("This buffer samples uniformly: make it with alpha, or the model with prioritized=True")
        device = self.steps.device
        priorities = torch.as_tensor(priorities, dtype=torch.float32, device=device)
        if not (priorities.isfinite() & (priorities >= 0)).all():
            raise ValueError("Priorities must be finite and not negative")
        self.announce()
        self.priorities.update(torch.as_tensor(slots, device=device), priorities)

    def _walk(self, slots: Tensor, env: VecNormalize | None) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Each window's first and last steps, its last slot, and its return and discount [B, 1]."""
        if self.n_steps == 1:
            steps = self.steps.index_select(0, slots)
            rewards = self._normalized_rewards(column(steps, REWARD), env)
            return steps, steps, slots, rewards, torch.full_like(rewards, self.gamma)
        offsets = torch.arange(self.n_steps, device=slots.device)
        window = torch.add(slots.unsqueeze(1), offsets, alpha=self.n_envs).remainder_(self.capacity)
        steps = self.steps.index_select(0, window.view(-1)).view(-1, self.n_steps, 4)
        steps[:, 0, LINKED].fill_(1)
        reached = steps[:, :, LINKED].cumprod(dim=1)
        lengths = reached.sum(dim=1, keepdim=True)
        rewards = self._normalized_rewards(steps[:, :, REWARD], env)
        returns = (rewards * reached * torch.pow(self.gamma, offsets)).sum(dim=1, keepdim=True)
        last_slots = window.gather(1, lengths.long() - 1).squeeze(1)
        discounts = torch.pow(self.gamma, lengths)
        return steps[:, 0], self.steps.index_select(0, last_slots), last_slots, returns, discounts

    def _normalized_rewards(self, rewards: Tensor, env: VecNormalize | None) -> Tensor:
        if env is None:
            return rewards
        return torch.as_tensor(self._normalize_reward(rewards.cpu().numpy(), env), device=rewards.device)

    def _as_rows(self, obs: Any) -> dict[str, np.ndarray]:
        return {
            key: np.ascontiguousarray(obs[key] if self._is_dict else obs, store.obs_dtype).reshape(
                self.n_envs, *store.obs_shape
            )
            for key, store in self.stores.items()
        }

    def _join(self, parts: dict[str, Tensor], env: VecNormalize | None) -> Any:
        whole: Any = parts if self._is_dict else parts[""]
        if env is None:
            return whole
        arrays = map_parts(lambda part: part.cpu().numpy(), whole)
        return map_parts(lambda part: torch.as_tensor(part, device=self.steps.device), env.normalize_obs(arrays))


def move(field: Any, device: torch.device) -> Any:
    return None if field is None else map_parts(lambda part: part.to(device, non_blocking=True), field)
