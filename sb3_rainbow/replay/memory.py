"""Where replay storage lives, and how the host writes to it."""

from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

CPU = torch.device("cpu")
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
# The rest of a GPU's free memory is left to the networks.
GPU_SHARE = 0.7
# Less than torch takes to import. Asking the host for room would take longer than loading so little.
NEGLIGIBLE_BYTES = 1 << 24


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(GPU_SHARE * torch.cuda.mem_get_info(device)[0])
    available = psutil.virtual_memory().available
    # A container sees its host's memory, and is killed at its own limit.
    if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
        available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def require_room(n_bytes: int, device: torch.device) -> None:
    available = available_bytes(device)
    if n_bytes > available:
        raise MemoryError(
            f"The replay buffer needs {n_bytes / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are available "
            f"on the {device.type}: lower buffer_size"
        )


def choose_device(n_bytes: int, preferred: torch.device) -> torch.device:
    """The GPU if the storage fits there, else the host, else an error."""
    if preferred.type == "cuda" and n_bytes <= available_bytes(preferred):
        return preferred
    if n_bytes > NEGLIGIBLE_BYTES:
        require_room(n_bytes, CPU)
    return CPU


def allocate(shape: tuple[int, ...], dtype: np.dtype | type, device: torch.device, zeroed: bool = True) -> Tensor:
    """On the host NumPy provides the memory: it commits pages only as they are written, and asks for huge ones."""
    if device.type == "cpu":
        return torch.from_numpy((np.zeros if zeroed else np.empty)(shape, dtype))
    return torch.zeros(shape, dtype=torch.from_numpy(np.zeros(0, dtype)).dtype, device=device)


def write(storage: Tensor, start: int, rows: np.ndarray) -> None:
    """Copy rows from the host into ``storage``, without waiting for a GPU."""
    if storage.is_cpu:
        storage.numpy()[start : start + len(rows)] = rows
    else:
        staged = torch.empty(rows.shape, dtype=storage.dtype, pin_memory=True)
        staged.numpy()[...] = rows
        storage[start : start + len(rows)].copy_(staged, non_blocking=True)
