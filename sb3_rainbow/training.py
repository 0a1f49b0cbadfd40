"""Rainbow's hooks into SB3's training loop: schedules, acting, storing, updating and logging."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow import arguments, masks
from sb3_rainbow.acting import epsilon_greedy, random_actions
from sb3_rainbow.learner import Batch, Settings, sample_batch
from sb3_rainbow.networks.heads import CategoricalHead
from sb3_rainbow.networks.policies import QNetwork, RainbowPolicy
from sb3_rainbow.observations import require_finite
from sb3_rainbow.replay.buffer import RainbowReplayBuffer
from sb3_rainbow.runtime.engine import Engine
from sb3_rainbow.runtime.host import WhileStepping, emulator_threads, learner_threads
from sb3_rainbow.runtime.optimizer import clear_faded_moments
from sb3_rainbow.support import fit_support

# Updates between two looks at the value range, and on a GPU at the loss: each look waits for the device.
REVIEW_INTERVAL = 50
# The clipped share of the targets' mass at which a fixed value range earns a warning.
CLIPPING_THAT_MATTERS = 0.05

read_engine_settings = attrgetter("policy", "precision", "cuda_graphs", *Settings._fields)


@dataclass
class Run:
    """The state of one call to ``learn``."""

    stop_at: int = 0
    refill_until: int = 0
    legal: np.ndarray | None = None  # the masks for the latest observations
    mid_step: bool = False  # the environments have stepped, and the transition is not stored yet
    overlapped: WhileStepping | None = None
    stores_late: bool = False  # storing can wait for the next step, as that overwrites none of this one's arrays
    postponed: list[Callable[[], None]] = field(default_factory=list)

    def while_stepping(self, work: Callable[[], None]) -> None:
        """Do ``work`` during the environments' next step if they overlap with it, else now."""
        if self.overlapped is None:
            work()
        else:
            self.postponed.append(work)

    def catch_up(self) -> None:
        while self.postponed:
            self.postponed.pop(0)()

    def stop_overlapping(self) -> None:
        self.overlapped = None
        self.catch_up()


