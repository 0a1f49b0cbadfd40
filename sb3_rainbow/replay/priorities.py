"""Sampling in proportion to priority (Schaul et al. 2016), in a few batched operations on any device."""

import torch
from torch import Tensor

FANOUT = 64
MAX_TOP_LEVEL = 4096
TINY = 1e-30
# No priority falls below this share of its batch's mean. A fixed epsilon would depend on the reward's scale.
RELATIVE_FLOOR = 1e-4
# The priority of new transitions is the largest of late: it forgets its arbitrary start, and old outliers.
MAX_DECAY = 0.999


def first_reaching(cumulative: Tensor, fractions: Tensor) -> Tensor:
    """Where each fraction of the total falls in cumulative sums. Neither 0 nor 1 finds an entry without mass."""
    return torch.searchsorted(cumulative, (fractions * cumulative[..., -1:]).clamp_min_(TINY))


class PriorityTable:
    """A shallow, wide sum tree. ``levels[0]`` holds priority ** alpha for each slot, and 0 for an empty one.

    A touched sum is recomputed from its children, so rounding errors never accumulate.
    """

    def __init__(self, capacity: int, alpha: float, device: torch.device) -> None:
        self.alpha = alpha
        self.largest = torch.ones((), device=device)
        self.levels = []
        while capacity > MAX_TOP_LEVEL:
            capacity = -(-capacity // FANOUT)
            self.levels.append(torch.zeros(capacity * FANOUT, device=device))
        self.levels.append(torch.zeros(capacity, device=device))

    def total(self) -> Tensor:
        return self.levels[-1].sum()

    def admit(self, start: int, stop: int) -> None:
        """Give new transitions the largest priority, so that each is soon learned from."""
        self.levels[0][start:stop] = self.largest
        self._sum_up(start, stop)

    def restore(self, leaves: Tensor, largest: float) -> None:
        self.levels[0][: len(leaves)] = leaves.clamp_min(TINY)
        self.largest.fill_(largest)
        self._sum_up(0, len(leaves))

    def _sum_up(self, start: int, stop: int) -> None:
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            start, stop = start // FANOUT, -(-stop // FANOUT)
            torch.sum(children.view(-1, FANOUT)[start:stop], dim=1, out=parents[start:stop])

    def update(self, slots: Tensor, priorities: Tensor) -> None:
        """Set the slots' priorities, unless one is not finite: then nothing changes. Reads nothing on the host."""
        mean = priorities.mean()
        finite = mean < torch.inf
        masses = priorities.clamp_min(mean * RELATIVE_FLOOR).pow_(self.alpha).clamp_min_(TINY)
        leaves = self.levels[0]
        leaves.index_copy_(0, slots, torch.where(finite, masses, leaves.index_select(0, slots)))
        torch.where(finite, torch.maximum(masses.max(), self.largest * MAX_DECAY), self.largest, out=self.largest)
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            slots = slots // FANOUT
            parents.index_copy_(0, slots, children.view(-1, FANOUT).index_select(0, slots).sum(dim=1))

    def sample(self, batch_size: int) -> Tensor:
        """Slots [B], one from each of B equal shares of the total."""
        top = self.levels[-1]
        fractions = torch.rand(len(self.levels), batch_size, device=top.device)
        fractions[0].add_(torch.arange(batch_size, device=top.device)).div_(batch_size)
        return self.locate(fractions)

    def locate(self, fractions: Tensor) -> Tensor:
        """Descend from the top, choosing on each level by one row of ``fractions`` [levels, B] in [0, 1]."""
        slots = first_reaching(self.levels[-1].cumsum(dim=0), fractions[0])
        for depth, children in enumerate(reversed(self.levels[:-1]), start=1):
            cumulative = children.view(-1, FANOUT).index_select(0, slots).cumsum(dim=1)
            slots = first_reaching(cumulative, fractions[depth].unsqueeze(1)).squeeze(1).add_(slots, alpha=FANOUT)
        return slots

    def weights(self, slots: Tensor, beta: Tensor) -> Tensor:
        """Importance weights [B], scaled so that the batch's largest is 1."""
        masses = self.levels[0].index_select(0, slots)
        return (masses.min() / masses).pow_(beta)
