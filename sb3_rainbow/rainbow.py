"""Rainbow as an SB3 algorithm: its arguments, its answers to users, and its files."""

import pickle
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_rainbow import arguments, masks, storage
from sb3_rainbow.acting import epsilon_greedy
from sb3_rainbow.envs.atari import refuse_double_skip
from sb3_rainbow.networks.layers import Noise
from sb3_rainbow.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RainbowPolicy
from sb3_rainbow.observations import has_images, require_finite
from sb3_rainbow.replay import files
from sb3_rainbow.replay.buffer import RainbowReplayBuffer
from sb3_rainbow.storage import PathOrFile
from sb3_rainbow.training import TrainingLoop

type Observation = np.ndarray | dict[str, np.ndarray]
# Beside each pickled space, SB3 prints its bounds for people to read, which can take half of a save's time.
BRIEF_ARRAYS: dict[str, Any] = {"threshold": 32, "edgeitems": 1, "formatter": {"all": str}}


class RainbowDQN(TrainingLoop):
    """Rainbow (Hessel et al. 2018): `DQN` with six components, each a switch.

    It takes `DQN`'s arguments, with the same positions and meanings, and:

    :param learning_rate: By default 2e-3, or 2.5e-4 for images
    :param target_update_interval: By default 200 steps, or 2,000 for images
    :param n_steps: The length of returns; 1 is off. By default 3, or 1 with another kind of replay buffer
    :param exploration_fraction: This and the two epsilons default to `DQN`'s, but with noisy layers
        there is no epsilon unless one of the three is given
    :param double_q: Whether the online network picks the action that the target network values
    :param dueling: Whether to learn a state's value and its actions' advantages apart
    :param prioritized: Whether to replay by priority. On by default, but off with another kind of replay buffer
    :param per_alpha: The priority exponent; 0 samples uniformly
    :param per_beta: The importance-weight exponent at the start of training
    :param per_final_beta: The same at its end
    :param value_head: "categorical" (C51), "scalar", "quantile" (QR-DQN) or "implicit_quantile" (IQN)
    :param n_atoms: The number of returns that a distribution tells apart
    :param v_min: The lowest atom; None finds it from the returns, and moves it when lower ones turn up
    :param v_max: The highest atom, likewise
    :param n_quantiles: The quantile heads' number of quantiles
    :param noisy: Whether the fully connected layers explore with noise of learned size
    :param noisy_std: The noise's starting size, the paper's sigma0
    :param loss: The scalar head's loss: "huber" or "mse"
    :param munchausen: The weight of the taken action's log-probability in Munchausen targets; 0 is off
    :param munchausen_temperature: The temperature of their softmax policy, in units of reward
    :param random_shift: The most pixels by which replayed images are shifted; 0 is off
    :param precision: "float32", "bfloat16", or "auto": bfloat16 for images where the hardware has it
    :param cuda_graphs: Whether to replay acting and updates as CUDA graphs on a GPU
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }

    def __init__(
        self,
        policy: str | type[RainbowPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule | None = None,
        buffer_size: int = 1_000_000,
        learning_starts: int = 1000,
        batch_size: int = 64,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        target_update_interval: int | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float | None = None,
        exploration_final_eps: float | None = None,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        double_q: bool = True,
        dueling: bool = True,
        prioritized: bool | None = None,
        per_alpha: float = 0.5,
        per_beta: float = 0.4,
        per_final_beta: float = 1.0,
        value_head: str = "categorical",
        n_atoms: int = 51,
        v_min: float | None = None,
        v_max: float | None = None,
        n_quantiles: int = 32,
        noisy: bool = True,
        noisy_std: float = 0.5,
        loss: str = "huber",
        munchausen: float = 0.0,
        munchausen_temperature: float = 0.03,
        random_shift: int = 0,
        precision: str = "auto",
        cuda_graphs: bool = True,
    ) -> None:
        if env is not None:
            env = maybe_make_env(env, verbose)
            arguments.check_action_space(env.action_space)
        sees_images = env is not None and has_images(env.observation_space)
        if learning_rate is None:
            learning_rate = 2.5e-4 if sees_images else 2e-3
        if target_update_interval is None:
            target_update_interval = 2000 if sees_images else 200
        own_buffer = not arguments.is_foreign_buffer(replay_buffer_class)
        if noisy and (exploration_fraction, exploration_initial_eps, exploration_final_eps) == (None, None, None):
            exploration_initial_eps = 0.0
        if exploration_final_eps is None:
            exploration_final_eps = 0.0 if exploration_initial_eps == 0 else 0.05
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            replay_buffer_class,
            replay_buffer_kwargs,
            optimize_memory_usage,
            (3 if own_buffer else 1) if n_steps is None else n_steps,
            target_update_interval,
            0.1 if exploration_fraction is None else exploration_fraction,
            1.0 if exploration_initial_eps is None else exploration_initial_eps,
            exploration_final_eps,
            max_grad_norm,
            stats_window_size,
            tensorboard_log,
            policy_kwargs,
            verbose,
            seed,
            device,
            _init_setup_model=False,
        )
        self.double_q, self.dueling = double_q, dueling
        self.prioritized = own_buffer if prioritized is None else prioritized
        self.per_alpha, self.per_beta, self.per_final_beta = per_alpha, per_beta, per_final_beta
        self.value_head, self.n_atoms, self.v_min, self.v_max, self.loss = value_head, n_atoms, v_min, v_max, loss
        self.n_quantiles = n_quantiles
        self.noisy, self.noisy_std = noisy, noisy_std
        self.munchausen, self.munchausen_temperature = munchausen, munchausen_temperature
        self.random_shift = random_shift
        self.precision, self.cuda_graphs = precision, cuda_graphs
        self.uses_masks = masks.has_masks(self.env)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        # SB3's version knows neither our buffer nor n-step returns for Dict observations.
        arguments.check_model(self)
        self.format_version = storage.MODEL_FORMAT
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._convert_train_freq()
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size)
        network = {name: getattr(self, name) for name in arguments.NETWORK_RULES}
        policy: Any = self.policy_class(
            self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs, **network
        )
        self.policy = policy.to(self.device)
        self._create_aliases()
        self.exploration_schedule = LinearSchedule(
            self.exploration_initial_eps, self.exploration_final_eps, max(self.exploration_fraction, 1e-12)
        )

    def _make_buffer(self, size: int) -> ReplayBuffer:
        buffer_class = self.replay_buffer_class or RainbowReplayBuffer
        options: dict[str, Any] = {"optimize_memory_usage": self.optimize_memory_usage, "n_envs": self.n_envs}
        if issubclass(buffer_class, RainbowReplayBuffer):
            options |= {
                "n_steps": self.n_steps,
                "gamma": self.gamma,
                "alpha": self.per_alpha if self.prioritized else None,
            }
            for name in options.keys() & self.replay_buffer_kwargs.keys():
                raise ValueError(f"replay_buffer_kwargs cannot set {name}: the model's own arguments do")
        elif issubclass(buffer_class, HerReplayBuffer):
            if self.env is None:
                raise ValueError("HerReplayBuffer needs the environment: pass env")
            options["env"] = self.env
        options |= self.replay_buffer_kwargs
        buffer = buffer_class(size, self.observation_space, self.action_space, device=self.device, **options)
        if isinstance(buffer, RainbowReplayBuffer):
            buffer.keep_on_host = self._vec_normalize_env is not None
        return buffer

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = TrainingLoop._wrap_env(env, verbose, monitor_wrapper)
        refuse_double_skip(wrapped)
        arguments.check_normalizer(wrapped)
        return wrapped

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose an action for an observation, or one for each of a batch.

        :param deterministic: Whether to act without noise and epsilon
        :param action_masks: True for each legal action. An agent that learned with masks needs them
        """
        predictions, is_batch = self._predictions(observation, "off" if deterministic else "per_row")
        q_values = self.q_net.head.expected(predictions).cpu().numpy()
        if action_masks is not None:
            action_masks = masks.as_masks(action_masks, *q_values.shape)
        elif self.uses_masks:
            action_masks = masks.offered_masks(observation)
        actions = epsilon_greedy(q_values, action_masks, 0.0 if deterministic else self.exploration_rate)
        actions += self.action_space.start
        return (actions if is_batch else actions.squeeze(axis=0)), state

    def q_values(self, observation: Observation) -> np.ndarray:
        """Q-values without noise: ``(n_actions,)`` for an observation, ``(n, n_actions)`` for a batch."""
        predictions, is_batch = self._predictions(observation, "off")
        q_values = self.q_net.head.expected(predictions).cpu().numpy()
        return q_values if is_batch else q_values[0]

    def value_distribution(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """The returns' atoms and their probabilities. Those are shaped as `q_values`, with a last axis of atoms.

        C51's atoms are one row for all. A quantile head's are its sorted quantiles, shaped as the probabilities.
        """
        predictions, is_batch = self._predictions(observation, "off")
        atoms, probabilities = self.q_net.head.distribution(predictions if is_batch else predictions[0])
        return atoms.cpu().numpy().copy(), probabilities.cpu().numpy()

    def _predictions(self, observation: Observation, noise: Noise) -> tuple[torch.Tensor, bool]:
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("This is the (observation, info) pair of a Gymnasium reset(): pass the observation alone")
        require_finite(observation, "observation")
        network = self.q_net
        self.policy.set_training_mode(False)
        tensors, is_batch = network.obs_to_tensor(observation)
        with torch.no_grad():
            return network.predictions(network.prepare(tensors), noise), is_batch

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save as SB3 does. A save that fails leaves the earlier file whole."""
        with storage.replacing(path, ".zip") as file, np.printoptions(**BRIEF_ARRAYS):
            super().save(file, exclude, include)

    @classmethod
    def load(
        cls,
        path: PathOrFile,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        """Load as SB3 does, with the same arguments."""
        saved = storage.SavedModel(path)
        if not saved.is_ours:
            raise ValueError(
                f"{path} was not saved by sb3_rainbow. To go on from a DQN's weights, make a DoubleDQN with "
                "the same network and call set_parameters(path)"
            )
        # SB3 would unpickle the saved code even where a keyword replaces it.
        foreign = saved.foreign_code()
        replacements = {name: kwargs[name] for name in foreign if name in kwargs} | (custom_objects or {})
        if missing := [name for name in foreign if name not in replacements]:
            raise ValueError(
                f"{path} was saved by another Python version, whose code in {' and '.join(missing)} cannot run here. "
                f"Pass what the model was built with: load(..., {', '.join(f'{name}=...' for name in missing)})"
            )
        return super().load(path, env, device, replacements, *args, **kwargs)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        if not isinstance(load_path_or_dict, dict):
            storage.SavedModel(load_path_or_dict)  # refuses a newer format
        super().set_parameters(load_path_or_dict, exact_match, device)

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save the filled part of the buffer. A save that fails leaves the earlier file whole."""
        with storage.replacing(path, ".pkl") as file:
            if isinstance(self.replay_buffer, RainbowReplayBuffer):
                files.write_buffer(self.replay_buffer, file)
            else:
                super().save_replay_buffer(file)

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Load a buffer saved by this class or by `DQN`. If that fails, the model keeps the buffer it has."""
        with storage.reading(path, "pkl") as file:
            header = files.read_header(file)
            buffer = (
                self._unpickle_buffer(file, truncate_last_traj) if header is None else self._read_buffer(header, file)
            )
        self.replay_buffer = buffer

    def _read_buffer(self, header: dict[str, Any], file: Any) -> ReplayBuffer:
        files.require_same_n_envs(header["n_envs"], self.n_envs)
        buffer = self._make_buffer(header["capacity"])
        if not isinstance(buffer, RainbowReplayBuffer):
            raise ValueError(f"This file holds a RainbowReplayBuffer, and the model uses {type(buffer).__name__}")
        files.read_buffer(buffer, header, file)
        return buffer

    def _unpickle_buffer(self, file: Any, truncate_last_traj: bool) -> ReplayBuffer:
        try:
            saved = pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"This file is not a replay buffer, or is damaged: {error}") from error
        if not isinstance(saved, ReplayBuffer):
            raise ValueError(f"This file holds a {type(saved).__name__}, not a replay buffer")
        files.require_same_n_envs(saved.n_envs, self.n_envs)
        if type(saved) in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer) and isinstance(
            buffer := self._make_buffer(saved.buffer_size * saved.n_envs), RainbowReplayBuffer
        ):
            files.copy_sb3_buffer(saved, buffer)
            return buffer
        arguments.check_buffer(self, type(saved))
        saved.device = self.device
        if isinstance(saved, HerReplayBuffer):
            assert self.env is not None, "HerReplayBuffer needs the environment: load the model with env"
            saved.set_env(self.env)
            if truncate_last_traj:
                saved.truncate_last_trajectory()
        return saved
