"""Worked values for n-step returns and frames, and the buffer against a naive one."""

import gzip
import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from tasks import ALL_OFF, small_model

from sb3_rainbow import RainbowReplayBuffer
from sb3_rainbow.replay import files, memory

NUMBER = spaces.Box(0, 1000, (1,), np.float32)
ATARI = spaces.Box(0, 255, (4, 84, 84), np.uint8)


def make_buffer(size=16, space=NUMBER, **kwargs):
    return RainbowReplayBuffer(size, space, spaces.Discrete(3), "cpu", **({"n_steps": 3, "gamma": 0.9} | kwargs))


def add(buffer, obs, reward, end=None, next_obs=None):
    next_obs = obs + 1 if next_obs is None else next_obs
    infos = [{"TimeLimit.truncated": end == "truncated"}]
    buffer.add(np.array([obs]), np.array([next_obs]), np.array([0]), np.array([reward]), np.array([bool(end)]), infos)


def everything(buffer):
    buffer.announce()
    return buffer.gather(torch.arange(buffer.n_stored))


def window(buffer, slot):
    samples = everything(buffer)
    return samples.rewards[slot].item(), (samples.discounts * (1 - samples.dones))[slot].item()


def test_three_step_return():
    buffer = make_buffer()
    for step, reward in enumerate([1, 2, 3, 4]):
        add(buffer, step, reward)
    assert window(buffer, 0) == pytest.approx((5.23, 0.729))


@pytest.mark.parametrize(("end", "target"), [("truncated", 10.9), ("terminated", 2.8)])
def test_an_episodes_end(end, target):
    buffer = make_buffer()
    add(buffer, 0, 1)
    add(buffer, 1, 2, end)
    add(buffer, 2, 100)
    returns, discount = window(buffer, 0)
    assert returns + discount * 10 == pytest.approx(target)


def test_a_window_stops_at_the_newest_transition():
    buffer = make_buffer(4)
    for reward in range(1, 7):
        add(buffer, 0, reward, next_obs=0)
    assert window(buffer, 0) == pytest.approx((10.4, 0.81))


@pytest.mark.parametrize("announced", [True, False])
def test_a_window_stops_at_a_break(announced):
    buffer = make_buffer()
    add(buffer, 0, 1)
    add(buffer, 1, 2)
    if announced:
        buffer.break_trajectories()
    add(buffer, 2 if announced else 0, 100)
    assert window(buffer, 0) == pytest.approx((2.8, 0.81))


def test_an_episodes_last_transitions_are_kept():
    buffer = make_buffer()
    for step in range(5):
        add(buffer, step, 0, "terminated" if step == 4 else None)
    samples = everything(buffer)
    assert torch.cat((samples.observations, samples.next_observations), 1).tolist() == [
        [0, 3],
        [1, 4],
        [2, 5],
        [3, 5],
        [4, 5],
    ]


def test_stacks_stay_consecutive_after_wrapping():
    def stack(newest):
        return np.arange(newest - 3, newest + 1).clip(0).astype(np.uint8).reshape(4, 1, 1)

    buffer = make_buffer(8, spaces.Box(0, 255, (4, 1, 1), np.uint8))
    for frame in range(1, 31):
        add(buffer, stack(frame), 0, next_obs=stack(frame + 1))
        samples = everything(buffer)
        assert sorted(samples.observations[:, 3].flatten().tolist()) == list(range(max(frame - 7, 1), frame + 1))
        for got in (*samples.observations, *samples.next_observations):
            assert (got.numpy() == stack(int(got[3]))).all()


