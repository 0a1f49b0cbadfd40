"""A loss's gradient, put on the float32 weights with as little copying as pays."""

import torch
from torch import Tensor

from sb3_rainbow.networks.products import HUGE_MATRIX
from sb3_rainbow.runtime.precision import WorkingCopy


class Gradients:
    """Most gradients are copied into one block of memory, whose norm is one operation.

    On a CPU, a huge float32 matrix keeps the tensor that autograd made, as a copy would take half as long again.
    """

    def __init__(self, online: WorkingCopy) -> None:
        self._master = online.master
        pairs = zip(online.parameters, online.network.parameters(), strict=True)
        trained = [(weight, working) for weight, working in pairs if weight.requires_grad]
        # A user's layers could hand two weights the same tensor.
        keeps_huge = online.network is online.master and online.master.is_plain
        self._uncopied = [weight for weight, _ in trained if keeps_huge and is_huge_on_cpu(weight)]
        copied = [pair for pair in trained if not any(pair[0] is weight for weight in self._uncopied)]
        self._copied = [weight for weight, _ in copied]
        self._differentiated = [working for _, working in copied] + self._uncopied
        self._block: Tensor | None = None
        self._views: list[Tensor] = []

    def compute(self, loss: Tensor) -> Tensor:
        """Set each trained weight's ``grad``, and return their norm."""
        block = self._allocate() if self._block is None else self._block
        for weight in self._uncopied:
            weight.grad = None  # its memory serves for the new one
        gradients, n_copied = torch.autograd.grad(loss, self._differentiated, materialize_grads=True), len(self._views)
        if n_copied:
            torch._foreach_copy_(self._views, gradients[:n_copied])
        for weight, view in zip(self._copied, self._views, strict=True):
            if weight.grad is not view:
                weight.grad = view
        squares = block.dot(block)
        for weight, gradient in zip(self._uncopied, gradients[n_copied:], strict=True):
            weight.grad = gradient = gradient.contiguous()
            squares += gradient.view(-1).dot(gradient.view(-1))
        return squares.sqrt_()

    def _allocate(self) -> Tensor:
        self._master.zero_grad()  # frees an earlier block
        sizes = [weight.numel() for weight in self._copied]
        self._block = torch.zeros(sum(sizes), device=self._master.device)
        parts = zip(self._block.split(sizes), self._copied, strict=True)
        # The fused optimiser walks a weight and its gradient in step, so their layouts must agree.
        self._views = [part.as_strided(weight.shape, weight.stride()) for part, weight in parts]
        return self._block


def is_huge_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.numel() >= HUGE_MATRIX and weight.is_contiguous()
