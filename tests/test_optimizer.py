"""Calling Adam's kernel directly gives what `Adam.step` gives."""

import pytest
import torch
from tasks import small_model, weights_of
from torch.testing import assert_close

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
