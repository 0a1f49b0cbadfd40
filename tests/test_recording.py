"""Replaying recorded torch calls gives the bits of running the Python, and follows users' changes."""

import copy
import gc
import weakref

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tasks import ALL_OFF, HEADS, POLICIES, SUCCESSOR, Noise, small_model, weights_of
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils.parametrize import register_parametrization

from sb3_rainbow.runtime import recording
from sb3_rainbow.runtime.recording import Recorder, Recording

ATARI = spaces.Box(0, 255, (4, 84, 84), np.uint8)


@pytest.fixture
def check_learns_the_same(monkeypatch):
    """Compares a run that never records with one that soon does, and gives the second's number of recordings."""

    def check(learn):
        finish, finished, weights = Recorder.finish, [], []
        monkeypatch.setattr(Recorder, "finish", lambda *args: finished.append(1) or finish(*args))
        for n_calls in (10**9, 1):
            monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", n_calls)
            weights.append(weights_of(learn()))
        assert torch.equal(*weights)
        return len(finished)

    return check


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        *((policy, {"value_head": head}) for policy in POLICIES for head in HEADS),
        ("MlpPolicy", ALL_OFF),
        ("MlpPolicy", {"batch_size": 64, "munchausen": 0.9}),
        ("MlpPolicy", {"policy_kwargs": {"activation_fn": nn.PReLU, "layer_norm": True}}),
        ("MlpPolicy", {"env": Noise(spaces.MultiDiscrete([3, 4], start=[1, -2]))}),
        ("CnnPolicy", SUCCESSOR),
        ("CnnPolicy", {"env": Noise(ATARI), "batch_size": 32}),
        ("CnnPolicy", {"policy_kwargs": {"encoder": "small"}, "precision": "bfloat16"}),
        ("MultiInputPolicy", {"policy_kwargs": {"features_extractor_kwargs": {"cnn_output_dim": 8}}}),
    ],
)
def test_acting_and_updates_are_recorded_and_learn_the_same(policy, settings, check_learns_the_same):
    def learn():
        return small_model(policy=policy, target_update_interval=10, **copy.deepcopy(settings)).learn(48)

    assert check_learns_the_same(learn) == 2


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


CHANGES = {
    "batch size": lambda model: setattr(model, "batch_size", 5),
    "double_q": lambda model: setattr(model, "double_q", False),
    "weights": lambda model: model.q_net.q_net[0].reset_parameters(),
    "atoms": lambda model: setattr(model.q_net.head, "atoms", model.q_net.head.atoms * 2),
    "layer": lambda model: model.q_net.q_net.__setitem__(1, nn.Tanh()),
    "layer's setting": lambda model: setattr(model.q_net.q_net[1], "negative_slope", 0.5),
    "target": lambda model: setattr(model.policy, "q_net_target", model.q_net.copy()),
    "parametrisation": lambda model: register_parametrization(model.q_net.q_net[0], "weight", Doubled()),
    "hook": lambda model: model.q_net.q_net[0].register_forward_hook(lambda _, inputs, output: -output),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_during_training_takes_effect(change, check_learns_the_same):
    def learn(step=44):
        def callback(scope, _):
            if scope["self"].num_timesteps == step:
                CHANGES[change](scope["self"])
            return True

        return small_model(v_min=-5, v_max=5, policy_kwargs={"activation_fn": nn.LeakyReLU}).learn(80, callback)

    assert check_learns_the_same(learn) >= 2
    assert not torch.equal(weights_of(learn()), weights_of(learn(step=None)))


def test_a_hook_on_every_module_runs_in_every_update(monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 1)
    model, called = small_model(v_min=-5, v_max=5).learn(40), []
    model.train(3, 8)
    with register_module_forward_hook(lambda module, *_: called.append(module)):
        model.train(3, 8)
    assert called.count(model.q_net_target.q_net[0]) == 3


def test_a_users_forward_is_never_recorded(check_learns_the_same):
    def learn():
        model = small_model()
        model.q_net.q_net[1].forward = lambda hidden: hidden if hidden.sum() > 0 else -hidden
        return model.learn(48)

    assert check_learns_the_same(learn) == 0


def test_a_replay_tells_its_inputs_apart(monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 0)
    recorded, one, three = Recording(enabled=True), torch.tensor(1), torch.tensor(3)
    inputs = [{"a": one, "b": one}, {"a": three, "b": one}, {"b": three, "a": one}]
    assert [recorded.call(lambda parts: parts["a"] - parts["b"], parts) for parts in inputs] == [0, 2, -2]
    assert len(recorded.replays) == 1


def test_recording_and_replaying_free_tensors_as_they_go(monkeypatch):
    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            alive.append(sum(result() is not None for result in results))
            results.append(weakref.ref(result := operation(*args)))
            return result

    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 0)
    recorded, start, results, alive = Recording(enabled=True), torch.ones(3), [], []
    with Watcher():
        for _ in range(2):
            recorded.call(lambda tensor: tensor.neg().exp().neg().exp(), start)
    assert alive == [0, 1, 1, 1] * 2


def test_a_finished_run_frees_its_engine_at_once(monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 1)
    model = small_model().learn(40)
    model.train(3, 8)
    learner = weakref.ref(model.engine.learner)
    gc.disable()
    try:
        model.learn(0)
        assert learner() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: cloudpickle.loads(cloudpickle.dumps(model))])
def test_a_copy_of_a_model_trains_its_own_weights(duplicate, monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 1)
    original = small_model(v_min=-5, v_max=5).learn(40)
    original.train(3, 8)
    twin = duplicate(original)
    for model in (original, twin):
        torch.manual_seed(0)
        model.train(3, 8)
    assert torch.equal(weights_of(twin), weights_of(original))
