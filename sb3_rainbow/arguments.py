"""Refuses a wrong argument, or a combination that cannot work, when the model is made."""

import inspect
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_rainbow.networks.encoders import DESIGNS
from sb3_rainbow.networks.policies import RainbowPolicy
from sb3_rainbow.observations import has_images
from sb3_rainbow.replay.buffer import RainbowReplayBuffer

if TYPE_CHECKING:
    from sb3_rainbow.rainbow import RainbowDQN


class Rule(NamedTuple):
    allowed: str
    holds: Callable[[Any], bool]


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(least: int) -> Rule:
    return Rule(
        f"an integer of {least} or more", lambda v: is_number(v) and isinstance(v, Integral) and int(v) >= least
    )


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(map(repr, choices))}", lambda v: isinstance(v, str) and v in choices)


def optional(rule: Rule) -> Rule:
    return Rule(f"None or {rule.allowed}", lambda v: v is None or rule.holds(v))


def is_train_freq(value: Any) -> bool:
    if isinstance(value, TrainFreq):
        return True
    count, unit = value if isinstance(value, tuple) and len(value) == 2 else (value, "step")
    return whole(1).holds(count) and unit in ("step", "episode")


SWITCH = Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
NUMBER = Rule("a finite number", is_number)
NOT_NEGATIVE = Rule("a number of 0 or more", lambda v: is_number(v) and v >= 0)
POSITIVE = Rule("a number above 0", lambda v: (is_number(v) and v > 0) or v == math.inf)
FRACTION = Rule("a number from 0 to 1", lambda v: is_number(v) and 0 <= v <= 1)
MAPPING = Rule("a dict", lambda v: isinstance(v, dict))

# The model's arguments that shape its networks.
NETWORK_RULES = {
    "dueling": SWITCH,
    "noisy": SWITCH,
    "noisy_std": NOT_NEGATIVE,
    "value_head": one_of("categorical", "scalar", "quantile", "implicit_quantile"),
    "n_atoms": whole(2),
    "n_quantiles": whole(1),
    "v_min": optional(NUMBER),
    "v_max": optional(NUMBER),
    "loss": one_of("huber", "mse"),
}
RULES = NETWORK_RULES | {
    "learning_rate": Rule("a number of 0 or more, or a schedule", lambda v: callable(v) or NOT_NEGATIVE.holds(v)),
    "buffer_size": whole(1),
    "learning_starts": NOT_NEGATIVE,
    "batch_size": whole(1),
    "tau": FRACTION,
    "gamma": FRACTION,
    "train_freq": Rule("an integer of 1 or more, alone or in a tuple with 'step' or 'episode'", is_train_freq),
    "gradient_steps": whole(-1),
    "replay_buffer_class": optional(
        Rule("a buffer class", lambda v: isinstance(v, type) and issubclass(v, BaseBuffer))
    ),
    "replay_buffer_kwargs": MAPPING,
    "optimize_memory_usage": SWITCH,
    "n_steps": whole(1),
    "target_update_interval": POSITIVE,
    "exploration_fraction": NOT_NEGATIVE,
    "exploration_initial_eps": FRACTION,
    "exploration_final_eps": FRACTION,
    "max_grad_norm": POSITIVE,
    "policy_kwargs": MAPPING,
    "seed": optional(whole(0)),
    "double_q": SWITCH,
    "prioritized": SWITCH,
    "per_alpha": NOT_NEGATIVE,
    "per_beta": FRACTION,
    "per_final_beta": FRACTION,
    "munchausen": FRACTION,
    "munchausen_temperature": Rule("a number above 0", lambda v: is_number(v) and v > 0),
    "random_shift": whole(0),
    "precision": one_of("auto", "float32", "bfloat16"),
    "cuda_graphs": SWITCH,
}
POLICY_RULES = {
    "encoder": optional(one_of(*DESIGNS)),
    "layer_norm": SWITCH,
    "normalize_images": SWITCH,
    "net_arch": optional(
        Rule("a list of layer sizes", lambda v: isinstance(v, list | tuple) and all(map(whole(1).holds, v)))
    ),
}
POLICY_KEYWORDS = [name for name in list(inspect.signature(RainbowPolicy).parameters)[3:] if name not in RULES]