class Counting(gym.Env):
    """Frames of 7, 8, 9 and so on."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        self.frame = np.full(self.observation_space.shape, 7, np.uint8)
        return self.frame, {}

    def step(self, action):
        self.frame = self.frame + 1
        return self.frame, 0.0, bool(self.frame.max() == 16), False, {}


@pytest.mark.parametrize(
    ("make_env", "first"),
    [
        (lambda: VecFrameStack(DummyVecEnv([lambda: Counting((8, 8, 1))]), 4), [0, 0, 0, 7]),
        (lambda: gym.wrappers.FrameStackObservation(Counting((8, 8)), 4), [7, 7, 7, 7]),
    ],
)
def test_padding_is_the_wrappers_and_each_frame_is_stored_once(make_env, first):
    buffer = small_model(make_env(), **ALL_OFF).learn(36).replay_buffer
    assert everything(buffer).observations[[0, 9], :, 0, 0].tolist() == [first, first]
    assert buffer.stores[""].written == 4 * 10


class NaiveBuffer:
    """Whole transitions in lists, one for each environment."""

    def __init__(self, rows, n_envs, n_steps):
        self.rows, self.n_steps, self.histories = rows, n_steps, [[] for _ in range(n_envs)]

    def expected(self):
        for env, history in enumerate(self.histories):
            for start in range(max(len(history) - self.rows, 0), len(history)):
                steps = [history[start]]
                for step in history[start + 1 : start + self.n_steps]:
                    if steps[-1]["end"]:
                        break
                    steps.append(step)
                returns = sum(0.9**age * step["reward"] for age, step in enumerate(steps))
                discount = 0.9 ** len(steps) * (steps[-1]["end"] != "terminated")
                yield start % self.rows * len(self.histories) + env, steps[0], steps[-1], returns, discount


def first_image(random, shift, padding):
    # Few distinct values, so that frames are often equal by chance.
    frames = random.integers(0, 2, (shift, 1, 2), np.uint8)
    earlier = np.tile(frames, (6 // shift - 1, 1, 1))
    return np.concatenate((earlier * (padding == "repeat"), frames))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    seed=st.integers(0, 10_000),
    n_envs=st.integers(1, 4),
    rows=st.integers(1, 12),
    n_steps=st.integers(1, 6),
    shift=st.sampled_from([1, 3, 6]),
    padding=st.sampled_from(["zeros", "repeat"]),
    end_rate=st.sampled_from([0.0, 0.1, 0.5, 1.0]),
    alpha=st.sampled_from([None, 0.5]),
)
def test_the_buffer_equals_a_naive_one(seed, n_envs, rows, n_steps, shift, padding, end_rate, alpha):
    random = np.random.default_rng(seed)
    space = spaces.Dict({"image": spaces.Box(0, 255, (6, 1, 2), np.uint8), "number": NUMBER})
    options = {"n_envs": n_envs, "n_steps": n_steps, "alpha": alpha}
    buffer, naive = make_buffer(rows * n_envs, space, **options), NaiveBuffer(rows, n_envs, n_steps)

    def fresh():
        return {"image": first_image(random, shift, padding), "number": random.random(1, np.float32)}

    def stacked(steps, name):
        return {key: np.stack([step[name][key] for step in steps]) for key in space}

    current = [fresh() for _ in range(n_envs)]
    for _ in range(40):
        steps = []
        for obs in current:
            next_obs = fresh()
            next_obs["image"] = np.concatenate((obs["image"][shift:], next_obs["image"][-shift:]))
            end = random.choice(["terminated", "truncated", "reset"]) if random.random() < end_rate else None
            mask = random.random(3) < 0.5
            steps.append(
                {
                    "obs": obs,
                    "next": next_obs,
                    "action": random.integers(3),
                    "reward": random.random(),
                    "end": end,
                    "mask": mask,
                }
            )
        column = lambda name, steps=steps: np.array([step[name] for step in steps])  # noqa: E731
        dones = np.array([step["end"] in ("terminated", "truncated") for step in steps])
        infos = [{"TimeLimit.truncated": step["end"] == "truncated"} for step in steps]
        buffer.add(stacked(steps, "obs"), stacked(steps, "next"), column("action"), column("reward"), dones, infos)
        buffer.add_masks(column("mask"), np.ones(n_envs, bool))
        current = [fresh() if step["end"] else step["next"] for step in steps]
        if random.random() < 0.1:  # saving and loading is a break too
            files.write_buffer(buffer, file := io.BytesIO())
            file.seek(0)
            files.read_buffer(buffer := make_buffer(rows * n_envs, space, **options), files.read_header(file), file)
            steps = [step | {"end": step["end"] or "reset"} for step in steps]
        for history, step in zip(naive.histories, steps, strict=True):
            history.append(step)
        if random.random() < 0.7:
            continue

        samples = everything(buffer)
        for slot, first, last, returns, discount in naive.expected():
            for key in space:
                assert (samples.observations[key][slot].numpy() == first["obs"][key]).all()
                assert (samples.next_observations[key][slot].numpy() == last["next"][key]).all()
            assert samples.actions[slot] == first["action"]
            assert (samples.next_masks[slot].numpy() == last["mask"]).all()
            assert samples.rewards[slot].item() == pytest.approx(returns, rel=1e-5)
            assert (samples.discounts * (1 - samples.dones))[slot].item() == pytest.approx(discount)
        assert set(buffer.sample(2000).slots.tolist()) == set(range(buffer.n_stored))


@pytest.mark.parametrize("chunk_bytes", [16, files.CHUNK_BYTES])
@pytest.mark.parametrize("n_added", [100, 103, 250])
def test_a_loaded_ring_holds_its_frames_and_nothing_left_in_memory(n_added, chunk_bytes, monkeypatch, tmp_path):
    space = spaces.Box(0, 255, (2, 3, 3), np.uint8)
    saved, loaded = make_buffer(100, space), make_buffer(100, space)
    frames = np.random.default_rng(0).integers(1, 200, (n_added + 2, 3, 3), np.uint8)
    frames[0] = 0
    for step in range(n_added):
        add(saved, frames[step : step + 2], 0, next_obs=frames[step + 1 : step + 3])
    monkeypatch.setattr(files, "CHUNK_BYTES", chunk_bytes)
    with gzip.open(tmp_path / "buffer", "wb") as file:
        files.write_buffer(saved, file)
    with gzip.open(tmp_path / "buffer") as file, monkeypatch.context() as dirty:
        dirty.setattr(np, "empty", lambda shape, dtype: np.full(shape, 255, dtype))
        files.read_buffer(loaded, files.read_header(file), file)
    assert loaded.stores[""].frames.max() < 200
    assert torch.equal(everything(loaded).observations, everything(saved).observations)
    assert torch.equal(everything(loaded).next_observations, everything(saved).next_observations)


def test_a_million_atari_steps_fit_in_7_5_gb():
    buffer = make_buffer(1_000_000, ATARI, alpha=0.5)
    frames = np.random.default_rng(0).integers(1, 255, (5, 84, 84), np.uint8)
    buffer.stores[""].plan(frames[None, :4], frames[None, 1:])
    assert 1e6 * 84 * 84 < buffer.n_bytes() <= 7.5e9


@pytest.mark.parametrize("stacked", [False, True])
def test_storage_stays_put_once_it_is_full(stacked):
    env = VecFrameStack(DummyVecEnv([lambda: Counting((8, 8, 1))]), 4) if stacked else None
    model, addresses = small_model(env, buffer_size=200), []

    def note(*_):
        if model.num_timesteps > 300:
            addresses.append(model.replay_buffer.addresses())
        return True

    model.learn(800, note)
    assert addresses == [addresses[0]] * 500


def test_a_buffer_too_large_is_refused_at_the_first_step_with_its_size():
    model = small_model(buffer_size=10**12)
    with pytest.raises(MemoryError, match=r"needs 44,000.0 GB.*buffer_size"):
        model.learn(100)
    assert model.num_timesteps == 1


def test_a_containers_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "memory.max").write_text("1000\n")
    monkeypatch.setattr(memory, "CGROUP_LIMIT", tmp_path / "memory.max")
    with pytest.raises(MemoryError):
        small_model(buffer_size=1_000_000).learn(1)


def test_an_image_that_first_looks_like_a_stack_gets_its_room_early():
    buffer, random = make_buffer(100_000, spaces.Box(0, 255, (3, 2, 2), np.uint8)), np.random.default_rng(0)
    images = [np.zeros((3, 2, 2), np.uint8)] * 2 + list(random.integers(1, 255, (1100, 3, 2, 2), np.uint8))
    for obs, next_obs in zip(images[:-1], images[1:], strict=True):  # noqa: RUF007
        add(buffer, obs, 0, next_obs=next_obs)
    assert buffer.stores[""].ring_size > 300_000
    assert (everything(buffer).observations.numpy() == images[:-1]).all()
