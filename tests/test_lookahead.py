"""Updates that prepare the next batch while a helper thread computes the gradient."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from tasks import HEADS, small_model, weights_of

from sb3_rainbow.envs import NativeAtariVecEnv
from sb3_rainbow.learner import Learner
from sb3_rainbow.runtime.precision import WorkingCopy
from sb3_rainbow.support import move_atoms


@pytest.fixture
def update():
    with ThreadPoolExecutor(1) as helper:
        yield lambda model, size=8: model.engine.update(model.replay_buffer, size, model.gamma, None, helper)


@pytest.fixture
def lessons(monkeypatch):
    """Each lesson that is learned from."""
    seen, assess = [], Learner.assess
    monkeypatch.setattr(Learner, "assess", lambda *args: seen.append(args[1]) or assess(*args))
    return seen


def add_step(model):
    observation = model.observation_space.sample()
    model.replay_buffer.add(observation, observation, [0], [0.5], [True], [{}])


@pytest.mark.parametrize("value_head", HEADS)
@pytest.mark.parametrize("policy", ["MlpPolicy", "CnnPolicy"])
def test_it_gives_the_plain_updates_weights_while_the_data_stands_still(update, policy, value_head):
    # Double Q-learning's choice of the next action is the one thing that the last step would have changed.
    plain, ahead = (small_model(policy=policy, value_head=value_head, double_q=False).learn(40) for _ in range(2))
    before = weights_of(plain)
    for model, run in ((plain, lambda model: model.engine.update(model.replay_buffer, 8, 0.99, None)), (ahead, update)):
        torch.manual_seed(1)
        for _ in range(5):
            run(model)
    assert not torch.equal(weights_of(plain), before)
    assert torch.equal(weights_of(ahead), weights_of(plain))
    assert torch.equal(ahead.replay_buffer.priorities.levels[0], plain.replay_buffer.priorities.levels[0])


def test_a_slot_overwritten_since_the_draw_keeps_a_new_steps_priority(update, lessons):
    model = small_model(buffer_size=4, n_steps=1).learn(40)
    update(model, 64)
    add_step(model)
    update(model, 64)
    table = model.replay_buffer.priorities
    assert 0 in lessons[-1].batch.slots
    assert table.levels[0][0] == table.largest


def test_a_batch_is_dropped_with_its_buffers_contents(update, lessons):
    model = small_model().learn(40)
    update(model)
    model.replay_buffer.reset()
    add_step(model)
    update(model)
    assert lessons[-1].batch.slots.tolist() == [0] * 8
    update(model, 3)
    assert len(lessons[-1].returns) == 3


def test_targets_are_dropped_with_their_atoms(update, lessons):
    model = small_model(noisy=False, double_q=False).learn(40)
    update(model)
    observations = model.replay_buffer.sample(64).observations
    for network in (model.q_net, model.q_net_target):
        move_atoms(network, network.head.atoms * 3, observations, {})
    update(model)
    assert torch.equal(lessons[-1].following, model.engine.learner.make_lesson(lessons[-1].batch).following)


def test_a_nan_loss_reaches_neither_weights_nor_priorities(update):
    model = small_model().learn(60)
    weights, priorities = weights_of(model), model.replay_buffer.priorities.levels[0].clone()
    model.replay_buffer.stores[""].following.fill_(torch.nan)
    update(model)
    assert torch.equal(weights_of(model), weights)
    assert torch.equal(model.replay_buffer.priorities.levels[0], priorities)


@pytest.mark.parametrize(("n_threads", "has_helper"), [(1, False), (2, True)])
def test_learning_uses_a_helper_only_on_a_spare_core_and_stays_seeded(monkeypatch, n_threads, has_helper):
    threads, backward = set(), WorkingCopy.backward
    monkeypatch.setattr(
        WorkingCopy, "backward", lambda *args: threads.add(threading.current_thread()) or backward(*args)
    )

    def train():
        env = VecFrameStack(NativeAtariVecEnv(make_atari_env("BreakoutNoFrameskip-v4", 2)), 4)
        model = small_model(env, "CnnPolicy", train_freq=1, random_shift=2, policy_kwargs={"encoder": "small"})
        return model.learn(120)

    torch.set_num_threads(n_threads)
    try:
        first, second = train(), train()
        assert torch.get_num_threads() == n_threads
    finally:
        torch.set_num_threads(1)
    assert {thread is not threading.main_thread() for thread in threads} == {has_helper}
    assert not any(thread.is_alive() for thread in threads - {threading.main_thread()})
    assert first._n_updates == 50
    assert torch.equal(weights_of(first), weights_of(second))
