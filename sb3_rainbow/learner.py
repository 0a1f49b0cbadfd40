"""One update: sample a batch, compute its loss, step the optimiser, hand priorities back.

Everything here has fixed shapes and reads nothing on the host, so the same code runs as a CUDA graph or a recording.
"""

from typing import Any, NamedTuple

import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_rainbow import losses
from sb3_rainbow.augmentation import shift_images
from sb3_rainbow.networks.heads import Errors
from sb3_rainbow.networks.policies import RainbowPolicy
from sb3_rainbow.runtime.gradients import Gradients
from sb3_rainbow.runtime.optimizer import Stepper
from sb3_rainbow.runtime.precision import WorkingCopy
from sb3_rainbow.runtime.recording import Recording


class Batch(NamedTuple):
    """B transitions. ``discounts`` holds the episode's end and gamma to the power n."""

    observations: Any
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_observations: Any
    next_masks: Tensor | None = None
    weights: Tensor | None = None
    slots: Tensor | None = None


def sample_batch(buffer: ReplayBuffer, batch_size: int, gamma: float, env: VecNormalize | None) -> Batch:
    """Draw from any SB3 replay buffer; masks, weights and slots come only from ours."""
    samples = buffer.sample(batch_size, env=env)
    discounts = gamma if samples.discounts is None else samples.discounts
    actions, first_action = samples.actions.view(-1).long(), int(buffer.action_space.start)  # type: ignore[attr-defined]
    return Batch(
        samples.observations,
        actions - first_action if first_action else actions,
        samples.rewards.view(-1),
        (samples.dones.logical_not() * discounts).view(-1),
        samples.next_observations,
        *(getattr(samples, name, None) for name in ("next_masks", "weights", "slots")),
    )


class Settings(NamedTuple):
    """The model's arguments that shape an update."""

    double_q: bool
    max_grad_norm: float
    munchausen: float
    munchausen_temperature: float
    random_shift: int


class Learner:
    """Updates a policy's online network, computing on working copies in ``dtype``."""

    def __init__(self, policy: RainbowPolicy, settings: Settings, dtype: torch.dtype) -> None:
        self.stepper = Stepper(policy.optimizer, settings.max_grad_norm)
        self.settings = settings
        self.switches_mode = not policy.q_net.is_plain
        self.online = WorkingCopy(policy.q_net, dtype)
        self.target = WorkingCopy(policy.q_net_target, dtype)
        self.gradients = Gradients(self.online)
        is_plain = policy.q_net.is_plain and policy.q_net_target.is_plain
        self.recording = Recording(is_plain and policy.device.type == "cpu")
        # Sums of the loss, the mean Q-value and the gradient's norm, for the host to read now and then.
        self.totals = torch.zeros(3, device=policy.device)

    def update(self, batch: Batch) -> Tensor:
        """Learn from a batch and return its new priorities [B]. They are NaN if the step had to be skipped."""
        errors, q_values = self.recording.call(self.errors, batch)
        loss = losses.batch_loss(errors.losses, batch.weights)
        gradient_norm = self.gradients.compute(loss)
        report = torch.stack((loss.detach(), q_values.mean(), gradient_norm))
        self.totals += report
        nan_if_broken = (report - report).sum()
        self.stepper.step(gradient_norm, skip=nan_if_broken.nan_to_num(1.0))
        self.online.refresh()
        return errors.priorities + nan_if_broken

    def errors(self, batch: Batch) -> tuple[Errors, Tensor]:
        """Per-sample errors, and the Q-values [B] of the actions taken. Each pass draws noise of its own."""
        online, settings = self.online.network, self.settings
        head = online.head
        with torch.inference_mode():
            following, returns = self._bootstrap(batch)
        if self.switches_mode:
            online.set_training_mode(True)
        predictions = online.predictions(self._inputs(batch.observations), "shared")
        if self.switches_mode:
            online.set_training_mode(False)
        if settings.munchausen:
            q_values, temperature = head.expected(predictions.detach()), settings.munchausen_temperature
            returns = returns + settings.munchausen * losses.munchausen_term(q_values, batch.actions, temperature)
        taken = losses.take_actions(predictions, batch.actions)
        return head.errors(taken, following, returns, batch.discounts), head.expected(taken.detach())

    def _bootstrap(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The target network's predictions [B, K] for what the agent does next, and the returns [B] to add to them."""
        online, target, settings = self.online.network, self.target.network, self.settings
        head, inputs = online.head, self._inputs(batch.next_observations)
        following = target.predictions(inputs, "shared")
        # Double Q-learning is only the choice of which network picks the next action.
        ranking = head.expected(online.predictions(inputs, "shared") if settings.double_q else following)
        if not settings.munchausen:
            return losses.take_actions(following, losses.greedy_actions(ranking, batch.next_masks)), batch.returns
        policy, entropy_bonus = losses.soft_policy(ranking, settings.munchausen_temperature)
        return head.mix(following, policy), batch.returns + batch.discounts * entropy_bonus

    def _inputs(self, observations: Any) -> Any:
        online = self.online.network
        if self.settings.random_shift:
            observations = shift_images(observations, online.observation_space, self.settings.random_shift)
        return online.prepare(observations)

    @torch.no_grad()
    def sync_target(self, tau: float) -> None:
        """Move the target's weights ``tau`` of the way to the online ones, and copy statistics such as batch norm's."""
        online, target = self.online.master, self.target.master
        torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), tau)
        for destination, source in zip(target.buffers(), online.buffers(), strict=True):
            destination.copy_(source)
        self.target.refresh()
