"""Value heads: what a network's outputs mean, and how far they are from a target."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_rainbow import losses
from sb3_rainbow.networks.layers import Noise, QLayers


class Errors(NamedTuple):
    """Per-sample losses [B] to descend, and the priorities [B] that they earn."""

    losses: Tensor
    priorities: Tensor


class Head(nn.Module, ABC):
    """Reads predictions [..., K]: ``n_outputs`` numbers for each action."""

    n_outputs: int

    def predict(self, layers: QLayers, features: Tensor, noise: Noise) -> Tensor:
        """Predictions [B, A, K] for features [B, F]."""
        return layers(features, noise)

    @abstractmethod
    def expected(self, predictions: Tensor) -> Tensor:
        """Q-values [...]."""

    @abstractmethod
    def distribution(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """The returns' atoms, and their probabilities [..., K]."""

    @abstractmethod
    def errors(self, taken: Tensor, following: Tensor, returns: Tensor, discounts: Tensor) -> Errors:
        """Compare the predictions [B, K] for the actions taken with returns [B] + discounts [B] * following [B, K]."""


class ScalarHead(Head):
    """One Q-value an action, as in DQN."""

    n_outputs = 1

    def __init__(self, loss: str) -> None:
        super().__init__()
        self.loss = {"huber": F.smooth_l1_loss, "mse": F.mse_loss}[loss]

    def expected(self, predictions: Tensor) -> Tensor:
        return predictions.squeeze(-1)

    def distribution(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        raise ValueError('value_head="scalar" learns no distribution: use q_values(), or value_head="categorical"')

    def errors(self, taken: Tensor, following: Tensor, returns: Tensor, discounts: Tensor) -> Errors:
        values, targets = taken.squeeze(1), torch.addcmul(returns, discounts, following.squeeze(1))
        return Errors(self.loss(values, targets, reduction="none"), (values.detach() - targets).abs_())


class CategoricalHead(Head):
    """C51: logits over evenly spaced returns (Bellemare et al. 2017). `sb3_rainbow.support` places the atoms."""

    atoms: Tensor
    placed: Tensor
    clipped: Tensor
    extremes: Tensor

    def __init__(self, n_atoms: int, v_min: float | None, v_max: float | None) -> None:
        super().__init__()
        self.n_outputs = n_atoms
        # An open end is a stand-in until the first reward gives a scale.
        low = v_min if v_min is not None else -1.0 if v_max is None else v_max - max(abs(v_max), 1.0)
        high = v_max if v_max is not None else 1.0 if v_min is None else v_min + max(abs(v_min), 1.0)
        self.register_buffer("atoms", torch.linspace(low, high, n_atoms))
        self.register_buffer("placed", torch.tensor(v_min is not None and v_max is not None))
        # Summed mass clipped at each end, and the extreme returns, since `support` last looked.
        self.register_buffer("clipped", torch.zeros(2), persistent=False)
        self.register_buffer("extremes", torch.zeros(2), persistent=False)

    def expected(self, predictions: Tensor) -> Tensor:
        return (predictions.softmax(dim=-1) * self.atoms).sum(dim=-1)

    def distribution(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        return self.atoms, predictions.softmax(dim=-1)

    def errors(self, taken: Tensor, following: Tensor, returns: Tensor, discounts: Tensor) -> Errors:
        atoms, probabilities = self.distribution(following)
        values = losses.bellman(returns, discounts, atoms)
        target = losses.project(values, probabilities, atoms)
        self.clipped.add_(losses.clipped_mass(values, probabilities, atoms))
        torch.stack(torch.cat((returns, self.extremes)).aminmax(), out=self.extremes)
        cross_entropy = losses.cross_entropy(taken, target)
        # The KL divergence, as in the paper: cross-entropy would favour states that are merely random.
        return Errors(cross_entropy, (cross_entropy.detach() - losses.entropy(target)).clamp_min_(0))
