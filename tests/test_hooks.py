"""Users' torch hooks run, although the fast paths go around `Module.__call__` and the float32 weights."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from tasks import POLICIES, small_model, weights_of
from torch import nn
from torch.nn.utils import parametrizations

from sb3_rainbow.networks.encoders import DESIGNS
from sb3_rainbow.networks.heads import Head
from sb3_rainbow.networks.policies import QNetwork

HOOKS = {
    "forward": lambda policy, hook: policy.q_net.q_net[0].register_forward_hook(hook),
    "backward": lambda policy, hook: policy.q_net.q_net[0].register_full_backward_pre_hook(hook),
    "weight": lambda policy, hook: policy.q_net.q_net[0].weight.register_hook(hook),
    "step": lambda policy, hook: policy.optimizer.register_step_post_hook(hook),
}


class Calls(Counter):
    def note(self, name, *_):
        self[name] += 1


@pytest.mark.parametrize("policy", POLICIES)
def test_each_layers_hook_runs_in_each_pass_of_an_update(policy):
    model, calls = small_model(policy=policy, precision="bfloat16").learn(40), Calls()
    modules = dict(model.q_net.named_modules())
    uncalled = nn.ModuleList | QNetwork | Head
    names = [name for name, module in modules.items() if not isinstance(module, uncalled)]
    for name in names:
        with modules[name].register_forward_hook(partial(calls.note, name)):
            model.train(1, 8)
    assert calls == dict.fromkeys(names, 2)


@pytest.mark.parametrize("encoder", DESIGNS)
@pytest.mark.parametrize("name", ["features_extractor", "features_extractor.convolutions.0"])
def test_a_hook_leaves_the_q_values_alone(name, encoder):
    model, outputs = small_model(policy="CnnPolicy", policy_kwargs={"encoder": encoder}), []
    images = np.random.default_rng(0).integers(0, 256, (3, *model.observation_space.shape), np.uint8)
    plain = model.q_values(images)
    model.q_net.get_submodule(name).register_forward_hook(lambda _, inputs, output: outputs.append(output))
    np.testing.assert_allclose(model.q_values(images), plain, atol=1e-6)
    assert [len(output) for output in outputs] == [3]


@pytest.mark.parametrize("name", ["features_extractor", "features_extractor.images.0"])
def test_a_hook_leaves_a_dicts_q_values_alone(name):
    model, outputs = small_model(policy="MultiInputPolicy"), []
    observation = model.env.reset()
    plain = model.q_values(observation)
    model.q_net.get_submodule(name).register_forward_hook(lambda _, inputs, output: outputs.append(output))
    np.testing.assert_allclose(model.q_values(observation), plain, atol=1e-6)
    assert len(outputs) == 1


@pytest.mark.parametrize("kind", HOOKS)
@pytest.mark.parametrize("step", [1, 50])
def test_a_hook_added_during_training_runs_in_any_precision(kind, step):
    calls = Calls()
    for precision in ("float32", "bfloat16"):

        def add_hook(scope, _, precision=precision):
            if scope["self"].num_timesteps == step:
                HOOKS[kind](scope["self"].policy, partial(calls.note, precision))
            return True

        small_model(policy="CnnPolicy", precision=precision).learn(80, add_hook)
    assert calls["bfloat16"] == calls["float32"] >= 8


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hooked_policy_is_not_replayed_as_a_graph(kind, monkeypatch):
    monkeypatch.setattr("sb3_rainbow.runtime.engine.can_capture", lambda device: True)
    model = small_model()
    assert model.engine.use_graphs
    HOOKS[kind](model.policy, print)
    assert not model.engine.use_graphs


def test_a_hook_elsewhere_keeps_the_working_copy():
    model = small_model(policy="CnnPolicy", precision="bfloat16")
    engine = model.engine
    nn.ReLU().register_forward_hook(print)
    assert model.engine is engine
    assert engine.learner.online.network.q_net[0].weight.dtype is torch.bfloat16


@pytest.mark.parametrize("policy", ["MlpPolicy", "CnnPolicy"])
@pytest.mark.parametrize("spectral_norm", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_torchs_spectral_norm_refines_its_estimate_in_updates(spectral_norm, policy):
    model = small_model(policy=policy, precision="bfloat16")
    for network in (model.q_net_target, model.q_net):
        layer = spectral_norm(network.q_net[0])
    model.learn(20)
    before = next(layer.buffers()).clone()
    model.train(2, 8)
    assert not torch.equal(next(layer.buffers()), before)


def test_dropout_added_to_a_built_network_is_on_in_updates_alone(monkeypatch):
    def dropout(inputs, share, training, inplace):
        modes.add((torch.is_grad_enabled(), training))
        return inputs

    monkeypatch.setattr(nn.functional, "dropout", dropout)
    model, modes = small_model(), set()
    model.q_net.q_net[1] = nn.Dropout()
    model.learn(40)
    assert modes == {(True, True), (False, False)}


def test_a_policy_under_torch_compile_learns_the_same():
    plain, compiled = small_model().learn(60), small_model()
    compiled.policy = torch.compile(compiled.policy)
    assert torch.equal(weights_of(compiled.learn(60)), weights_of(plain))
