"""Encoders: observations as replay stores them, to features."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_rainbow.networks.hooks import is_hooked
from sb3_rainbow.networks.impala import make_stage
from sb3_rainbow.networks.layers import Linear, cast
from sb3_rainbow.networks.products import is_exporting


class Design(NamedTuple):
    convolutions: tuple[tuple[int, int, int], ...]  # channels, kernel, stride
    hidden_units: int
    normalized: bool = False  # centre each image on its mean, and layer-normalise the features
    residual: bool = False  # pad each convolution, and follow it with one of IMPALA's stages


DESIGNS = {
    "nature": Design(((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),
    "data_efficient": Design(((32, 5, 5), (64, 5, 5)), 256),
    "small": Design(((16, 4, 4), (32, 3, 2), (32, 4, 2)), 128, normalized=True),
    "impala": Design(((32, 3, 1), (64, 3, 1), (64, 3, 1)), 512, residual=True),
}
# Sprites differ from the background by a fraction of the pixel range.
CENTRED_GAIN = 4.0


def preprocess(observations: Any, space: spaces.Space, normalize_images: bool) -> Any:
    """SB3's preprocessing, extended to discrete spaces that do not start at 0."""
    if type(space) is spaces.Box and len(space.shape) != 3:
        return cast(observations, torch.float32)
    if isinstance(space, spaces.Dict):
        return {key: preprocess(observations[key], part, normalize_images) for key, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return F.one_hot(observations.long() - int(space.start), int(space.n)).float()
    if isinstance(space, spaces.MultiDiscrete):
        columns = observations.flatten(1).long().unbind(dim=1)
        parts = zip(columns, space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return torch.cat([F.one_hot(column - start, n) for column, start, n in parts], dim=1).float()
    return preprocess_obs(observations, space, normalize_images)


def to_patches(images: Tensor, size: int) -> Tensor:
    """`F.pixel_unshuffle` into channels-last memory, dropping the edge that a convolution would not reach."""
    _, channels, height, width = images.shape
    rows, columns = height // size, width // size
    blocks = images[:, :, : rows * size, : columns * size]
    if size == 4 and images.dtype == torch.uint8 and not is_exporting():
        # A patch's row moves as one 4-byte word. The shuffle is a transpose, faster on a CPU than a plain one.
        words = blocks.contiguous().view(torch.float32).view(-1, channels, rows, size, columns)
        planes = words.transpose(2, 3).reshape(-1, 1, 1, channels * size * rows * columns).permute(0, 3, 1, 2)
        patches = F.channel_shuffle(planes, channels * size).flatten().view(torch.uint8)
    else:
        patches = blocks.reshape(-1, channels, rows, size, columns, size).permute(0, 2, 4, 1, 3, 5)
    return patches.reshape(-1, rows, columns, channels * size * size).permute(0, 3, 1, 2)


def convolve_pixels(convolution: Any, pixels: Tensor, gain: float) -> Tensor:
    """``convolution(images * gain)``, for images or their patches."""
    if is_hooked(convolution):
        return convolution(pixels * gain)
    # Scaling the weights saves a pass over the pixels.
    weight, stride = convolution.weight * gain, convolution.stride
    # A strided convolution of few channels is slow; over patches, the same one has stride 1 and many channels.
    if pixels.shape[1] != convolution.in_channels:
        weight, stride = F.pixel_unshuffle(weight, stride[0]), 1
    return F.conv2d(pixels, weight, convolution.bias, stride, convolution.padding)


class Encoder(BaseFeaturesExtractor):
    """A features extractor in two stages, so that several passes over one batch share the first."""

    def must_be_called(self) -> bool:
        """Whether the stages would skip a hook."""
        return is_hooked(self)

    def prepare(self, observations: Any) -> Any:
        """The stage without weights."""
        raise NotImplementedError

    def encode(self, prepared: Any, pixel_range: float) -> Tensor:
        """Features [B, F] of prepared observations whose pixels run from 0 to ``pixel_range``."""
        raise NotImplementedError


class ImageEncoder(Encoder):
    """The convolutions of one of `DESIGNS`, with no linear layer after them."""

    def __init__(self, observation_space: spaces.Box, design: str = "nature") -> None:
        self.design = DESIGNS[design]
        if len(observation_space.shape) != 3:
            raise ValueError(f"CnnPolicy needs images, not {observation_space}: use MlpPolicy")
        channels, height, width = observation_space.shape
        convolutions, stages = [], list[nn.Module]()
        for depth, (out_channels, kernel, stride) in enumerate(self.design.convolutions, start=1):
            convolutions.append(nn.Conv2d(channels, out_channels, kernel, stride, int(self.design.residual)))
            channels, is_last = out_channels, depth == len(self.design.convolutions)
            if self.design.residual:
                stages.append(make_stage(channels, is_last))
                height, width = (math.ceil(size / (4 if is_last else 2)) for size in (height, width))
            else:
                stages.append(nn.ReLU(inplace=True))
                height, width = ((size - kernel) // stride + 1 for size in (height, width))
            if min(height, width) < 1:
                raise ValueError(
                    f"Images of shape {observation_space.shape} are too small for encoder={design!r}: "
                    "use MlpPolicy, or a features_extractor_class of your own"
                )
        super().__init__(observation_space, channels * height * width)
        self.convolutions = nn.ModuleList(convolutions)
        self.stages = nn.ModuleList(stages)
        self.norm = nn.LayerNorm(self.features_dim) if self.design.normalized else nn.Identity()
        self.patch_size = self.design.convolutions[0][2]

    def prepare(self, observations: Tensor) -> Tensor:
        first: Any = self.convolutions[0]
        dtype = first.weight.dtype
        # For one float32 image, rearranging the weights would cost more than patches save.
        is_lone = dtype is torch.float32 and not is_exporting() and len(observations) == 1
        stays_whole = is_lone or is_hooked(first)
        patches = (observations.contiguous() if stays_whole else to_patches(observations, self.patch_size)).to(dtype)
        if self.design.normalized:
            # A grid of the newest frame's pixels estimates the mean. Bytes were copied, so they can change in place.
            mean = observations[:, -1:, ::7, ::7].float().mean(dim=(2, 3), keepdim=True).to(patches.dtype)
            patches = patches.sub_(mean) if observations.dtype == torch.uint8 else patches - mean
        return patches

    def encode(self, prepared: Tensor, pixel_range: float) -> Tensor:
        first: Any
        first, *others = self.convolutions
        gain = (CENTRED_GAIN if self.design.normalized else 1.0) / pixel_range
        first_stage, *other_stages = self.stages
        features = first_stage(convolve_pixels(first, prepared, gain))
        for convolution, stage in zip(others, other_stages, strict=True):
            features = stage(convolution(features))
        return self.norm(features.flatten(1))

    def forward(self, observations: Tensor) -> Tensor:
        return self.encode(self.prepare(observations), 1.0)


class DictEncoder(Encoder):
    """Encodes each image of a Dict observation to 256 features, as SB3 does, and joins the other parts to them."""

    def __init__(self, observation_space: spaces.Dict, design: str = "nature", normalized_image: bool = False) -> None:
        if not isinstance(observation_space, spaces.Dict):
            raise ValueError(f"MultiInputPolicy needs Dict observations, not {observation_space}")
        super().__init__(observation_space, 1)
        self.parts = dict(observation_space.items())
        self.image_keys = [key for key, part in self.parts.items() if is_image_space(part, False, normalized_image)]
        images = [ImageEncoder(self.parts[key], design) for key in self.image_keys]  # type: ignore[arg-type]
        self.images: Any = nn.ModuleList(images)
        self.bottlenecks = nn.ModuleList(Linear(image.features_dim, 256) for image in images)
        self._features_dim = sum(
            256 if key in self.image_keys else int(get_flattened_obs_dim(part)) for key, part in self.parts.items()
        )

    def must_be_called(self) -> bool:
        return is_hooked(self) or any(map(is_hooked, self.images))

    def prepare(self, observations: dict[str, Tensor]) -> dict[str, Tensor]:
        encoders = dict(zip(self.image_keys, self.images, strict=True))
        return {
            key: encoders[key].prepare(observations[key])
            if key in encoders
            else preprocess(observations[key], part, normalize_images=False)
            for key, part in self.parts.items()
        }

    def encode(self, prepared: dict[str, Tensor], pixel_range: float) -> Tensor:
        return self._join(prepared, lambda image, pixels: image.encode(pixels, pixel_range))

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return self._join(observations, operator.call)

    def _join(self, parts: dict[str, Tensor], encode: Callable[[ImageEncoder, Tensor], Tensor]) -> Tensor:
        features = dict(parts)
        for key, image, bottleneck in zip(self.image_keys, self.images, self.bottlenecks, strict=True):
            features[key] = bottleneck(encode(image, parts[key])).relu().float()
        return torch.cat([features[key].flatten(1) for key in self.parts], dim=1)