class TrainingLoop(DQN):
    """The half of `RainbowDQN` that ``learn`` runs. `RainbowDQN` sets the attributes declared here."""

    policy: RainbowPolicy
    q_net: QNetwork  # type: ignore[assignment]
    action_space: spaces.Discrete
    per_beta: float
    per_final_beta: float
    v_min: float | None
    v_max: float | None
    uses_masks: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._run = Run()
        self._engine: Engine | None = None
        self._n_unreviewed: int | None = None
        self._warned_of_clipping = False
        super().__init__(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        rebuilt = ("lr_schedule", "exploration_schedule")  # by `_setup_model`, from the arguments
        unread = ("_last_original_obs",) if self._vec_normalize_env is None else ()
        passing = ("_run", "_engine", "_n_unreviewed", "_warned_of_clipping")
        return [*super()._excluded_save_params(), *rebuilt, *unread, *passing]

    @property
    def beta(self) -> float:
        """The importance-weight exponent at this point of training."""
        return self.per_final_beta + (self.per_beta - self.per_final_beta) * self._current_progress_remaining

    @property
    def engine(self) -> Engine:
        settings = read_engine_settings(self)
        if self._engine is None or not self._engine.is_current(*settings):
            self._engine = Engine(*settings)
        self._engine.follow_writes()
        return self._engine

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "RainbowDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train as `DQN` does. With ``reset_num_timesteps=False`` the schedules carry on, with no random warm-up."""
        self._engine = None
        try:
            with learner_threads(self.q_net, self.batch_size, self.env), masks.recording_final_masks(self.env):
                super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
                self._log_losses()
        finally:
            if self._run.mid_step:
                self._last_obs = None  # it is a step behind the environments, so the next run resets them
            self._run, self._engine = Run(), None
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("The model has no environment: pass env to load(), or call set_env()")
        buffer: Any = self.replay_buffer
        self.uses_masks = masks.has_masks(self.env)
        arguments.check_buffer(self, type(buffer))  # type: ignore[arg-type]
        arguments.check_masks(self)  # type: ignore[arg-type]
        planned = 0 if reset_num_timesteps else self._total_timesteps
        # Under `optimize_memory_usage`, the off-policy version writes into arrays that only SB3's buffers have.
        base: Any = super() if not isinstance(buffer, RainbowReplayBuffer) else super(OffPolicyAlgorithm, self)
        stop_at, callback = base._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        require_finite(self._last_obs, "observation", self.num_timesteps)
        # A run resumed for less than its remainder stays on the schedules that it began with.
        self._total_timesteps = max(stop_at, planned)
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)

        self._run = run = Run(stop_at)
        if self.num_timesteps:
            wanted = min(max(self.learning_starts, self.batch_size), buffer.buffer_size * self.n_envs)
            run.refill_until = self.num_timesteps + wanted - buffer.size() * self.n_envs
        if self.uses_masks:
            run.legal = masks.current_masks(self.env)
        if isinstance(buffer, RainbowReplayBuffer):
            buffer.break_trajectories()
        if emulator_threads(self.env) or self.device.type == "cuda":
            run.overlapped = WhileStepping(self.env, run.catch_up)
            run.stores_late = bool(emulator_threads(self.env)) and not self.uses_masks
        return stop_at, callback

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot, which would make a decaying rate negative.
        self._current_progress_remaining = max(1.0 - num_timesteps / total_timesteps, 0.0)

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> RolloutReturn:
        run = self._run
        if run.overlapped is not None and run.overlapped.venv is not env:
            run.stop_overlapping()
        return super().collect_rollouts(run.overlapped or env, *args, **kwargs)

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        run = self._run
        if self.num_timesteps < learning_starts or self.exploration_rate >= 1:
            actions = random_actions(n_envs, int(self.action_space.n), run.legal)
        else:
            engine = self._engine if self._engine and self._engine.acts_on_weights_of(self.policy) else self.engine
            actions = epsilon_greedy(engine.exploring_q_values(self._last_obs), run.legal, self.exploration_rate)
        if self.action_space.start:
            actions += self.action_space.start
        run.mid_step = True
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        # VecNormalize would clip an infinity out of sight.
        normalizer, step = self._vec_normalize_env, self.num_timesteps
        require_finite(new_obs if normalizer is None else normalizer.old_obs, "observation", step)
        require_finite(reward if normalizer is None else normalizer.old_reward, "reward", step)
        for env in (ended := dones.nonzero()[0]):
            require_finite(infos[env].get("terminal_observation", 0), "final observation", step)
        run = self._run
        if step >= run.stop_at:
            run.stop_overlapping()
        if run.legal is not None:
            run.legal = masks.current_masks(self.env)  # type: ignore[arg-type]
        if normalizer is None and not len(ended) and type(replay_buffer) is RainbowReplayBuffer:
            # SB3 would first copy the observations, to put final and unnormalised ones in.
            add = partial(replay_buffer.add, self._last_obs, new_obs, buffer_action, reward, dones, infos)
            if run.stores_late:
                run.while_stepping(add)
            else:
                add()
            self._last_obs = new_obs
        else:
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if run.legal is not None:
            replay_buffer.add_masks(*masks.next_masks(run.legal, dones, infos))  # type: ignore[attr-defined]
        run.mid_step = False

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self.engine.learner.sync_target(self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        run = self._run
        if self.num_timesteps <= run.refill_until and run.stop_at:
            return
        run.while_stepping(partial(self._update, gradient_steps, batch_size))

    def _update(self, gradient_steps: int, batch_size: int) -> None:
        buffer: Any = self.replay_buffer
        self.policy.set_training_mode(False)
        self._update_learning_rate(self.policy.optimizer)
        if isinstance(buffer, RainbowReplayBuffer):
            buffer.n_steps, buffer.gamma, buffer.beta = self.n_steps, self.gamma, self.beta
            if buffer.priorities is not None:
                self.logger.record("train/beta", buffer.beta)
        for _ in range(gradient_steps):
            if self._n_unreviewed is None or self._n_unreviewed >= REVIEW_INTERVAL:
                self._review()
            self.engine.update(buffer, batch_size, self.gamma, self._vec_normalize_env)
            self._n_unreviewed = (self._n_unreviewed or 0) + 1
            self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.device.type == "cpu" or not self._run.stop_at:
            self._log_losses()

    def _review(self) -> None:
        """Check the loss, tidy Adam's state, take up small writes to the target, and fit the value range."""
        self._log_losses()
        clear_faded_moments(self.policy.optimizer)
        self.engine.learner.target.refresh()
        self._log_noise()
        n_updates, self._n_unreviewed = self._n_unreviewed or 0, 0
        head = self.q_net.head
        if not isinstance(head, CategoricalHead):
            return
        clipped = fit_support(self.policy, (self.v_min, self.v_max), n_updates, self._sample_batch)
        self.logger.record("train/clipped_mass", clipped)
        self.logger.record("train/v_min", float(head.atoms[0]))
        self.logger.record("train/v_max", float(head.atoms[-1]))
        if (
            (self.v_min, self.v_max) != (None, None)
            and clipped > CLIPPING_THAT_MATTERS
            and not self._warned_of_clipping
        ):
            self._warned_of_clipping = True
            warnings.warn(
                f"{clipped:.0%} of the targets' mass falls outside v_min={self.v_min}, v_max={self.v_max} and is "
                "clipped: widen the range, or leave both unset so that it fits itself",
                stacklevel=2,
            )

    def _sample_batch(self, size: int) -> Batch:
        return sample_batch(self.replay_buffer, size, self.gamma, self._vec_normalize_env)  # type: ignore[arg-type]

    def _log_losses(self) -> None:
        if self._engine is None or not self._engine.n_unread:
            return
        loss, mean_q, gradient_norm = self._engine.read_means()
        if not math.isfinite(loss + mean_q + gradient_norm):
            raise ValueError(
                f"The loss ({loss}) or its gradient ({gradient_norm}) is NaN or infinite by step {self.num_timesteps}; "
                "that update did not reach the weights or priorities. Check the learning rate, the size of "
                "observations and rewards, and any custom network"
            )
        self.logger.record("train/loss", loss)
        self.logger.record("train/mean_q", mean_q)

    def _log_noise(self) -> None:
        # A few rows of each layer tell the scale without a pass over millions of weights.
        if layers := self.q_net.q_net.noisy_layers():
            with torch.no_grad():
                scales = torch.stack(
                    [layer.weight_sigma[:: max(layer.out_features // 32, 1)].abs().mean() for layer in layers]
                )
            self.logger.record("train/noise_scale", float(scales.mean()))

    def dump_logs(self) -> None:
        if self._n_updates:
            self._log_losses()
            self._log_noise()
        super().dump_logs()
