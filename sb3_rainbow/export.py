"""ONNX export of the greedy policy and its Q-values."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecTransposeImage, unwrap_vec_wrapper
from torch import Tensor, nn

from sb3_rainbow.losses import greedy_actions
from sb3_rainbow.rainbow import RainbowDQN
from sb3_rainbow.storage import PathOrFile, replacing

SINGLE_INPUT, MASK_INPUT = "observation", "action_masks"


def named_spaces(space: spaces.Space) -> dict[str, spaces.Space]:
    return dict(space.items()) if isinstance(space, spaces.Dict) else {SINGLE_INPUT: space}


class GreedyPolicy(nn.Module):
    """Raw observations, then masks if the agent has them, to actions and Q-values."""

    def __init__(self, model: RainbowDQN, env: VecEnv | None) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.q_net).cpu().eval().requires_grad_(False)
        self.first_action = int(model.action_space.start)
        self.is_dict = isinstance(model.observation_space, spaces.Dict)
        self.seen_spaces = self.raw_spaces = named_spaces(model.observation_space)
        if env is not None and (transposer := unwrap_vec_wrapper(env, VecTransposeImage)) is not None:
            self.raw_spaces = named_spaces(transposer.venv.observation_space)
        self.statistics: dict[str, tuple[Tensor, Tensor]] = {}
        normalizer = None if env is None else unwrap_vec_wrapper(env, VecNormalize)
        if isinstance(normalizer, VecNormalize) and normalizer.norm_obs:
            self.clip = float(normalizer.clip_obs)
            running: Any = normalizer.obs_rms if self.is_dict else {SINGLE_INPUT: normalizer.obs_rms}
            for name, moments in running.items():
                deviation = np.sqrt(moments.var + normalizer.epsilon)
                self.statistics[name] = (torch.as_tensor(moments.mean), torch.as_tensor(deviation))
                self.raw_spaces = self.raw_spaces | {name: named_spaces(normalizer.venv.observation_space)[name]}

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        parts = dict(zip(self.raw_spaces, inputs, strict=False))
        for name, (mean, deviation) in self.statistics.items():
            parts[name] = ((parts[name].double() - mean) / deviation).float().clamp(-self.clip, self.clip)
        for name, space in self.raw_spaces.items():
            if space.shape != self.seen_spaces[name].shape:
                parts[name] = parts[name].permute(0, 3, 1, 2)
        q_values = self.network(parts if self.is_dict else parts[SINGLE_INPUT])
        masks = inputs[-1] if len(inputs) > len(parts) else None
        return greedy_actions(q_values, masks) + self.first_action, q_values


def export_onnx(model: RainbowDQN, path: PathOrFile, env: VecEnv | None = None) -> None:
    """Write the policy, without noise, as an ONNX graph for batches of any size. It needs the ``onnx`` extra.

    The input is ``observation``, or one for each key of a Dict, and ``action_masks`` if the agent learned with them.
    The outputs are ``action`` and ``q_values``.

    :param env: The environment whose `VecNormalize` and `VecTransposeImage` steps go into the graph; by default
        the model's. Without one, the graph takes ``model.observation_space``
    """
    policy = GreedyPolicy(model, model.env if env is None else model._wrap_env(env))
    examples = {name: np.zeros((2, *space.shape), space.dtype) for name, space in policy.raw_spaces.items()}  # type: ignore[misc]
    if model.uses_masks:
        examples[MASK_INPUT] = np.ones((2, int(model.action_space.n)), bool)
    program = torch.onnx.export(
        policy.eval(),
        ([torch.as_tensor(example) for example in examples.values()],),
        input_names=list(examples),
        output_names=["action", "q_values"],
        dynamic_shapes=([{0: torch.export.Dim.DYNAMIC}] * len(examples),),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    with replacing(path, ".onnx") as file:
        file.write(program.model_proto.SerializeToString())
