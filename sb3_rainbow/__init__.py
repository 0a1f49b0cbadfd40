"""Rainbow DQN for Stable-Baselines3."""

from sb3_rainbow.export import export_onnx
from sb3_rainbow.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_rainbow.presets import DoubleDQN, DuelingDQN
from sb3_rainbow.rainbow import RainbowDQN
from sb3_rainbow.replay.buffer import RainbowReplayBuffer

__all__ = [
    "CnnPolicy",
    "DoubleDQN",
    "DuelingDQN",
    "MlpPolicy",
    "MultiInputPolicy",
    "RainbowDQN",
    "RainbowReplayBuffer",
    "export_onnx",
]
