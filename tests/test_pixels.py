"""The tiny encoder's halving and per-pixel statistics."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tasks import VECTOR, Noise, small_model
from torch.nn import functional as F
from torch.testing import assert_close

from sb3_rainbow import RainbowDQN
from sb3_rainbow.networks.pixels import REMEMBERED_BATCHES, Standardizer, sum_squares, to_patches

SCREEN = spaces.Box(0, 255, (2, 45, 47), np.uint8)
SCALED = spaces.Box(0, 1, SCREEN.shape, np.float32)


def tiny_model(space=SCREEN, policy="CnnPolicy", **kwargs):
    settings = {"encoder": "tiny", "normalize_images": space is not SCALED}
    return small_model(Noise(space), policy, policy_kwargs=settings, **kwargs)


def standardizer_of(network):
    return next(module for module in network.modules() if isinstance(module, Standardizer))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float32])
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_patches_are_pixel_unshuffle(dtype, size):
    images = torch.randint(256, (3, 2, 13, 25), generator=torch.manual_seed(0)).to(dtype)
    assert torch.equal(
        to_patches(images, size), F.pixel_unshuffle(images[..., : 13 - 13 % size, : 25 - 25 % size], size)
    )


def test_squares_sum_without_overflow_and_drop_an_odd_edge():
    images = torch.tensor([[[[255, 255, 1, 2, 9], [255, 255, 3, 4, 9], [9, 9, 9, 9, 9]]]], dtype=torch.uint8)
    assert sum_squares(images).tolist() == [[[[1020, 10]]]]


@pytest.mark.parametrize("pixel_range", [255, 1])
def test_worked_statistics(pixel_range):
    def images(*rows):
        return torch.tensor(rows)[:, None, None].repeat_interleave(2, 2).repeat_interleave(2, 3) * pixel_range / 255

    standardizer = Standardizer((1, 2, 4), patch_size=1)
    assert_close(standardizer(images([51, 255])).flatten() / pixel_range, torch.tensor([0.2, 1]))
    # A constant pixel has the smallest deviation, 4. The other has 3, which with that comes to 5.
    standardizer.fit(images([80, 97], [80, 103]), pixel_range)
    assert_close(standardizer(images([88, 85])).flatten() / pixel_range, torch.tensor([2.0, -3]))


def test_statistics_average_at_first_and_then_forget():
    standardizer = Standardizer((1, 2, 2), patch_size=1)
    for value in range(REMEMBERED_BATCHES):
        standardizer.fit(torch.full((1, 1, 2, 2), value), 255)
    assert standardizer.mean.item() / 4 == pytest.approx((REMEMBERED_BATCHES - 1) / 2)
    for _ in range(10 * REMEMBERED_BATCHES):
        standardizer.fit(torch.full((1, 1, 2, 2), 200), 255)
    assert standardizer.mean.item() / 4 == pytest.approx(200, abs=0.1)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("CnnPolicy", SCREEN),
        ("CnnPolicy", SCALED),
        ("MultiInputPolicy", spaces.Dict({"a": SCREEN, "b": spaces.Box(0, 255, (1, 50, 50), np.uint8), "c": VECTOR})),
    ],
)
def test_learning_fits_the_statistics_and_files_keep_them(policy, space, precision, tmp_path):
    model = tiny_model(space, policy, precision=precision, learning_starts=200).learn(220)
    observations = model._sample_batch(200).observations
    prepared = model.engine.learner.online.network.prepare(observations)
    for images in [prepared["a"], prepared["b"]] if isinstance(prepared, dict) else [prepared]:
        deviations = images.float() / model.q_net.pixel_range
        assert (deviations.mean(), deviations.std()) == pytest.approx((0, 1), abs=0.05)
    model.save(tmp_path / "model")
    loaded, observation = RainbowDQN.load(tmp_path / "model", device="cpu"), space.sample()
    np.testing.assert_array_equal(loaded.q_values(observation), model.q_values(observation))


def test_only_learning_changes_the_statistics():
    model = tiny_model().learn(40)
    before = standardizer_of(model.q_net).mean.clone()
    model.policy.set_training_mode(True)
    model.q_net(torch.zeros(4, *SCREEN.shape)).sum().backward()
    model.predict(SCREEN.sample())
    assert torch.equal(standardizer_of(model.q_net).mean, before)


def test_statistics_are_of_the_shifted_images_that_updates_see():
    class Stripes(Noise):
        def step(self, action):
            return self.image(), *super().step(action)[1:]

        def reset(self, **kwargs):
            return self.image(), super().reset(**kwargs)[1]

        def image(self):
            return np.broadcast_to(np.arange(47, dtype=np.uint8) * 5, SCREEN.shape).copy()

    for limit in (0, 2):
        model = small_model(Stripes(SCREEN), "CnnPolicy", policy_kwargs={"encoder": "tiny"}, random_shift=limit)
        assert bool(standardizer_of(model.learn(40).q_net).variance.min() > 1) == bool(limit)
