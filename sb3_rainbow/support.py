"""C51's value range: finding it from the returns, and moving it without forgetting."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sb3_rainbow import losses
from sb3_rainbow.learner import Batch
from sb3_rainbow.networks.heads import CategoricalHead
from sb3_rainbow.networks.policies import QNetwork, RainbowPolicy

# An open end moves out once targets lose this share of their mass there.
WIDEN_AT = 0.002
HEADROOM = 2.0
# The probability left on an atom that no return has reached. Any less, and it would be slow to learn there.
FLOOR = 1e-4
SAMPLE_SIZE = 512


def propose_range(
    batch: Batch, extremes: list[float], current: tuple[float, float], pressed: tuple[bool, bool]
) -> tuple[float, float]:
    """A range with room for the returns seen and the values they imply, moving only the ``pressed`` ends out."""
    returns, shortfalls = batch.returns.double(), (1 - batch.discounts.double()).clamp_min(1e-4)
    # What the average reward, and what each single one, is worth when it comes for ever.
    typical, limits = float(returns.mean() / shortfalls.mean()), returns / shortfalls
    ends = []
    for side, sign in enumerate((-1, 1)):
        end = sign * current[side]
        if pressed[side]:
            seen = max(sign * extremes[side], float((sign * returns).max()), 0.0)
            wanted = max(HEADROOM * max(seen, sign * typical), end + (current[1] - current[0]) / 2)
            limit = 1.1 * max(seen, float((sign * limits).max()))
            end = max(end, min(wanted, limit))
        ends.append(sign * end)
    return ends[0], ends[1]


def output_parameters(output: torch.nn.Module, n_atoms: int) -> list[tuple[bool, Tensor]]:
    """Each output parameter as [actions or 1, K, inputs or 1], and whether it is a plain bias."""
    return [(name.endswith("bias"), by_atom(parameter, n_atoms)) for name, parameter in output.named_parameters()]


def by_atom(tensor: Tensor, n_atoms: int) -> Tensor:
    return tensor.detach().view(len(tensor) // n_atoms, n_atoms, -1)


def place_atoms(network: QNetwork, atoms: Tensor) -> None:
    """Start on new atoms with the mass around 0. Spread evenly, it would press on the ends for no reason."""
    logits = (-0.5 * (8 * atoms / (atoms[-1] - atoms[0])) ** 2).clamp_min(torch.tensor(FLOOR).log().item())
    for is_bias, parameter in output_parameters(network.q_net.output, len(atoms)):
        if is_bias:
            parameter.copy_(logits.unsqueeze(1))
    head: Any = network.head
    head.atoms.copy_(atoms)
    head.placed.fill_(True)


def move_atoms(network: QNetwork, atoms: Tensor, observations: Any, optimizer_state: dict[Tensor, Any]) -> None:
    """Refit the output layer to predict on new atoms what it predicted on the old ones."""
    head: Any = network.head
    output, old_atoms = network.q_net.output, head.atoms.clone()
    with torch.no_grad():
        hidden = network.features(network.prepare(observations))
        for layer in list(network.q_net)[:-1]:
            hidden = layer(hidden)
        known = output(hidden).view(-1, len(atoms)).softmax(dim=1)
        target = losses.project(old_atoms.expand_as(known), known, atoms)

    # A first guess: each new atom takes the mean weights of the old atoms that project onto it.
    shares = losses.project(old_atoms.unsqueeze(1), torch.ones_like(old_atoms).unsqueeze(1), atoms).T
    coverage = shares.sum(dim=1, keepdim=True)
    mixing = (shares + 1e-9) / (shares + 1e-9).sum(dim=1, keepdim=True)
    for is_bias, parameter in output_parameters(output, len(atoms)):
        parameter.copy_(mixing @ parameter + (coverage.clamp_min(FLOOR).log() if is_bias else 0))
    for parameter in output.parameters():
        for moment in optimizer_state.get(parameter, {}).values():
            if isinstance(moment, Tensor) and moment.shape == parameter.shape:
                by_atom(moment, len(atoms)).copy_(mixing @ by_atom(moment, len(atoms)))
    head.atoms.copy_(atoms)

    student = copy.deepcopy(output).requires_grad_()
    solver = torch.optim.LBFGS(student.parameters(), max_iter=60, history_size=10, line_search_fn="strong_wolfe")
    values, spacing = target @ atoms, atoms[1] - atoms[0]
    target = target + FLOOR / 10

    def mismatch() -> Tensor:
        solver.zero_grad()
        logits = student(hidden).view_as(target)
        loss = (losses.cross_entropy(logits, target) + ((head.expected(logits) - values) / spacing) ** 2).mean()
        loss.backward()
        return loss

    solver.step(mismatch)
    output.load_state_dict(student.state_dict())


def fit_support(
    policy: RainbowPolicy,
    fixed: tuple[float | None, float | None],
    n_updates: int,
    sample: Callable[[int], Batch],
) -> float:
    """Fit the open ends of the range to the last ``n_updates`` updates, and return the mass that they clipped."""
    head = policy.q_net.head
    assert isinstance(head, CategoricalHead)
    clipped, extremes = (head.clipped / max(n_updates, 1)).tolist(), head.extremes.tolist()
    head.clipped.zero_()
    head.extremes.zero_()
    placed = bool(head.placed)
    low, high = current = (float(head.atoms[0]), float(head.atoms[-1]))
    beyond = (extremes[0] < low, extremes[1] > high)
    pressed: Any = tuple(
        fixed[end] is None and (not placed or beyond[end] or clipped[end] > WIDEN_AT) for end in (0, 1)
    )
    batch = None
    if any(pressed):
        batch = sample(SAMPLE_SIZE)
        low, high = propose_range(batch, extremes, current if placed else (0.0, 0.0), pressed)
    low, high = low if fixed[0] is None else fixed[0], high if fixed[1] is None else fixed[1]

    # No range is proposed until some reward is not 0.
    if low < high and (not placed or max(abs(low - current[0]), abs(high - current[1])) > 1e-3 * (high - low)):
        atoms = torch.linspace(low, high, head.n_outputs, device=head.atoms.device)
        for network in (policy.q_net, policy.q_net_target):
            if placed:
                batch = batch or sample(SAMPLE_SIZE)
                move_atoms(network, atoms, batch.observations, policy.optimizer.state)
            else:
                place_atoms(network, atoms)
    return sum(clipped)
