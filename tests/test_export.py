"""ONNX and TorchScript graphs against the model."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import ALL_OFF, IMAGE, SUCCESSOR, VECTOR, Masked, Noise, small_model

from sb3_rainbow import export_onnx

CHANNEL_LAST = spaces.Box(0, 255, (41, 40, 3), np.uint8)
MIXED = spaces.Dict(
    {"image": CHANNEL_LAST, "a": spaces.Discrete(3, start=1), "b": spaces.MultiDiscrete([2, 3]), "c": VECTOR}
)


def exported(model, tmp_path):
    export_onnx(model, tmp_path / "policy.onnx")
    assert not any("Random" in node.op_type for node in onnx.load(tmp_path / "policy.onnx").graph.node)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    return lambda inputs: session.run(
        ["action", "q_values"], inputs if isinstance(inputs, dict) else {"observation": inputs}
    )


def batch_of(space, size):
    if isinstance(space, spaces.Dict):
        return {key: batch_of(part, size) for key, part in space.items()}
    return np.stack([space.sample() for _ in range(size)])


@pytest.mark.parametrize(
    ("policy", "space", "settings"),
    [
        ("MlpPolicy", spaces.Box(-1, 1, (3,), np.float64), {}),
        ("MlpPolicy", VECTOR, ALL_OFF),
        ("CnnPolicy", IMAGE, {"policy_kwargs": {"encoder": "small"}}),
        ("CnnPolicy", spaces.Box(0, 255, (4, 84, 84), np.uint8), {}),
        ("MultiInputPolicy", MIXED, {}),
        ("MlpPolicy", VECTOR, {"value_head": "quantile"}),
        ("MlpPolicy", VECTOR, {"value_head": "implicit_quantile", "dueling": False}),
        ("CnnPolicy", IMAGE, SUCCESSOR),
    ],
)
def test_same_actions_and_q_values_for_any_batch(policy, space, settings, tmp_path):
    model = small_model(Noise(space, spaces.Discrete(4, start=2)), policy, **settings).learn(60)
    run = exported(model, tmp_path)
    for size in (1, 7):
        actions, q_values = run(observations := batch_of(space, size))
        np.testing.assert_allclose(q_values, model.q_values(observations), atol=1e-4, rtol=0)
        np.testing.assert_array_equal(actions, model.predict(observations, deterministic=True)[0])


def test_normalisation_goes_into_the_graph(tmp_path):
    space = spaces.Box(50, 60, (3,), np.float32)
    env = VecNormalize(make_vec_env(lambda: Noise(space)), clip_obs=1.0)
    model, raw = small_model(env).learn(60), batch_of(space, 9)
    np.testing.assert_allclose(
        exported(model, tmp_path)(raw)[1], model.q_values(env.normalize_obs(raw)), atol=1e-4, rtol=0
    )


def test_a_masked_agents_graph_takes_masks(tmp_path):
    run = exported(small_model(Masked()).learn(40), tmp_path)
    actions, _ = run({"observation": np.zeros((3, 2), np.float32), "action_masks": np.eye(3, dtype=bool)})
    assert actions.tolist() == [0, 1, 2]


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 has no TorchScript tracing")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@pytest.mark.parametrize("traced_size", [1, 2])
def test_a_traced_network_serves_any_batch(traced_size, tmp_path):
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8, seed=0)
    model = small_model(Noise(space), "CnnPolicy")
    torch.jit.trace(model.q_net, torch.from_numpy(batch_of(space, traced_size))).save(tmp_path / "network.pt")
    traced = torch.jit.load(tmp_path / "network.pt")
    for size in (1, 7):
        observations = batch_of(space, size)
        q_values = traced(torch.from_numpy(observations)).detach()
        np.testing.assert_allclose(q_values, model.q_values(observations), atol=1e-5, rtol=0)


def test_an_exported_program_serves_any_batch(tmp_path):
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8, seed=0)
    model = small_model(Noise(space), "CnnPolicy")
    example, any_batch = (torch.from_numpy(batch_of(space, 2)),), ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(model.q_net, example, dynamic_shapes=any_batch), tmp_path / "network.pt2")
    program = torch.export.load(tmp_path / "network.pt2").module()
    for size in (1, 7):
        observations = batch_of(space, size)
        q_values = program(torch.from_numpy(observations)).detach()
        np.testing.assert_allclose(q_values, model.q_values(observations), atol=1e-5, rtol=0)
