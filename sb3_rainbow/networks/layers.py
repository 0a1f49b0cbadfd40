"""The fully connected part of a Q-network: plain or noisy layers, and the dueling output."""

import math
from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from sb3_rainbow.networks.hooks import direct
from sb3_rainbow.networks.lookup import Registered
from sb3_rainbow.networks.products import affine, rows_worth_a_pass

# One draw of noise for a whole batch, as in an update, or one for each row, so that environments explore apart.
type Noise = Literal["off", "shared", "per_row"]
type NoiseVectors = Iterator[Tensor] | None


def scale_noise(raw: Tensor) -> Tensor:
    """sign(x) * sqrt(|x|), the factor of Fortunato et al. 2018."""
    return raw.abs().sqrt_().copysign_(raw)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to`, which is slow to find that it has nothing to do."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


class Linear(nn.Linear):
    """A linear layer that computes in the precision of its weights and ignores noise."""

    weight, bias = Registered("_parameters"), Registered("_parameters")

    def forward(self, inputs: Tensor, noise: NoiseVectors = None) -> Tensor:
        weight = self.weight
        return affine(cast(inputs, weight.dtype), weight, self.bias)


class NoisyLinear(Linear):
    """A linear layer with factorised Gaussian noise of learned size. It holds no noise between calls."""

    weight_sigma, bias_sigma = Registered("_parameters"), Registered("_parameters")

    def __init__(self, in_features: int, out_features: int, noisy_std: float) -> None:
        # torch draws the means from ±1/sqrt(fan-in), as the paper does.
        super().__init__(in_features, out_features)
        sigma = noisy_std / math.sqrt(in_features)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))

    def forward(self, inputs: Tensor, noise: NoiseVectors = None) -> Tensor:
        weight, bias = self.weight, self.bias
        inputs = cast(inputs, weight.dtype)
        if noise is None:
            return affine(inputs, weight, bias)
        noise_in, noise_out = cast(next(noise), weight.dtype), cast(next(noise), weight.dtype)
        # Two orders of one sum. A second matrix product beats a noisy weight matrix unless the batch is large.
        if noise_in.shape[0] == 1 and inputs.numel() // inputs.shape[-1] >= rows_worth_a_pass(weight):
            matrix = noise_out.T * noise_in
            # Unless a gradient needs the noise, the sum overwrites it while it is in the cache.
            weight = torch.addcmul(weight, self.weight_sigma, matrix, out=None if torch.is_grad_enabled() else matrix)
            return affine(inputs, weight, torch.addcmul(bias, self.bias_sigma, noise_out[0]))
        spread = affine(inputs * noise_in, self.weight_sigma, self.bias_sigma)
        return torch.addcmul(affine(inputs, weight, bias), spread, noise_out)


def make_linear(in_features: int, out_features: int, noisy_std: float | None) -> Linear:
    if noisy_std is None:
        return Linear(in_features, out_features)
    return NoisyLinear(in_features, out_features, noisy_std)


def merge_streams(value: Tensor, advantages: Tensor) -> Tensor:
    """Value [B, 1, K] plus advantages [B, A, K] centred over the actions (Wang et al. 2016)."""
    return advantages + (value - advantages.mean(dim=-2, keepdim=True))


class Dueling(nn.Module):
    """The output layers of the value and advantage streams.

    With ``split``, the streams' hidden units arrive side by side, from one matrix product.
    """

    value, advantage = Registered("_modules"), Registered("_modules")

    def __init__(self, in_features: int, n_actions: int, n_outputs: int, noisy_std: float | None, split: bool) -> None:
        super().__init__()
        self.value = make_linear(in_features, n_outputs, noisy_std)
        self.advantage = make_linear(in_features, n_actions * n_outputs, noisy_std)
        self.shape = (n_actions, n_outputs)
        self.split = split

    def forward(self, hidden: Tensor, noise: NoiseVectors = None) -> Tensor:
        for_value, for_advantage = hidden.chunk(2, dim=-1) if self.split else (hidden, hidden)
        value = direct(self.value)(for_value, noise).unsqueeze(-2)
        return merge_streams(value, torch.unflatten(direct(self.advantage)(for_advantage, noise), -1, self.shape))


TAKE_NOISE = (Linear, Dueling)


class QLayers(nn.Sequential):
    """Features [B, F] to outputs [B, A, K]. With no switch on, its weights are named and shaped as DQN's.

    The last of ``net_arch``'s layers and the output are the papers' streams: noisy, and doubled with ``dueling``.
    Earlier layers are shared and plain, as the papers' convolutions are.
    """

    def __init__(
        self,
        features_dim: int,
        net_arch: list[int],
        n_actions: int,
        n_outputs: int,
        activation_fn: type[nn.Module],
        dueling: bool,
        noisy_std: float | None,
        layer_norm: bool,
    ) -> None:
        super().__init__()
        width, self.stream_start = features_dim, 0
        for depth, units in enumerate(net_arch, start=1):
            in_stream = depth == len(net_arch)
            self.stream_start = len(self)
            total_units = 2 * units if dueling and in_stream else units
            self.append(make_linear(width, total_units, noisy_std if in_stream else None))
            if layer_norm:
                self.append(nn.LayerNorm(total_units))
            self.append(activation_fn())
            width = units
        if dueling:
            self.append(Dueling(width, n_actions, n_outputs, noisy_std, split=bool(net_arch)))
        else:
            self.append(make_linear(width, n_actions * n_outputs, noisy_std))
        self.shape = (n_actions, n_outputs)
        self.noise_sizes = [size for layer in self.noisy_layers() for size in (layer.in_features, layer.out_features)]

    def noisy_layers(self) -> list[NoisyLinear]:
        return [module for module in self.modules() if isinstance(module, NoisyLinear)]

    @property
    def output(self) -> nn.Module:
        return self[-1]

    def forward(self, features: Tensor, noise: Noise = "off", scales: Tensor | None = None) -> Tensor:
        """With ``scales`` [N, B or 1, width], the streams run on N scaled copies of their input: [N, B, A, K]."""
        vectors = None
        if noise != "off" and self.noise_sizes:
            rows = len(features) if noise == "per_row" else 1
            raw = torch.randn(rows, sum(self.noise_sizes), device=features.device)
            vectors = iter(scale_noise(raw).split_with_sizes(self.noise_sizes, dim=1))
        for index, layer in enumerate(self):
            if scales is not None and index == self.stream_start:
                features = features * cast(scales, features.dtype)
            call = direct(layer)
            features = call(features, vectors) if isinstance(layer, TAKE_NOISE) else call(features)
        return features if isinstance(layer, Dueling) else torch.unflatten(features, -1, self.shape)
