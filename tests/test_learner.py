"""One update: its targets, its noise, and its equality with DQN's."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import polyak_update
from tasks import ALL_OFF, HEADS, IMAGE, POLICIES, SUCCESSOR, Noise, small_model, weights_of
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_rainbow import RainbowDQN, losses
from sb3_rainbow.learner import Batch, sample_batch
from sb3_rainbow.networks import layers
from sb3_rainbow.networks.encoders import CENTRED_GAIN, DESIGNS, ImageEncoder
from sb3_rainbow.networks.products import HUGE_MATRIX
from sb3_rainbow.runtime.graphs import can_capture, held_by_graph
from sb3_rainbow.training import REVIEW_INTERVAL


def set_q_values(network, q_values):
    """Make a network without hidden layers answer ``q_values`` for any observation."""
    output, q_values = network.q_net.output, torch.tensor(q_values, dtype=torch.float32)
    if hasattr(network.head, "atoms"):
        q_values = (network.head.atoms == q_values[:, None]).float() * 50
    elif network.head.n_outputs > 1:
        q_values = q_values.repeat_interleave(network.head.n_outputs)
    output.load_state_dict({"weight": torch.zeros_like(output.weight), "bias": q_values.flatten()})


def mean_target(value_head, online, target, reward=0.0, discount=0.9, mask=None, **settings):
    """The mean of the target that an update learns towards."""
    settings = ALL_OFF | {"value_head": value_head, "v_min": 0, "v_max": 10, "n_atoms": 11} | settings
    model = small_model(Noise(action_space=spaces.Discrete(len(online))), policy_kwargs={"net_arch": []}, **settings)
    set_q_values(model.q_net, online)
    set_q_values(model.q_net_target, target)
    head, seen = model.q_net.head, []
    head.errors = lambda taken, following, returns, discounts: seen.append(
        returns + discounts * head.expected(following)
    )
    observations, masks = torch.zeros(1, 3), mask and torch.tensor([mask], dtype=torch.bool)
    batch = Batch(
        observations, torch.tensor([0]), torch.tensor([reward]), torch.tensor([discount]), observations, masks
    )
    model.engine.learner.errors(batch)
    return seen[0].item()


@pytest.mark.parametrize("value_head", HEADS)
@pytest.mark.parametrize(("double_q", "expected"), [(True, 2.7), (False, 4.5)])
def test_double_q_target(value_head, double_q, expected):
    assert mean_target(value_head, [1, 2], [5, 3], double_q=double_q) == pytest.approx(expected)


@pytest.mark.parametrize("value_head", HEADS)
@pytest.mark.parametrize("double_q", [True, False])
def test_masked_target(value_head, double_q):
    q = [1, 9, 3]
    assert mean_target(value_head, q, q, mask=[1, 0, 1], double_q=double_q) == pytest.approx(2.7)
    assert mean_target(value_head, q, q, 0.25, 0.0, mask=[0, 0, 0], double_q=double_q) == 0.25


@pytest.mark.parametrize("value_head", HEADS)
@pytest.mark.parametrize(
    ("online", "double_q", "expected"),
    [
        # The target network's policy is softmax([1, 2]) = [0.2689, 0.7311], and its soft value log(e + e^2) = 2.3133.
        ([3, 3], False, 0.25 + 0.5 * -0.6931 + 0.9 * 2.3133),
        ([0, 9], False, 0.25 + 0.5 * -1 + 0.9 * 2.3133),
        # The online network's even policy averages the values, and has an entropy of log 2.
        ([3, 3], True, 0.25 + 0.5 * -0.6931 + 0.9 * (1.5 + 0.6931)),
    ],
)
def test_munchausen_target(value_head, online, double_q, expected):
    settings = {"munchausen": 0.5, "munchausen_temperature": 1, "double_q": double_q}
    assert mean_target(value_head, online, [1, 2], 0.25, **settings) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("max_grad_norm", [10, 0.01])
@pytest.mark.parametrize(
    ("policy", "policy_kwargs"), [("MlpPolicy", {}), ("CnnPolicy", {"features_extractor_class": NatureCNN})]
)
@pytest.mark.parametrize("huge", [1, 200, HUGE_MATRIX], ids=["none copied", "some copied", "all copied"])
def test_with_all_off_an_update_equals_dqns(policy, policy_kwargs, max_grad_norm, huge, monkeypatch):
    monkeypatch.setattr("sb3_rainbow.runtime.gradients.HUGE_MATRIX", huge)
    settings = {"learning_rate": 1e-3, "max_grad_norm": max_grad_norm, "buffer_size": 100, "device": "cpu", "seed": 0}
    dqn = DQN(policy, Noise(POLICIES[policy]), learning_starts=20, **settings).learn(60)
    ours = RainbowDQN(policy, Noise(POLICIES[policy]), policy_kwargs=policy_kwargs, **settings, **ALL_OFF)
    ours.set_parameters(copy.deepcopy(dqn.get_parameters()))
    ours.set_logger(Logger(None, []))
    ours.replay_buffer, before = dqn.replay_buffer, weights_of(ours)
    for model in (dqn, ours):
        np.random.seed(0)
        model.train(3, 16)
    assert (weights_of(ours) - before).abs().max() > 1e-3
    assert_close(weights_of(ours), weights_of(dqn), atol=2e-6, rtol=0)
    assert ours.logger.name_to_value["train/loss"] == pytest.approx(dqn.logger.name_to_value["train/loss"], rel=1e-5)


def test_priorities_ignore_the_weights_that_scale_the_loss():
    model = small_model(noisy=False, learning_rate=0.0).learn(60)
    engine, batch = model.engine, sample_batch(model.replay_buffer, 2, 0.99, None)
    errors, _ = engine.learner.errors(batch)
    weights = torch.tensor([1, 0.5])
    assert_close(engine.learner.update(batch._replace(weights=weights)), errors.priorities)
    assert_close(engine.learner.totals[0], losses.batch_loss(errors.losses, weights).detach())


def test_each_pass_of_each_update_has_its_own_noise(monkeypatch):
    model = small_model(v_min=0, v_max=10).learn(60)
    draws, scale_noise = [], layers.scale_noise
    monkeypatch.setattr(layers, "scale_noise", lambda raw: scale_noise(draws.append(raw) or raw))
    model.train(1, 8)
    model.engine.learner.sync_target(1.0)
    model.train(1, 8)
    assert len({tuple(draw.flatten().tolist()) for draw in draws}) == len(draws) == 6


@pytest.mark.parametrize(
    ("policy", "settings"),
    [*((policy, {}) for policy in POLICIES), ("CnnPolicy", SUCCESSOR)],
    ids=[*POLICIES, "successor"],
)
def test_an_update_reads_nothing_on_the_host(policy, settings):
    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            names.add(operation.__name__.split(".")[0])
            return operation(*args, **(kwargs or {}))

    # On a CPU, torch's one_hot checks its input on the host.
    space = (
        spaces.Dict({"image": IMAGE, "vector": POLICIES["MlpPolicy"]})
        if policy == "MultiInputPolicy"
        else POLICIES[policy]
    )
    model, names = small_model(Noise(space), policy, **settings).learn(60), set()
    engine = model.engine
    with Operations():
        engine.update(model.replay_buffer, 8, 0.99, None)
    assert "_fused_adam_" in names
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal"}


@pytest.mark.parametrize("design", [name for name, design in DESIGNS.items() if not design.residual])
@pytest.mark.parametrize("shape", [(4, 84, 84), (3, 61, 70)])
@pytest.mark.parametrize("n_images", [1, 3])
def test_patches_give_the_plain_convolutions(design, shape, n_images):
    encoder = ImageEncoder(spaces.Box(0, 255, shape, np.uint8), design)
    images = torch.randint(256, (n_images, *shape), dtype=torch.uint8)
    expected = images / 255
    if encoder.design.normalized:
        expected = CENTRED_GAIN * (expected - expected[:, -1:, ::7, ::7].mean(dim=(2, 3), keepdim=True))
    for convolution in encoder.convolutions:
        expected = F.relu(convolution(expected))
    expected = encoder.norm(expected.flatten(1))
    assert_close(encoder.encode(encoder.prepare(images), 255), expected, atol=1e-4, rtol=0)
    assert_close(encoder(images / 255), expected, atol=1e-4, rtol=0)


def test_the_default_image_network_is_the_papers():
    network = small_model(Noise(spaces.Box(0, 255, (4, 84, 84), np.uint8)), "CnnPolicy").q_net
    assert network.q_net[0].weight.shape == (2 * 512, 3136)
    assert network.q_net.output.advantage.weight.shape == (3 * 51, 512)


@pytest.mark.parametrize("policy", POLICIES)
def test_bfloat16_follows_float32(policy):
    model = small_model(policy=policy, noisy=False, learning_rate=0.0).learn(60)
    batch, gradients = sample_batch(model.replay_buffer, 32, 0.99, None), []
    for model.precision in ("float32", "bfloat16"):
        learner = model.engine.learner
        assert learner.update(batch).dtype == torch.float32
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.q_net.parameters()]))
    assert learner.online.network.q_net[0].weight.dtype == torch.bfloat16
    assert 0.99 < F.cosine_similarity(*gradients, dim=0) < 1.0001


def test_bfloat16_copies_follow_the_weights():
    model = small_model(policy="CnnPolicy", precision="bfloat16", target_update_interval=30)
    other = small_model(policy="CnnPolicy", seed=1).get_parameters()

    def check(*_):
        if model.num_timesteps == 45:
            model.set_parameters(other)
        for working in (model.engine.learner.online, model.engine.learner.target):
            assert torch.equal(working.network.q_net[0].weight, working.master.q_net[0].weight.bfloat16())
        return True

    assert model.learn(70, check)._n_updates > 10


@pytest.mark.parametrize(
    ("device", "current", "expected"),
    [("cuda:0", 0, True), ("cuda:1", 0, False), ("cuda:0", 1, False), ("cpu", 0, False)],
)
def test_graphs_are_captured_only_on_the_gpu_that_holds_the_capturing_stream(device, current, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    assert can_capture(torch.device(device)) == expected


def test_bfloat16_follows_a_target_moved_by_sb3s_polyak_update():
    def move_target(*_):
        if by_hand.num_timesteps % 10 == 0:
            polyak_update(by_hand.q_net.parameters(), by_hand.q_net_target.parameters(), 1.0)
        return True

    built_in = small_model(policy="CnnPolicy", precision="bfloat16", target_update_interval=10).learn(80)
    by_hand = small_model(policy="CnnPolicy", precision="bfloat16", target_update_interval=10**6)
    assert torch.equal(weights_of(by_hand.learn(80, move_target)), weights_of(built_in))


def test_bfloat16_takes_up_a_write_to_one_of_the_targets_values():
    model = small_model(policy="CnnPolicy", precision="bfloat16").learn(40)
    target = model.engine.learner.target
    target.master.q_net[0].weight.data[0, 1] = 0.5
    model.train(REVIEW_INTERVAL, 8)
    assert target.network.q_net[0].weight[0, 1] == 0.5


def test_a_graph_outlives_steps_and_rates_but_not_the_optimizers_state():
    model = small_model().learn(40)
    optimizer, weight = model.policy.optimizer, model.q_net.q_net[0].weight
    model.train(1, 8)
    held = held_by_graph(optimizer)
    model.train(1, 8)
    optimizer.param_groups[0]["lr"] = 0.5
    assert held_by_graph(optimizer) == held
    optimizer.state[weight]["exp_avg"] = torch.zeros_like(weight)
    assert held_by_graph(optimizer) != held
