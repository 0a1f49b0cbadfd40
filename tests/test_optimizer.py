"""Calling Adam's kernel directly, and clearing its faded moments, give what `Adam.step` gives."""

import pytest
import torch
from tasks import small_model, weights_of
from torch.testing import assert_close

from sb3_rainbow import training
from sb3_rainbow.runtime import optimizer


@pytest.fixture(params=["small network", "large network"])
def either_size(request, monkeypatch):
    if request.param == "large network":
        monkeypatch.setattr(optimizer, "LARGE_NETWORK", 0)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("max_grad_norm", [0.01, 1e6], ids=["clipped", "not clipped"])
@pytest.mark.parametrize(
    ("optimizer_class", "options"),
    [
        (torch.optim.Adam, {}),
        (torch.optim.Adam, {"weight_decay": 0.1, "betas": (0.5, 0.9), "eps": 1e-3}),
        (torch.optim.Adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
        (torch.optim.Adam, {"amsgrad": True}),
        (torch.optim.AdamW, {}),
    ],
)
def test_weights_and_state_equal_those_of_adams_own_step(optimizer_class, options, max_grad_norm):
    def train(hook):
        policy_kwargs = {"optimizer_class": optimizer_class, "optimizer_kwargs": options}
        model = small_model(
            policy_kwargs=policy_kwargs, learning_rate=lambda left: left / 100, max_grad_norm=max_grad_norm
        )
        if hook:
            model.policy.optimizer.register_step_post_hook(hook)

        def forget(*_):
            states, last = model.policy.optimizer.state, list(model.q_net.parameters())[-1]
            if model.num_timesteps == 50:
                states.clear()
            if model.num_timesteps == 65:
                del states[last]
            if model.num_timesteps == 80:
                states[last]["exp_avg"] = torch.zeros_like(last)
            return True

        return model.learn(100, forget)

    calls = []
    direct, hooked = train(None), train(lambda *_: calls.append(1))
    assert len(calls) == hooked._n_updates == 20
    assert torch.equal(weights_of(direct), weights_of(hooked))
    assert_close(*(model.policy.optimizer.state_dict()["state"] for model in (direct, hooked)), rtol=0, atol=0)


@pytest.mark.usefixtures("either_size")
def test_a_skipped_step_is_not_counted_and_changes_no_weight():
    model = small_model(v_min=0, v_max=10).learn(60)
    model.train(2, 8)
    before = weights_of(model)
    model.replay_buffer.stores[""].current.fill_(torch.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.train(3, 8)
    assert {state["step"].item() for state in model.policy.optimizer.state.values()} == {12}
    assert torch.equal(weights_of(model), before)


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.AdamW])
def test_dead_units_leave_no_denormal_moments_and_the_same_weights(optimizer_class, monkeypatch):
    def train():
        policy_kwargs = {"optimizer_class": optimizer_class, "optimizer_kwargs": {"betas": (0.9, 0.9)}}
        model = small_model(policy_kwargs=policy_kwargs, value_head="scalar").learn(100)
        model.q_net.q_net[0].bias.data[::2] = -100
        model.train(900, 8)
        states = model.policy.optimizer.state.values()
        moments = [torch.cat([state[name].flatten() for state in states]).abs() for name in ("exp_avg", "exp_avg_sq")]
        return weights_of(model), [bool(((part > 0) & (part < torch.finfo().tiny)).any()) for part in moments]

    weights, has_denormals = train()
    monkeypatch.setattr(training, "clear_faded_moments", lambda _: None)
    plain_weights, plain_has_denormals = train()
    assert (has_denormals, plain_has_denormals) == ([False, False], [True, True])
    assert torch.equal(weights, plain_weights)


@pytest.mark.parametrize(("eps", "kept"), [(1e-8, False), (1e-20, True), (0, True)])
def test_a_faded_moment_stays_where_eps_is_too_small_to_hide_it(eps, kept):
    weight, unused = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
    adam = torch.optim.Adam([weight, unused], eps=eps)
    weight.grad = torch.full((1,), 1e-16)
    adam.step()
    optimizer.clear_faded_moments(adam)
    assert bool(adam.state[weight]["exp_avg_sq"]) == kept
    assert adam.state[weight]["exp_avg"].item() == pytest.approx(1e-17, rel=1e-5, abs=0)
    assert len(adam.state) == 1
