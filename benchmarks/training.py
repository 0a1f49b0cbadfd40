"""The training workloads, and each contender's way to run them."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import ale_py
import gymnasium as gym

gym.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

PONG = "PongNoFrameskip-v4"
WARM_UP, BUFFER_SIZE, TARGET_INTERVAL, RATE = 1024, 100_000, 8000, 6.25e-5

# Hears the number of steps so far, and says whether to go on.
type Progress = Callable[[int], bool]


class Workload(NamedTuple):
    env: str
    n_envs: int
    contenders: tuple[str, ...]  # the ratios are to the last one
    batch_size: int = 32
    steps_an_update: int = 4
    net_arch: tuple[int, ...] = (512,)

    @property
    def round(self) -> int:
        """The steps collected between two runs of updates."""
        return max(self.n_envs, self.steps_an_update)


ON, OFF = ("ours", "ours-float32", "tianshou"), ("ours-off", "ours-off-float32", "qrdqn", "dqn")
WORKLOADS = {
    "atari-1": Workload(PONG, 1, ON),
    "atari-16": Workload(PONG, 16, ON),
    "vector": Workload("CartPole-v1", 1, ("ours", "tianshou"), 64, net_arch=(64, 64)),
    "vector-large": Workload("Acrobot-v1", 8, ("ours", "tianshou"), 256, 8, (256, 256)),
    "atari-off": Workload(PONG, 1, OFF),
    "vector-off": Workload("CartPole-v1", 1, ("ours-off", "qrdqn", "dqn"), net_arch=(64, 64)),
    "atari-64": Workload(PONG, 64, ("ours", "ours-float32", "ours-eager"), 256, 64),
}


def train_sb3(contender: str, work: Workload, device: str, progress: Progress) -> None:
    from sb3_contrib import QRDQN
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    from sb3_rainbow import RainbowDQN
    from sb3_rainbow.envs import NativeAtariVecEnv
    from sb3_rainbow.presets import ALL_OFF

    is_rainbow = contender.startswith("ours") and "off" not in contender
    if work.env == PONG:
        env = make_atari_env(PONG, work.n_envs, seed=0)
        env = VecFrameStack(NativeAtariVecEnv(env) if is_rainbow else env, 4)
    else:
        env = make_vec_env(work.env, work.n_envs, seed=0)
    settings: dict[str, Any] = {
        "learning_rate": RATE,
        "buffer_size": BUFFER_SIZE,
        "learning_starts": WARM_UP,
        "batch_size": work.batch_size,
        "train_freq": work.round // work.n_envs,
        "gradient_steps": work.round // work.steps_an_update,
        "target_update_interval": TARGET_INTERVAL,
        "policy_kwargs": {} if work.env == PONG else {"net_arch": list(work.net_arch)},
    }
    if not is_rainbow:
        settings |= {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    if contender == "qrdqn":
        settings["policy_kwargs"]["n_quantiles"] = 51
    if contender.startswith("ours"):
        settings |= {"v_min": -10, "v_max": 10} if is_rainbow else ALL_OFF
        settings |= {
            "precision": "float32" if "float32" in contender else "auto",
            "cuda_graphs": "eager" not in contender,
        }
    algorithm = {"dqn": DQN, "qrdqn": QRDQN}.get(contender, RainbowDQN)
    model = algorithm("CnnPolicy" if work.env == PONG else "MlpPolicy", env, seed=0, device=device, **settings)
    model.learn(10**9, lambda *_: progress(model.num_timesteps))


def train_tianshou(work: Workload, device: str, progress: Progress) -> None:
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv, ShmemVectorEnv
    from tianshou.env.atari.atari_network import RainbowNet
    from tianshou.env.atari.atari_wrapper import wrap_deepmind
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import NoisyLinear
    from tianshou.utils.torch_utils import policy_within_training_step

    def make_env() -> gym.Env:
        return wrap_deepmind(gym.make(PONG)) if work.env == PONG else gym.make(work.env)

    shape, actions = make_env().observation_space.shape, make_env().action_space
    if work.env == PONG:
        network = RainbowNet(c=4, h=84, w=84, action_shape=[actions.n])
        storage = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4}
    else:
        stream = {"hidden_sizes": work.net_arch[-1:], "linear_layer": NoisyLinear}
        layers = {"hidden_sizes": work.net_arch[:-1], "linear_layer": NoisyLinear, "dueling_param": (stream, stream)}
        network, storage = Net(state_shape=shape, action_shape=actions.n, softmax=True, num_atoms=51, **layers), {}
    agent = RainbowDQN(
        policy=C51Policy(network, actions),
        optim=AdamOptimizerFactory(lr=RATE),
        n_step_return_horizon=3,
        target_update_freq=TARGET_INTERVAL // work.steps_an_update,
    ).to(device)
    envs = (ShmemVectorEnv if work.env == PONG and work.n_envs > 1 else DummyVectorEnv)([make_env] * work.n_envs)
    buffer = PrioritizedVectorReplayBuffer(BUFFER_SIZE, work.n_envs, alpha=0.5, beta=0.4, **storage)
    collector = Collector(agent, envs, buffer, exploration_noise=True)
    collector.reset()
    with policy_within_training_step(agent.policy):
        for steps in itertools.takewhile(progress, itertools.count(0, work.round)):
            collector.collect(n_step=work.round, random=steps < WARM_UP)
            for _ in range(work.round // work.steps_an_update * (steps >= WARM_UP)):
                agent.update(buffer, work.batch_size)
    envs.close()


def train(contender: str, work: Workload, device: str, progress: Progress) -> None:
    if contender == "tianshou":
        train_tianshou(work, device, progress)
    else:
        train_sb3(contender, work, device, progress)
