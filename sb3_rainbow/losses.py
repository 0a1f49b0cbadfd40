"""Targets and losses as pure functions of tensors. B is the batch, A the actions, K the atoms or quantiles."""

import torch
from torch import Tensor
from torch.nn import functional as F


def greedy_actions(q_values: Tensor, masks: Tensor | None) -> Tensor:
    """The best legal action [B] for Q-values [B, A]. A row with no legal action gives action 0."""
    if masks is not None:
        q_values = torch.where(masks, q_values, -torch.inf)
    return q_values.argmax(dim=1)


def take_actions(predictions: Tensor, actions: Tensor) -> Tensor:
    """Each row's prediction [B, K] for its action [B], out of [B, A, K]."""
    return predictions.gather(1, actions.view(-1, 1, 1).expand(-1, 1, predictions.shape[2])).squeeze(1)


def bellman(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """Returns [B] plus discounts [B] times next values [B, K] or [K], as [B, K]."""
    return torch.addcmul(returns.unsqueeze(1), discounts.unsqueeze(1), next_values)


def project(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Share the mass at each of ``values`` [B, N] between its two nearest of the evenly spaced ``atoms`` [K].

    Mass beyond the ends lands on them (Bellemare et al. 2017, equation 7).
    """
    last = len(atoms) - 1
    # A NaN must reach the loss as mass, where it is caught, and not as an index.
    position = ((values - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp_(0, last)
    lower = position.long().clamp_(0, last - 1)
    upper_mass = probabilities * (position - lower)
    projected = probabilities.new_zeros(len(values), len(atoms))
    return projected.scatter_add_(1, lower, probabilities - upper_mass).scatter_add_(1, lower + 1, upper_mass)


def clipped_mass(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """The mean mass that `project` moves up to the first atom and down to the last, as [2]."""
    rounding = (atoms[1] - atoms[0]) * 1e-3
    outside = torch.stack((values < atoms[0] - rounding, values > atoms[-1] + rounding))
    return (outside * probabilities).sum(dim=(1, 2)) / len(values)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Per-sample cross-entropy [B] of logits [B, K] against probabilities [B, K]."""
    return -(target * logits.log_softmax(dim=-1)).sum(dim=-1)


def entropy(probabilities: Tensor) -> Tensor:
    """Per-sample entropy [B] of probabilities [B, K]."""
    return -(probabilities * probabilities.clamp_min(1e-30).log()).sum(dim=-1)


def quantile_huber(quantiles: Tensor, fractions: Tensor, targets: Tensor) -> Tensor:
    """Per-sample loss [B] of quantiles [B, K], at fractions [B, K] or [K], against equally likely targets [B, N].

    It sums over the quantiles and averages over the targets, with kappa 1 (Dabney et al. 2018, equation 10).
    """
    quantiles, targets = torch.broadcast_tensors(quantiles.unsqueeze(2), targets.unsqueeze(1))
    fractions = fractions.unsqueeze(-1)
    weights = torch.where(targets < quantiles, 1 - fractions, fractions)
    return (weights * F.smooth_l1_loss(quantiles, targets, reduction="none")).sum(dim=(1, 2)) / targets.shape[2]


def soft_policy(q_values: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """softmax(Q / temperature) [B, A], and its entropy times the temperature [B]."""
    policy = (q_values / temperature).softmax(dim=1)
    return policy, temperature * entropy(policy)


def munchausen_term(q_values: Tensor, actions: Tensor, temperature: float) -> Tensor:
    """The temperature times each action's log-probability in `soft_policy`, from -1 to 0 (Vieillard et al. 2020)."""
    log_policy = (q_values / temperature).log_softmax(dim=1)
    return (temperature * log_policy.gather(1, actions.unsqueeze(1)).squeeze(1)).clamp_min_(-1)


def batch_loss(losses: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of per-sample losses [B] under importance weights [B] (Schaul et al. 2016)."""
    return (losses if weights is None else losses * weights).mean()
