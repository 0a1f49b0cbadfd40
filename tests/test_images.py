"""Random shifts, and the IMPALA encoder."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tasks import DICT, SUCCESSOR, Noise, small_model, weights_of
from torch.nn import functional as F
from torch.testing import assert_close

from sb3_rainbow import RainbowDQN
from sb3_rainbow.augmentation import shift, shift_images
from sb3_rainbow.networks.encoders import ImageEncoder
from sb3_rainbow.networks.impala import Residual, SpectralConvolution


def test_a_worked_shift():
    images = torch.arange(1, 10, dtype=torch.uint8).view(1, 1, 3, 3)
    assert shift(images, torch.tensor([[1], [-1]]), 2).tolist() == [[[[4, 4, 5], [7, 7, 8], [7, 7, 8]]]]


def test_each_image_gets_one_of_all_the_padded_crops():
    torch.manual_seed(0)
    image, vectors = torch.rand(1, 4, 6, 7), torch.rand(300, 3)
    padded = F.pad(image, (2, 2, 2, 2), mode="replicate")[0]
    crops = {padded[:, y : y + 6, x : x + 7].numpy().tobytes() for y in range(5) for x in range(5)}
    shifted = shift_images({"image": image.expand(300, 4, 6, 7), "vector": vectors, "choice": None}, DICT, 2)
    assert {crop.numpy().tobytes() for crop in shifted["image"]} == crops
    assert shifted["vector"] is vectors


def test_updates_see_shifted_images_and_acting_does_not():
    models = [small_model(policy="CnnPolicy", noisy=False, random_shift=limit) for limit in (0, 4)]
    observation = models[0].observation_space.sample()
    np.testing.assert_array_equal(*(model.engine.exploring_q_values(observation[None]) for model in models))
    seen, model = [], models[1].learn(20)
    network = model.engine.learner.online.network
    network.prepare = lambda images, prepare=network.prepare: prepare(seen.append(images) or images)
    model.train(1, 64)
    assert [bool((images[..., 0] == images[..., 1]).all(dim=(1, 2)).any()) for images in seen] == [True, True]


def test_spectral_norm_follows_the_weights_only_while_learning():
    torch.manual_seed(0)
    layer, inputs = SpectralConvolution(2), torch.zeros(1, 2, 3, 3)
    weight = torch.zeros(2, 2, 3, 3)
    weight[0, 0, 1, 1], weight[1, 1, 1, 1] = 4, 1
    layer.weight.data, direction = weight, layer.direction.clone()
    with torch.no_grad():
        layer(inputs)
    assert torch.equal(layer.direction, direction)
    sum(layer(inputs).sum() for _ in range(8)).backward()
    assert_close(layer.normalized_weight(), weight / 4)


def test_a_residual_block_adds_to_its_input():
    block = Residual(1)
    for layer in (block[1], block[3]):
        layer.weight.data, layer.bias.data = F.pad(torch.full((1, 1, 1, 1), 3.0), (1, 1, 1, 1)), torch.ones(1)
    assert block(torch.tensor([[[[-1.0, 2]]]])).flatten().tolist() == [-1 + 2, 2 + 4]


def test_impala_has_the_papers_shape():
    encoder = ImageEncoder(spaces.Box(0, 255, (4, 84, 84), np.uint8), "impala")
    assert encoder(torch.rand(2, 4, 84, 84)).shape == (2, encoder.features_dim) == (2, 64 * 6 * 6)
    assert sum(isinstance(module, SpectralConvolution) for module in encoder.modules()) == 12
    features = torch.rand(1, 1, 11, 11)
    assert_close(encoder.stages[-1][-1](features), F.adaptive_max_pool2d(features, 6))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("policy", "space"), [("CnnPolicy", spaces.Box(0, 255, (21, 30, 3), np.uint8)), ("MultiInputPolicy", DICT)]
)
def test_the_successors_parts_train_save_and_load(policy, space, precision, tmp_path):
    model = small_model(Noise(space), policy, precision=precision, **SUCCESSOR)
    before, observation = weights_of(model), space.sample()
    model.learn(32).save(tmp_path / "model")
    assert not torch.equal(weights_of(model), before)
    loaded = RainbowDQN.load(tmp_path / "model", device="cpu")
    np.testing.assert_array_equal(loaded.q_values(observation), model.q_values(observation))
