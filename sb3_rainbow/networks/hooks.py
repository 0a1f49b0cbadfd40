"""Noticing users' torch hooks, which the fast paths would skip."""

from collections.abc import Callable
from typing import Any

from torch import nn


def is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def has_hooks(network: nn.Module) -> bool:
    return any(map(is_hooked, network.modules())) or any(weight._backward_hooks for weight in network.parameters())


def direct(module: nn.Module) -> Callable[..., Any]:
    """What to call. `Module.__call__` is there to run hooks, and takes as long as a small layer."""
    return module if is_hooked(module) else module.forward
