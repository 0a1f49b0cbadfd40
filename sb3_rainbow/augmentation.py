"""Random shifts of replayed images (Kostrikov et al. 2021)."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from sb3_rainbow.observations import has_images


def shift(images: Tensor, offsets: Tensor, limit: int) -> Tensor:
    """Read each image [B, C, H, W] from its ``offsets`` [2, B] down and to the right, repeating the edges."""
    batch, channels, height, width = images.shape
    edge = (batch, channels, height, limit)
    padded = torch.cat((images[..., :1].expand(edge), images, images[..., -1:].expand(edge)), dim=3)
    down, right = offsets.view(2, batch, 1, 1)
    rows = (torch.arange(height, device=images.device) + down).clamp_(0, height - 1)
    planes = torch.arange(batch * channels, device=images.device).view(batch, channels, 1)
    starts = (planes * height + rows) * (width + 2 * limit) + (right + limit)
    # Whole rows are copied at once, out of a view of every run of `width` pixels.
    return padded.flatten().unfold(0, width, 1).index_select(0, starts.flatten()).view(images.shape)


def shift_images(observations: Any, space: spaces.Space, limit: int) -> Any:
    """Shift each image in a batch of observations by up to ``limit`` pixels each way, all its channels alike."""
    if isinstance(space, spaces.Dict):
        return {key: shift_images(observations[key], part, limit) for key, part in space.items()}
    if not has_images(space):
        return observations
    offsets = torch.randint(-limit, limit + 1, (2, len(observations)), device=observations.device)
    return shift(observations, offsets, limit)
