"""CUDA graphs against eager results. These are skipped without a GPU."""

from functools import partial

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer
from tasks import ALL_OFF, ALL_ON, POLICIES, SUCCESSOR, Chain, Masked, Noise, python, small_model, weights_of

from sb3_rainbow.replay import memory
from sb3_rainbow.runtime.graphs import WARM_UP_CALLS, Graphed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
gpu_model = partial(small_model, device="cuda", cuda_graphs=True)


@pytest.fixture(autouse=True)
def deterministic_kernels():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def eager_and_graphed(train):
    """The models that ``train`` returns without and with graphs, having checked that graphs were replayed."""
    models, replays, replay = [], [], torch.cuda.CUDAGraph.replay
    for cuda_graphs in (False, True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
            models.append(train(device="cuda", cuda_graphs=cuda_graphs))
        assert (len(replays) > 50) == cuda_graphs
    return models


@pytest.mark.parametrize("switches", [ALL_ON, ALL_OFF], ids=["on", "off"])
@pytest.mark.parametrize("policy", POLICIES)
def test_graphs_match_eager_under_schedules(policy, switches):
    def train(**kwargs):
        # Powers of two are the same rate as a Python number and as a float32 tensor.
        schedule = lambda remaining: 2.0 ** -round(14 - 4 * remaining)  # noqa: E731
        return small_model(policy=policy, learning_rate=schedule, buffer_size=200, **switches, **kwargs).learn(400)

    eager, graphed = eager_and_graphed(train)
    torch.testing.assert_close(weights_of(graphed), weights_of(eager), rtol=0, atol=1e-5)
    assert graphed.replay_buffer.steps.is_cuda
    if switches["prioritized"]:
        torch.testing.assert_close(*(model.replay_buffer.priorities.levels for model in (eager, graphed)))


def test_graphs_follow_a_moving_range_swapped_parameters_and_a_cleared_optimizer():
    def train(**kwargs):
        other = small_model(Chain(), seed=1, learning_rate=2.0**-10, **kwargs).learn(100).get_parameters()
        env = Chain()
        model = small_model(env, learning_rate=2.0**-10, **kwargs)

        def meddle(*_):
            if model.num_timesteps == 200:
                model.set_parameters(other)
            if model.num_timesteps == 300:
                env.scale, model.gamma = 10.0, 0.5
            if model.num_timesteps == 600:
                model.policy.optimizer.state.clear()
            return True

        return model.learn(800, meddle)

    eager, graphed = eager_and_graphed(train)
    assert graphed.q_net.head.atoms[-1] >= 10
    torch.testing.assert_close(weights_of(graphed), weights_of(eager), rtol=0, atol=1e-5)


def test_graphs_match_eager_for_the_successors_parts():
    eager, graphed = eager_and_graphed(
        lambda **kwargs: small_model(policy="CnnPolicy", learning_rate=2.0**-14, **SUCCESSOR, **kwargs).learn(200)
    )
    torch.testing.assert_close(weights_of(graphed), weights_of(eager), rtol=0, atol=1e-5)


def test_graphs_follow_a_target_moved_by_sb3s_polyak_update():
    model = gpu_model(policy="CnnPolicy", precision="bfloat16").learn(100)
    model.train(10, 8)
    polyak_update(model.q_net.parameters(), model.q_net_target.parameters(), 1.0)
    model.train(1, 8)
    target = model.engine.learner.target
    assert torch.equal(target.network.q_net[0].weight, target.master.q_net[0].weight.bfloat16())


def test_graphs_obey_masks():
    eager, graphed = eager_and_graphed(
        lambda **kwargs: small_model(Masked(), learning_rate=2.0**-10, **kwargs).learn(400)
    )
    torch.testing.assert_close(weights_of(graphed), weights_of(eager), rtol=0, atol=1e-5)


def test_the_first_replay_draws_the_eager_numbers_on_a_busy_gpu(monkeypatch):
    begin = torch.cuda.CUDAGraph.capture_begin

    def begin_late(graph, *args, **kwargs):
        torch.cuda._sleep(10**8)
        begin(graph, *args, **kwargs)

    def draw_later():
        torch.cuda._sleep(3 * 10**8)
        return torch.rand(4, device="cuda")

    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", begin_late)
    draws = []
    for draw in (draw_later, Graphed(draw_later)):
        torch.manual_seed(0)
        draws.append([draw().tolist() for _ in range(WARM_UP_CALLS + 2)])
    assert draws[0] == draws[1]


@pytest.mark.parametrize("policy", POLICIES)
def test_an_update_never_waits_for_the_device(policy):
    torch.use_deterministic_algorithms(False)
    model = small_model(policy=policy, device="cuda", cuda_graphs=False).learn(100)
    engine, before = model.engine, weights_of(model)
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.update(model.replay_buffer, 8, 0.99, None)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(weights_of(model), before)


def test_a_nan_loss_inside_a_graph_leaves_the_weights_finite():
    model = gpu_model(v_min=0, v_max=100).learn(100)
    model.train(10, 8)
    model.replay_buffer.stores[""].current.fill_(torch.nan)
    before = weights_of(model)
    with pytest.raises(ValueError, match="NaN"):
        model.train(5, 8)
    assert torch.equal(weights_of(model), before)
    assert model.replay_buffer.priorities.total().isfinite()


def test_replay_moves_to_the_host_when_it_does_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "GPU_SHARE", 0.0)
    model = gpu_model(policy="CnnPolicy").learn(100)
    assert model.replay_buffer.steps.is_cpu
    assert model._n_updates == 20


def test_what_cannot_be_captured_runs_eagerly():
    her = gpu_model(BitFlippingEnv(3, max_steps=3), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    normalized = gpu_model(VecNormalize(make_vec_env(Noise)))
    sgd = gpu_model(policy_kwargs={"optimizer_class": torch.optim.SGD})
    assert [model.learn(100)._n_updates for model in (her, normalized, sgd)] == [20, 20, 20]


def test_files_from_a_gpu_train_on_without_one(tmp_path):
    model = gpu_model(policy="CnnPolicy").learn(100)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.learn(40, reset_num_timesteps=False)._n_updates == 30
    script = """
from tasks import *
model = RainbowDQN.load("model", Noise(IMAGE))
model.load_replay_buffer("buffer")
np.save("q", model.q_values(np.full(IMAGE.shape, 9, np.uint8)))
assert model.learn(40, reset_num_timesteps=False)._n_updates == 30
"""
    python("-c", script, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    on_gpu = type(model).load(tmp_path / "model").q_values(np.full((4, 40, 40), 9, np.uint8))
    np.testing.assert_allclose(np.load(tmp_path / "q.npy"), on_gpu, atol=1e-2)
