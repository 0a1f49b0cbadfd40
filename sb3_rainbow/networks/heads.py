"""Value heads: what a network's outputs mean, and how far they are from a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_rainbow import losses
from sb3_rainbow.networks.hooks import direct
from sb3_rainbow.networks.layers import Noise, QLayers
from sb3_rainbow.networks.lookup import Registered

N_COSINES = 64


class Errors(NamedTuple):
    """Per-sample losses [B] to descend, and the priorities [B] that they earn."""

    losses: Tensor
    priorities: Tensor


class Head(nn.Module, ABC):
    """Makes predictions [..., K] of ``n_outputs`` numbers for each action, and reads them."""

    n_outputs: int

    def predict(self, layers: QLayers, features: Tensor, noise: Noise) -> Tensor:
        """Predictions [B, A, K] for features [B, F]."""
        return direct(layers)(features, noise)

    def mix(self, predictions: Tensor, policy: Tensor) -> Tensor:
        """What predictions [B, A, K] come to, as [B, K], when actions have the probabilities [B, A]."""
        return (predictions * policy.unsqueeze(2)).sum(dim=1)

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
        choices: dict[str, Callable[..., Tensor]] = {"huber": F.smooth_l1_loss, "mse": F.mse_loss}
        self.loss = choices[loss]

    def expected(self, predictions: Tensor) -> Tensor:
        return predictions.squeeze(-1)

    def distribution(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        raise ValueError('value_head="scalar" learns no distribution: use q_values(), or another value_head')

    def errors(self, taken: Tensor, following: Tensor, returns: Tensor, discounts: Tensor) -> Errors:
        values, targets = taken.squeeze(1), torch.addcmul(returns, discounts, following.squeeze(1))
        return Errors(self.loss(values, targets, reduction="none"), (values.detach() - targets).abs_())


class CategoricalHead(Head):
    """C51: logits over evenly spaced returns (Bellemare et al. 2017). `sb3_rainbow.support` places the atoms."""

    atoms = Registered("_buffers")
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

    def mix(self, predictions: Tensor, policy: Tensor) -> Tensor:
        return super().mix(predictions.softmax(dim=-1), policy).log()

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


class QuantileHead(Head):
    """QR-DQN: the returns at the middles of equally likely shares (Dabney et al. 2018a)."""

    midpoints: Tensor

    def __init__(self, n_quantiles: int) -> None:
        super().__init__()
        self.n_outputs = n_quantiles
        self.register_buffer("midpoints", (torch.arange(n_quantiles) + 0.5) / n_quantiles, persistent=False)

    def split(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """The quantiles, and the fractions that they stand for."""
        return predictions, self.midpoints

    def expected(self, predictions: Tensor) -> Tensor:
        return self.split(predictions)[0].mean(dim=-1)

    def distribution(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        atoms = self.split(predictions)[0].sort(dim=-1).values
        return atoms, torch.full_like(atoms, 1 / atoms.shape[-1])

    def errors(self, taken: Tensor, following: Tensor, returns: Tensor, discounts: Tensor) -> Errors:
        targets = losses.bellman(returns, discounts, self.split(following)[0])
        loss = losses.quantile_huber(*self.split(taken), targets)
        return Errors(loss, loss.detach())


class ImplicitQuantileHead(QuantileHead):
    """IQN: the layers answer for any fraction, which scales the streams' inputs (Dabney et al. 2018b).

    A prediction is the quantiles followed by their fractions. With noise off, those are QR-DQN's midpoints.
    """

    frequencies: Tensor

    def __init__(self, n_quantiles: int, stream_inputs: int) -> None:
        super().__init__(n_quantiles)
        self.n_outputs = 1
        self.embedding = nn.Linear(N_COSINES, stream_inputs)
        self.register_buffer("frequencies", torch.pi * torch.arange(N_COSINES), persistent=False)

    def predict(self, layers: QLayers, features: Tensor, noise: Noise) -> Tensor:
        fractions = self.midpoints.view(-1, 1, 1)
        if noise != "off":
            # One draw from each of the equal shares: as uniform as free draws, with less variance.
            draws = torch.rand(len(fractions), len(features), 1, device=features.device)
            fractions = fractions + (draws - 0.5) / len(fractions)
        scales = self.embedding((fractions * self.frequencies).cos()).relu()
        quantiles = layers(features, noise, scales).squeeze(3)
        return torch.cat((quantiles, fractions.expand_as(quantiles))).permute(1, 2, 0)

    def split(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        quantiles, fractions = predictions.chunk(2, dim=-1)
        return quantiles, fractions.detach()
