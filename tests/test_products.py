"""Every form of a layer's product gives the plain one's values and gradients."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tasks import Noise, small_model
from torch.nn import functional as F
from torch.testing import assert_close

from sb3_rainbow.networks import products
from sb3_rainbow.networks.layers import NoisyLinear
from sb3_rainbow.networks.products import affine

# Small, large and huge. The last two do not divide into the depthwise form's lanes, or into blocks.
SHAPES = [(8, 64), (306, 512), (1024, 3136), (1024, 1030), (1030, 1024)]


def with_gradients(outputs, tensors):
    seeded = torch.Generator().manual_seed(0)
    upstream = torch.randn(outputs.shape, generator=seeded).bfloat16().to(outputs.dtype)
    return [outputs, *torch.autograd.grad(outputs, tensors, upstream)]


def assert_near(found, exact, share):
    for ours, theirs in zip(found, exact, strict=True):
        assert_close(ours.double(), theirs.double(), rtol=0, atol=share * theirs.abs().max().item())


@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("batch", [(1,), (5,), (32,), (70,), (2, 16)], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_affine_is_linear(shape, batch, dtype, share):
    torch.manual_seed(0)
    tensors = [torch.randn(size).to(dtype).requires_grad_() for size in ((*batch, shape[1]), shape, shape[:1])]
    exact = [tensor.detach().double().requires_grad_() for tensor in tensors]
    outputs = affine(*tensors)
    assert outputs.dtype == dtype
    assert outputs.is_contiguous()
    assert_near(with_gradients(outputs, tensors), with_gradients(F.linear(*exact), exact), share)


@pytest.mark.parametrize("n_rows", [256, 301])
@pytest.mark.parametrize("columns", [slice(None), slice(128, None)], ids=["whole", "one stream"])
def test_many_rows_are_linear_as_a_convolution(n_rows, columns, monkeypatch):
    monkeypatch.setattr(products, "HAS_WIDE_CONVOLUTIONS", True)
    torch.manual_seed(0)
    rows = torch.randn(n_rows, 256)[:, columns]
    tensors = [tensor.requires_grad_() for tensor in (rows, torch.randn(306, rows.shape[1]), torch.randn(306))]
    exact = [tensor.detach().double().requires_grad_() for tensor in tensors]
    expected = with_gradients(F.linear(*exact), exact)
    monkeypatch.delattr(F, "linear")
    outputs = affine(*tensors)
    assert outputs.is_contiguous()
    assert_near(with_gradients(outputs, tensors), expected, 1e-5)


@pytest.mark.parametrize("n_rows", [1, 31, 32, 64, 256])
@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
def test_a_noisy_layer_is_the_papers_at_any_batch_size(shape, n_rows):
    torch.manual_seed(0)
    layer, inputs = NoisyLinear(shape[1], shape[0], noisy_std=0.5), torch.randn(n_rows, shape[1])
    noise_in, noise_out, parameters = torch.randn(shape[1]), torch.randn(shape[0]), list(layer.parameters())
    weight = layer.weight + layer.weight_sigma * noise_out.outer(noise_in)
    expected = F.linear(inputs, weight, layer.bias + layer.bias_sigma * noise_out)
    outputs = layer(inputs, iter((noise_in[None], noise_out[None])))
    assert_near(with_gradients(outputs, parameters), with_gradients(expected, parameters), 1e-5)
    with torch.inference_mode():
        assert_near([layer(inputs, iter((noise_in[None], noise_out[None])))], [expected], 1e-5)


def test_the_papers_network_acts_in_bfloat16_as_it_predicts():
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8, seed=0)
    model, image = small_model(Noise(space), "CnnPolicy", precision="bfloat16", value_head="scalar"), space.sample()
    acting = model.engine.learner.online.network(torch.from_numpy(image[None]))
    assert_near(acting, [torch.from_numpy(model.q_values(image))], 2e-2)
