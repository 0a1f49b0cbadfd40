"""Noticing users' torch hooks and parametrisations, which the fast paths would skip."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import _has_any_global_hook
from torch.nn.utils.parametrize import is_parametrized


def is_hooked(module: nn.Module) -> bool:
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own or _has_any_global_hook())


def has_hooks(network: nn.Module) -> bool:
    """Whether a user has attached code to any module or weight."""
    on_modules = any(is_hooked(module) or is_parametrized(module) for module in network.modules())
    return on_modules or any(weight._backward_hooks for weight in network.parameters())


def direct(module: nn.Module) -> Callable[..., Any]:
    """What to call. `Module.__call__` is there to run hooks, and takes as long as a small layer."""
    if is_hooked(module):
        return module
    return torch.relu if type(module) is nn.ReLU else module.forward
