"""An optimiser's step, with gradient clipping, that leaves the weights alone after a NaN."""

from typing import Any

import torch
from torch import Tensor

ADAMS = (torch.optim.Adam, torch.optim.AdamW)
# Weights, from which a pass over the gradients costs far more than a call.
LARGE_NETWORK = 1e6
# A million times the smallest normal float32, so that a moment is caught on its way down.
FADED = 1e-32


def is_fused_adam(optimizer: torch.optim.Optimizer) -> bool:
    return type(optimizer) in ADAMS and bool(optimizer.defaults["fused"])


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def clear_faded_moments(optimizer: torch.optim.Optimizer) -> None:
    """Zero Adam's moments for units that get no gradient. They would decay to denormals, stay there, and slow a CPU."""
    if type(optimizer) not in ADAMS:
        return
    for group in optimizer.param_groups:
        # The root of what is dropped must be lost in rounding beside eps, to which Adam adds it.
        limit = min(FADED, (1e-8 * group["eps"]) ** 2)
        for state in filter(None, map(optimizer.state.get, group["params"])):
            for moment in (state["exp_avg"], state["exp_avg_sq"]):
                if moment.is_cpu and moment.dtype is torch.float32:
                    torch.hardshrink(moment, limit, out=moment)


class Stepper:
    """Steps ``optimizer``. Fused optimisers clip and skip in their one pass over the weights, with no host read."""

    def __init__(self, optimizer: torch.optim.Optimizer, max_grad_norm: float) -> None:
        self.optimizer: Any = optimizer
        self.max_grad_norm = max_grad_norm
        self._weights: list[Tensor] = []
        self._kernel_state: list[list[Tensor]] = []
        self._listed_state: list[int] = []

    def step(self, norm: Tensor, skip: Tensor) -> None:
        """``norm`` is that of all the gradients. ``skip`` is 1.0 or 0.0."""
        optimizer = self.optimizer
        shrink = (norm / self.max_grad_norm).clamp_min_(1.0)
        if self._is_listed() and self._is_unadorned():
            self._counts.add_(skip.logical_not())
            if self._is_small:
                self._call_kernel(shrink, skip)
            else:
                # Given a scale, even 1, the kernel writes every gradient back. At most one of these calls does work.
                self._call_kernel(shrink, skip.where(shrink > 1, 1.0))
                self._call_kernel(None, skip.where(shrink == 1, 1.0))
        elif optimizer.defaults.get("fused"):
            optimizer.grad_scale, optimizer.found_inf = shrink, skip  # GradScaler's interface
            optimizer.step()
            del optimizer.grad_scale, optimizer.found_inf
            if norm.is_cpu and is_fused_adam(optimizer) and self._is_unadorned():
                self._list_kernel_tensors()
        elif not skip:
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            torch._foreach_div_([weight.grad for weight in weights if weight.grad is not None], shrink)
            optimizer.step()

    def _is_listed(self) -> bool:
        """Whether the lists hold the optimiser's state, any of which a user may have reset since."""
        return bool(self._weights) and self._identify_state() == self._listed_state

    def _identify_state(self) -> list[int]:
        return [id(tensor) for state in self.optimizer.state.values() for tensor in state.values()]

    def _is_unadorned(self) -> bool:
        optimizer = self.optimizer
        group, *other_groups = optimizer.param_groups
        return not (has_step_hooks(optimizer) or other_groups or group["amsgrad"] or "step" in vars(optimizer))

    def _list_kernel_tensors(self) -> None:
        """`Adam.step` lists these anew each time, which on a small network takes far longer than its kernel."""
        weights = [weight for weight in self.optimizer.param_groups[0]["params"] if weight.grad is not None]
        states = [self.optimizer.state[weight] for weight in weights]
        self._counts = torch.stack([state["step"] for state in states])
        for state, count in zip(states, self._counts, strict=True):
            state["step"] = count
        first, second, counts = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
        self._weights, self._kernel_state = weights, [first, second, [], counts]
        self._is_small = sum(weight.numel() for weight in weights) < LARGE_NETWORK
        self._listed_state = self._identify_state()

    def _call_kernel(self, shrink: Tensor | None, skip: Tensor) -> None:
        group = self.optimizer.param_groups[0]
        decoupled = group.get("decoupled_weight_decay", type(self.optimizer) is torch.optim.AdamW)
        kernel: Any = torch._fused_adamw_ if decoupled else torch._fused_adam_
        options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        beta1, beta2 = group["betas"]
        tensors = (self._weights, [weight.grad for weight in self._weights], *self._kernel_state)
        with torch.no_grad():
            kernel(*tensors, beta1=beta1, beta2=beta2, grad_scale=shrink, found_inf=skip, **options)
