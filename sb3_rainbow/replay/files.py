"""The replay buffer's file: a signature line, a JSON line, then the filled part of each array as raw bytes."""

import json
from collections.abc import Iterator
from typing import IO, Any

import torch
from stable_baselines3.common.buffers import ReplayBuffer
from torch import Tensor

from sb3_rainbow.observations import map_parts
from sb3_rainbow.replay.buffer import RainbowReplayBuffer
from sb3_rainbow.storage import require_format

SIGNATURE = b"sb3_rainbow replay buffer\n"
BUFFER_FORMAT = 1
CHUNK_BYTES = 1 << 26


def describe_spaces(buffer: RainbowReplayBuffer) -> dict[str, Any]:
    actions: Any = buffer.action_space
    parts = {
        key: [list(map(int, store.obs_shape)), type(store).__name__, store.dtype.name]
        for key, store in buffer.stores.items()
    }
    return {"observations": parts, "actions": [int(actions.start), int(actions.n)]}


def chunks(tensors: list[Tensor]) -> Iterator[Tensor]:
    """Views of the tensors, small enough to pass through the host from a GPU."""
    for tensor in tensors:
        if tensor.nbytes > CHUNK_BYTES:
            yield from tensor.view(-1).split(CHUNK_BYTES // tensor.itemsize)
        elif tensor.nbytes:
            yield tensor


def contents(buffer: RainbowReplayBuffer, leaves: Tensor | None) -> list[Tensor]:
    filled = buffer.n_stored
    tensors = [tensor[:filled] for tensor in (buffer.steps, buffer.next_masks, leaves) if tensor is not None]
    return tensors + [tensor for key in sorted(buffer.stores) for tensor in buffer.stores[key].tensors(filled)]


def write_buffer(buffer: RainbowReplayBuffer, file: IO[bytes]) -> None:
    if buffer.n_stored:
        buffer.announce()
    table = buffer.priorities
    header = {
        "format_version": BUFFER_FORMAT,
        "spaces": describe_spaces(buffer),
        "n_envs": buffer.n_envs,
        "capacity": int(buffer.capacity),
        "pos": int(buffer.pos),
        "full": bool(buffer.full),
        "masks": buffer.next_masks is not None,
        "priorities": table and {"alpha": float(table.alpha), "largest": float(table.largest)},
        "stores": {key: store.state() for key, store in buffer.stores.items()},
    }
    file.write(SIGNATURE + json.dumps(header).encode() + b"\n")
    if buffer.n_stored:
        for chunk in chunks(contents(buffer, table.levels[0] if table else None)):
            file.write(chunk.cpu().numpy().data)


def read_header(file: IO[bytes]) -> dict[str, Any] | None:
    """The header of one of our files. Any other file is left as it was found, and gives None."""
    start = file.tell()
    if file.read(len(SIGNATURE)) != SIGNATURE:
        file.seek(start)
        return None
    header = json.loads(file.readline())
    require_format(header["format_version"], BUFFER_FORMAT, "replay buffer")
    return header


def require_same_n_envs(saved: int, current: int) -> None:
    if saved != current:
        raise ValueError(
            f"This replay buffer was saved with n_envs={saved} and the model has n_envs={current}, but it holds one "
            f"trajectory for each environment: load the model with {saved} environment(s), or resume without the "
            "buffer, which the trained policy then refills"
        )


def read_buffer(buffer: RainbowReplayBuffer, header: dict[str, Any], file: Any) -> None:
    """Fill a new buffer of the header's capacity, straight from the file."""
    if header["spaces"] != describe_spaces(buffer):
        raise ValueError(f"This replay buffer holds {header['spaces']}, and the model needs {describe_spaces(buffer)}")
    buffer.pos, buffer.full = header["pos"], header["full"]
    if not buffer.n_stored:
        return
    for key, store in buffer.stores.items():
        for name in store.state():
            setattr(store, name, header["stores"][key][name])
    buffer.allocate()
    if header["masks"]:
        buffer.allocate_masks()
    saved = header["priorities"]
    leaves = torch.empty(buffer.n_stored) if saved else None
    for chunk in chunks(contents(buffer, leaves)):
        landing = chunk if chunk.is_cpu else torch.empty_like(chunk, device="cpu")
        if file.readinto(landing.numpy().data) != chunk.nbytes:
            raise ValueError("This replay buffer's file is cut short")
        if landing is not chunk:
            chunk.copy_(landing)

    if (table := buffer.priorities) is None:
        return
    if leaves is None or saved["alpha"] == 0:
        table.admit(0, buffer.n_stored)
    else:
        exponent = table.alpha / saved["alpha"]
        table.restore(leaves**exponent, saved["largest"] ** exponent)


def copy_sb3_buffer(source: ReplayBuffer, buffer: RainbowReplayBuffer) -> None:
    """Add the transitions that `DQN` collected, oldest first."""
    if (source.observation_space, source.action_space) != (buffer.observation_space, buffer.action_space):
        raise ValueError(
            f"This replay buffer holds {source.observation_space} and {source.action_space}, unlike the model"
        )
    shared = source.optimize_memory_usage  # then the newest next observation has replaced the oldest observation
    for age in range(source.size() - (shared and source.full), 0, -1):
        row = (source.pos - age) % source.buffer_size
        following = ((row + 1) % source.buffer_size, source.observations) if shared else (row, source.next_observations)
        buffer.add(
            take_row(row, source.observations),
            take_row(*following),
            source.actions[row],
            source.rewards[row],
            source.dones[row],
            [{"TimeLimit.truncated": bool(timeout)} for timeout in source.timeouts[row]],
        )


def take_row(row: int, observations: Any) -> Any:
    return map_parts(lambda part: part[row], observations)