def check_values(values: dict[str, Any], rules: dict[str, Rule]) -> None:
    for name, rule in rules.items():
        if name in values and not rule.holds(values[name]):
            raise ValueError(f"{name} must be {rule.allowed}, not {values[name]!r}")


def check_action_space(space: spaces.Space) -> None:
    if isinstance(space, spaces.MultiDiscrete):
        raise ValueError(f"Rainbow needs Discrete actions, not {space}: wrap in sb3_rainbow.envs.FlattenMultiDiscrete")
    if not isinstance(space, spaces.Discrete):
        raise ValueError(f"Rainbow needs Discrete actions, not {space}")


def check_normalizer(env: VecEnv) -> None:
    """Replay stores the observations that `VecNormalize` was given, so no wrapper outside it may reshape them."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is not None and get_obs_shape(normalizer.observation_space) != get_obs_shape(env.observation_space):
        raise ValueError("VecNormalize must wrap VecFrameStack and VecTransposeImage, not be wrapped by them")


def is_foreign_buffer(buffer_class: Any) -> bool:
    return isinstance(buffer_class, type) and not issubclass(buffer_class, RainbowReplayBuffer)


def check_policy(model: RainbowDQN) -> None:
    if not issubclass(model.policy_class, RainbowPolicy):
        raise ValueError(
            f"policy must be 'MlpPolicy', 'CnnPolicy', 'MultiInputPolicy' or a subclass of one of sb3_rainbow's "
            f"policies, not {model.policy_class}"
        )
    for name in model.policy_kwargs.keys() & RULES.keys():
        raise ValueError(f"{name} is an argument of the model: move it out of policy_kwargs")
    if model.policy_class.__init__ is RainbowPolicy.__init__:
        for name in model.policy_kwargs.keys() - POLICY_KEYWORDS:
            raise ValueError(f"policy_kwargs has no {name!r}; it takes {', '.join(POLICY_KEYWORDS)}")
    check_values(model.policy_kwargs, POLICY_RULES)


def check_buffer(model: RainbowDQN, buffer_class: type) -> None:
    """Refuse the components that a buffer of another kind would silently drop."""
    if not is_foreign_buffer(buffer_class):
        return
    name = buffer_class.__name__
    if model.prioritized:
        raise ValueError(f"{name} keeps no priorities: pass prioritized=False, or leave replay_buffer_class out")
    if model.n_steps not in (1, model.replay_buffer_kwargs.get("n_steps")):
        raise ValueError(f"{name} builds no n-step returns: pass n_steps=1, or leave replay_buffer_class out")
    if model.uses_masks:
        raise ValueError(f"{name} keeps no action masks, and this environment has them: leave replay_buffer_class out")


def check_masks(model: RainbowDQN) -> None:
    if model.munchausen and model.uses_masks:
        raise ValueError("munchausen does not work with action masks: replay keeps those of next observations only")


def check_model(model: RainbowDQN) -> None:
    check_values(vars(model), RULES)
    check_policy(model)
    check_buffer(model, model.replay_buffer_class or RainbowReplayBuffer)
    check_masks(model)
    if model.random_shift and not has_images(model.observation_space):
        raise ValueError(f"random_shift needs images, not {model.observation_space}")
    if model.v_min is not None and model.v_max is not None and model.v_min >= model.v_max:
        raise ValueError(f"v_min ({model.v_min}) must be below v_max ({model.v_max})")
    if model.loss != "huber" and model.value_head != "scalar":
        raise ValueError(f'loss={model.loss!r} needs value_head="scalar": other heads have losses of their own')
    if model.n_envs > 1 and isinstance(model.train_freq, tuple) and "episode" in str(model.train_freq[1]).lower():
        raise ValueError(f"train_freq can count episodes with one environment only, not {model.n_envs}: count steps")
