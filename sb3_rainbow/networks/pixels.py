"""What is done to images before their first convolution."""

import torch
from torch import Tensor, nn

from sb3_rainbow.networks.products import is_exporting

# As a share of the pixel range. It bounds the gain on pixels that hardly ever change.
SMALLEST_DEVIATION = 4 / 255
# The number of recent batches that the statistics mostly reflect.
REMEMBERED_BATCHES = 20


def to_patches(images: Tensor, size: int) -> Tensor:
    """`F.pixel_unshuffle` into channels-last memory, dropping the edge that a convolution would not reach."""
    _, channels, height, width = images.shape
    rows, columns = height // size, width // size
    blocks = images[:, :, : rows * size, : columns * size]
    if size * images.dtype.itemsize == 4 and not images.is_floating_point() and not is_exporting():
        # A patch's row moves as one 4-byte word, and in two steps, as torch vectorises plain float32 transposes only.
        words = blocks.contiguous().view(torch.float32).view(-1, channels, rows, size, columns)
        patches = words.transpose(2, 3).reshape(-1, channels * size, rows * columns).mT.flatten().view(images.dtype)
    else:
        patches = blocks.reshape(-1, channels, rows, size, columns, size).permute(0, 2, 4, 1, 3, 5)
    return patches.reshape(-1, rows, columns, channels * size * size).permute(0, 3, 1, 2)


def sum_squares(images: Tensor) -> Tensor:
    """The sum of each 2x2 square. Bytes become 16-bit integers, which is far faster than pooling them as floats."""
    images = images.to(torch.promote_types(images.dtype, torch.int16))
    rows = images[:, :, :-1:2] + images[:, :, 1::2]
    return rows[..., :-1:2] + rows[..., 1::2]


class Standardizer(nn.Module):
    """Halves images, and measures each pixel from its own mean in its own deviations, as patches.

    A fixed background vanishes, a score display fades, and a small ball stands out. Only `fit` changes the statistics.
    """

    mean: Tensor
    variance: Tensor
    gain: Tensor
    n_batches: Tensor

    def __init__(self, shape: tuple[int, ...], patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        blank = self._sums(torch.zeros(1, *shape))
        self.register_buffer("mean", blank)
        self.register_buffer("variance", blank.clone())
        self.register_buffer("gain", blank + 1 / 4)
        self.register_buffer("n_batches", torch.zeros(()))

    def forward(self, images: Tensor) -> Tensor:
        """Once fitted, a deviation comes out as large as the pixel range."""
        return self._sums(images).sub_(self.mean).mul_(self.gain)

    @torch.no_grad()
    def fit(self, images: Tensor, pixel_range: float) -> None:
        """Move the running statistics towards those of a batch."""
        sums, share = self._sums(images), 1 / self.n_batches.add_(1).clamp_max(REMEMBERED_BATCHES)
        self.mean.lerp_(sums.mean(dim=0), share)
        self.variance.lerp_(sums.sub_(self.mean).square_().mean(dim=0), share)
        self.gain.copy_((self.variance / pixel_range**2 + (4 * SMALLEST_DEVIATION) ** 2).rsqrt())

    def _sums(self, images: Tensor) -> Tensor:
        return to_patches(sum_squares(images), self.patch_size).float()
