import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from tasks import HEADS, Masked, Noise, small_model, weights_of

from sb3_rainbow import arguments


@pytest.mark.parametrize("name", [name for name in arguments.RULES if name != "seed"])
@pytest.mark.parametrize("value", ["false", float("nan")])
def test_a_wrong_argument_is_named_with_what_is_allowed(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be .+, not"):
        small_model(**{name: value})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_steps": 0}, "n_steps must be an integer of 1 or more"),
        ({"n_atoms": 1}, "n_atoms must be an integer of 2 or more"),
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1"),
        ({"batch_size": True}, "batch_size must be an integer"),
        ({"seed": -1}, "seed must be"),
        ({"value_head": "c51"}, "'categorical', 'scalar'"),
        ({"munchausen": 0.9, "env": Masked()}, "munchausen does not work with action masks"),
        ({"munchausen_temperature": 0}, "munchausen_temperature must be a number above 0"),
        ({"random_shift": 4}, "random_shift needs images"),
        ({"v_min": 1, "v_max": 1}, "must be below v_max"),
        ({"loss": "mse"}, 'needs value_head="scalar"'),
        ({"policy_kwargs": {"dueling": False}}, "move it out of policy_kwargs"),
        ({"policy_kwargs": {"n_quantiles": 5, "net_ach": [8]}}, "policy_kwargs"),
        ({"policy_kwargs": {"net_arch": {"pi": [8]}}}, "net_arch must be"),
        ({"policy_kwargs": {"encoder": "small"}}, "encoder needs CnnPolicy"),
        ({"policy": "CnnPolicy", "policy_kwargs": {"encoder": "tiny"}}, "'nature', 'data_efficient', 'small'"),
        ({"policy": "CnnPolicy", "env": Noise()}, "CnnPolicy needs uint8 images"),
        ({"policy": "CnnPolicy", "env": Noise(spaces.Box(0, 255, (1, 10, 10), np.uint8))}, "too small"),
        ({"policy": "MultiInputPolicy", "env": Noise()}, "needs Dict observations"),
        ({"policy": DQNPolicy, "env": Noise()}, "policy must be"),
        ({"env": Noise(action_space=spaces.Box(-1, 1))}, "needs Discrete actions"),
        ({"env": make_vec_env(Noise, 2), "train_freq": (1, "episode")}, "one environment only"),
        ({"replay_buffer_class": ReplayBuffer, "prioritized": True}, "keeps no priorities"),
        ({"replay_buffer_class": ReplayBuffer, "n_steps": 3}, "builds no n-step returns"),
        ({"env": VecFrameStack(VecNormalize(make_vec_env(Noise)), 2)}, "VecNormalize must wrap"),
        ({"replay_buffer_kwargs": {"gamma": 0.5}}, "cannot set gamma"),
    ],
)
def test_what_cannot_work_is_refused_when_the_model_is_made(settings, message):
    with pytest.raises(ValueError, match=message):
        small_model(**settings)


class Faulty(Noise):
    def __init__(self, what, value):
        super().__init__(spaces.Box(-1, 1, (3,), np.float64))
        self.what, self.value, self.total = what, value, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.total += 1
        if self.total == (50 if self.what == "final observation" else 45):
            observation, reward = (
                (observation, self.value) if self.what == "reward" else (observation * self.value, reward)
            )
        return observation, reward, *rest


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("what", ["observation", "final observation", "reward"])
def test_a_bad_number_from_the_environment_stops_training_before_it_is_stored(what, value, normalized):
    if normalized and what == "final observation" and value > 0:
        value = np.nan  # VecNormalize clips a final observation's infinity, and keeps no original
    env = make_vec_env(lambda: Faulty(what, value))
    model = small_model(VecNormalize(env) if normalized else env)
    with pytest.raises(ValueError, match=f"The {what} is NaN or infinite"):
        model.learn(100)
    assert model.replay_buffer.size() == model.num_timesteps - 1
    assert weights_of(model).isfinite().all()


@pytest.mark.parametrize("value_head", HEADS)
@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.RMSprop])
def test_a_nan_loss_reaches_neither_weights_nor_priorities(value_head, optimizer_class):
    model = small_model(value_head=value_head, policy_kwargs={"optimizer_class": optimizer_class}).learn(60)
    weights, priorities = weights_of(model), model.replay_buffer.priorities.levels[0].clone()
    model.replay_buffer.stores[""].following.fill_(torch.nan)
    with pytest.raises(ValueError, match=r"The loss \(nan\)"):
        model.train(2, 8)
    assert torch.equal(weights_of(model), weights)
    assert torch.equal(model.replay_buffer.priorities.levels[0], priorities)


def test_predict_names_bad_observations():
    model = small_model()
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full(3, np.nan))
    with pytest.raises(ValueError, match="reset"):
        model.predict(Noise().reset())
