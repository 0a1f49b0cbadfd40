"""One update: sample a batch, compute its loss, step the optimiser, hand priorities back.

Everything here has fixed shapes and reads nothing on the host, so the same code runs inside a CUDA graph.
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
from sb3_rainbow.runtime.optimizer import Stepper
from sb3_rainbow.runtime.precision import WorkingCopy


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


def reprioritize(buffer: ReplayBuffer, batch: Batch, priorities: Tensor) -> None:
    """Hand a batch's new priorities to a buffer that keeps any."""
    if batch.slots is not None and (table := getattr(buffer, "priorities", None)) is not None:
        device = table.largest.device
        table.update(batch.slots.to(device), priorities.to(device))


class Lesson(NamedTuple):
    """A batch, its observations after augmentation, and the parts of its targets."""

    batch: Batch
    observations: Any
    following: Tensor
    returns: Tensor


class Outcome(NamedTuple):
    """The per-sample errors on a lesson, their weighted mean, and the mean Q-value of the actions taken."""

    errors: Errors
    loss: Tensor
    mean_q: Tensor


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
        self.online = WorkingCopy(policy.q_net, dtype)
        self.target = WorkingCopy(policy.q_net_target, dtype)
        # Sums of the loss, the mean Q-value and the gradient's norm, for the host to read now and then.
        self.totals = torch.zeros(3, device=policy.device)

    def update(self, batch: Batch) -> Tensor:
        """Learn from a batch and return its new priorities [B]. They are NaN if the step had to be skipped."""
        lesson = self.make_lesson(batch)
        outcome = self.assess(lesson, self.online.network.prepare(lesson.observations))
        nan_if_broken = self.step(outcome, self.online.backward(outcome.loss))
        return outcome.errors.priorities + nan_if_broken

    def make_lesson(self, batch: Batch) -> Lesson:
        """The work on a batch that needs no gradient."""
        with torch.inference_mode():
            following, returns = self._bootstrap(batch)
        return Lesson(batch, self._augment(batch.observations), following, returns)

    def assess(self, lesson: Lesson, inputs: Any) -> Outcome:
        """Compare the predictions for a lesson's prepared observations with its targets. Each pass draws new noise."""
        batch, _, following, returns = lesson
        online, settings = self.online.network, self.settings
        head = online.head
        if not online.is_plain:
            online.set_training_mode(True)
        predictions = online.predictions(inputs, "shared")
        if not online.is_plain:
            online.set_training_mode(False)
        if settings.munchausen:
            q_values, temperature = head.expected(predictions.detach()), settings.munchausen_temperature
            returns = returns + settings.munchausen * losses.munchausen_term(q_values, batch.actions, temperature)
        taken = losses.take_actions(predictions, batch.actions)
        errors = head.errors(taken, following, returns, batch.discounts)
        return Outcome(errors, losses.batch_loss(errors.losses, batch.weights), head.expected(taken.detach()).mean())

    def step(self, outcome: Outcome, gradient_norm: Tensor) -> Tensor:
        """Move the weights along their gradient and return 0, or leave them and return NaN if it is not finite."""
        report = torch.stack((outcome.loss.detach(), outcome.mean_q, gradient_norm))
        self.totals += report
        nan_if_broken = (report - report).sum()
        self.stepper.step(self.online.gradients, gradient_norm, skip=nan_if_broken.nan_to_num(1.0))
        self.online.refresh()
        return nan_if_broken

    def _bootstrap(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The target network's predictions [B, K] for what the agent does next, and the returns [B] to add to them."""
        online, target, settings = self.online.network, self.target.network, self.settings
        head, inputs = online.head, online.prepare(self._augment(batch.next_observations))
        following = target.predictions(inputs, "shared")
        # Double Q-learning is only the choice of which network picks the next action.
        ranking = head.expected(online.predictions(inputs, "shared") if settings.double_q else following)
        if not settings.munchausen:
            return losses.take_actions(following, losses.greedy_actions(ranking, batch.next_masks)), batch.returns
        policy, entropy_bonus = losses.soft_policy(ranking, settings.munchausen_temperature)
        return head.mix(following, policy), batch.returns + batch.discounts * entropy_bonus

    def _augment(self, observations: Any) -> Any:
        if not self.settings.random_shift:
            return observations
        return shift_images(observations, self.online.network.observation_space, self.settings.random_shift)

    @torch.no_grad()
    def sync_target(self, tau: float) -> None:
        """Move the target's weights ``tau`` of the way to the online ones, and copy statistics such as batch norm's."""
        online, target = self.online.master, self.target.master
        torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), tau)
        for destination, source in zip(target.buffers(), online.buffers(), strict=True):
            destination.copy_(source)
        self.target.refresh()
