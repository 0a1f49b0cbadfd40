"""Storage for one part of an observation: plain arrays, or images with each frame held once."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sb3_rainbow.replay.memory import allocate, require_room, write

# Room for the first frame of each episode, if episodes last 25 steps or more. Shorter ones make the ring grow.
SLACK = 1.04
# After this many transitions, the ring is sized again by what they really took.
TRIAL_TRANSITIONS = 1000
COPY_CHUNK = 4096
BLANK = -1


def as_words(images: np.ndarray) -> np.ndarray:
    """Contiguous images [N, C, H, W] as [N, C, words], eight bytes a word where they divide, which compare faster."""
    frames = images.reshape(*images.shape[:2], -1)
    return frames.view(np.uint64) if frames.shape[2] % 8 == 0 else frames


def rows_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.ndim == 4 and first.dtype == np.uint8:
        first, second = as_words(first), as_words(second)
    return (first == second).reshape(len(first), -1).all(axis=1)


def find_shift(obs: np.ndarray, next_obs: np.ndarray) -> int:
    """The fewest frames that ``next_obs`` appends to the end of ``obs``: all of them, if it is no stack."""
    obs, next_obs = as_words(obs), as_words(next_obs)
    return next(n for n in range(1, obs.shape[1] + 1) if np.array_equal(obs[:, n:], next_obs[:, :-n]))


class ArrayStore:
    """Holds each transition's observation and next observation."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.capacity, self.shape, self.dtype = capacity, shape, dtype
        self.obs_shape, self.obs_dtype = shape, dtype

    def plan(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        """Learn what the first transition tells about the room needed."""

    def n_bytes(self) -> int:
        return 2 * self.capacity * math.prod(self.shape) * self.dtype.itemsize

    def allocate(self, device: torch.device, zeroed: bool) -> None:
        self.current = allocate((self.capacity, *self.shape), self.dtype, device, zeroed)
        self.following = allocate((self.capacity, *self.shape), self.dtype, device, zeroed)

    def add(self, slot: int, obs: np.ndarray, next_obs: np.ndarray, continued: np.ndarray) -> None:
        """Store one row of transitions. Where ``continued``, ``obs`` is the last call's ``next_obs``."""
        write(self.current, slot, obs)
        write(self.following, slot, next_obs)

    def observations(self, slots: Tensor) -> Tensor:
        return self.current.index_select(0, slots)

    def next_observations(self, slots: Tensor) -> Tensor:
        return self.following.index_select(0, slots)

    def tensors(self, filled: int) -> list[Tensor]:
        """Views of all that is in use, for saving and loading."""
        return [self.current[:filled], self.following[:filled]]

    def state(self) -> dict[str, Any]:
        """What a new store needs, before `allocate`, for `tensors` to line up with this one's."""
        return {}


class FrameStore(ArrayStore):
    """Holds images as channels ("frames") in a ring, and for each transition the numbers of its frames.

    Frames are shared only where their bytes were seen to be equal, so any wrapper gets its exact observations back.
    Frame number ``n`` lies at ``n % ring_size``. An all-zero frame is `BLANK`, and lies in an extra last place.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...]) -> None:
        super().__init__(capacity, shape[:1], np.dtype(np.int64))
        self.obs_shape, self.obs_dtype = shape, np.dtype(np.uint8)
        self.ring_size = 0
        self.oldest = self.written = self.n_added = 0
        self.latest = np.zeros((0, shape[0]), np.int64)

    def plan(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        self.ring_size = math.ceil(self.capacity * find_shift(obs, next_obs) * SLACK) + 2 * math.prod(obs.shape[:2])

    def n_bytes(self) -> int:
        return super().n_bytes() + (self.ring_size + 1) * math.prod(self.obs_shape[1:])

    def allocate(self, device: torch.device, zeroed: bool) -> None:
        super().allocate(device, zeroed)
        self.frames = allocate((self.ring_size + 1, *self.obs_shape[1:]), np.uint8, device, zeroed)
        if not zeroed:
            for unused in (*self._spans(self.written, self.oldest + self.ring_size), self.frames[-1]):
                unused.zero_()
        # The first frame that each slot needs; on the host, so that adding never waits for a GPU.
        self.first_needed = np.zeros(self.capacity, np.int64)

    def add(self, slot: int, obs: np.ndarray, next_obs: np.ndarray, continued: np.ndarray) -> None:
        n_envs, channels = obs.shape[:2]
        numbers = self.latest if continued.any() else np.empty((n_envs, channels), np.int64)
        shift = find_shift(obs, next_obs)
        fresh: list[np.ndarray] = []
        for env in np.flatnonzero(~continued):
            numbers[env] = self._number_first_stack(obs[env], shift, fresh)
        new_numbers = self.written + len(fresh) + np.arange(n_envs * shift).reshape(n_envs, -1)
        self.latest = np.concatenate((numbers[:, shift:], new_numbers), axis=1)
        new_frames = next_obs[:, -shift:].reshape(-1, *self.obs_shape[1:])

        self.first_needed[slot : slot + n_envs] = numbers.min(initial=self.written, where=numbers != BLANK)
        self.n_added += n_envs
        self.oldest = int(self.first_needed[(slot + n_envs) % self.capacity if self.n_added >= self.capacity else 0])
        self._make_room(len(fresh) + len(new_frames), n_envs)
        if fresh:
            self._append(np.stack(fresh))
        self._append(new_frames)
        super().add(slot, numbers, self.latest, continued)

    def observations(self, slots: Tensor) -> Tensor:
        return self._images(super().observations(slots))

    def next_observations(self, slots: Tensor) -> Tensor:
        return self._images(super().next_observations(slots))

    def tensors(self, filled: int) -> list[Tensor]:
        first_needed = torch.from_numpy(self.first_needed[:filled])
        return [*super().tensors(filled), first_needed, *self._spans(self.oldest, self.written)]

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("ring_size", "oldest", "written", "n_added")}

    def _spans(self, first: int, stop: int) -> tuple[Tensor, Tensor]:
        """Where frames ``first`` to ``stop`` lie: up to the ring's end, and on from its start."""
        start, count = first % self.ring_size, stop - first
        up_to_end = self.frames[start : min(start + count, self.ring_size)]
        return up_to_end, self.frames[: count - len(up_to_end)]

    def _images(self, numbers: Tensor) -> Tensor:
        places = torch.where(numbers == BLANK, self.ring_size, numbers % self.ring_size)
        return self.frames.index_select(0, places.view(-1)).view(-1, *self.obs_shape)

    def _number_first_stack(self, stack: np.ndarray, shift: int, fresh: list[np.ndarray]) -> list[int]:
        """Number an episode's first frames, and list in ``fresh`` those that are not padding by zeros or repeats."""
        numbers: list[int] = []
        for index, frame in enumerate(stack):
            if not frame.any():
                numbers.append(BLANK)
            elif index >= shift and np.array_equal(frame, stack[index - shift]):
                numbers.append(numbers[index - shift])
            else:
                numbers.append(self.written + len(fresh))
                fresh.append(frame)
        return numbers

    def _append(self, frames: np.ndarray) -> None:
        start = self.written % self.ring_size
        fitting = self.ring_size - start
        write(self.frames, start, frames[:fitting])
        if len(frames) > fitting:
            write(self.frames, 0, frames[fitting:])
        self.written += len(frames)

    def _make_room(self, n_frames: int, n_envs: int) -> None:
        """Grow the ring rather than drop a transition. The trial does so early, while little has to be copied."""
        needed = self.written + n_frames - self.oldest
        when_full = needed * self.capacity / min(self.n_added, self.capacity)
        trial_ends = 0 <= self.n_added - max(TRIAL_TRANSITIONS, 100 * n_envs) < n_envs
        if needed <= self.ring_size and not (trial_ends and when_full > 1.1 * self.ring_size):
            return
        ring_size = math.ceil(max(when_full, self.ring_size) * SLACK) + 2 * n_envs * self.obs_shape[0]
        require_room(ring_size * math.prod(self.obs_shape[1:]), self.frames.device)
        frames = allocate((ring_size + 1, *self.obs_shape[1:]), np.uint8, self.frames.device)
        for numbers in torch.arange(self.oldest, self.written, device=frames.device).split(COPY_CHUNK):
            frames[numbers % ring_size] = self.frames[numbers % self.ring_size]
        self.frames, self.ring_size = frames, ring_size
