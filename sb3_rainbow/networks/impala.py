"""IMPALA's residual stages (Espeholt et al. 2018), with spectral norm as in Beyond The Rainbow (Clark et al. 2025)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FIRST_ITERATIONS = 30


class SpectralConvolution(nn.Conv2d):
    """A 3x3 convolution whose weight is divided by its largest singular value (Miyato et al. 2018).

    torch's own follows `module.training` and needs one precision. Here each pass that learns refines the estimate.
    """

    direction: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)
        self.register_buffer("direction", torch.randn(channels))
        for _ in range(FIRST_ITERATIONS):
            self._refine(self.weight.flatten(1))

    def normalized_weight(self) -> Tensor:
        matrix = self.weight.flatten(1).float()
        if matrix.requires_grad and torch.is_grad_enabled():
            self._refine(matrix)
        # A copy, as the next pass changes the direction in place, perhaps before this one's backward.
        return self.weight / (self.direction.clone() @ matrix).norm()

    def forward(self, inputs: Tensor) -> Tensor:
        return F.conv2d(inputs, self.normalized_weight(), self.bias, padding=1)

    @torch.no_grad()
    def _refine(self, matrix: Tensor) -> None:
        self.direction.copy_(F.normalize(matrix @ (self.direction @ matrix), dim=0))


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.ReLU(), SpectralConvolution(channels), nn.ReLU(), SpectralConvolution(channels))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def make_stage(channels: int, is_last: bool) -> nn.Sequential:
    """What follows a stage's convolution. On 84 pixels, the last pool equals the paper's adaptive one to 6x6."""
    ending = (nn.ReLU(), nn.MaxPool2d(3, 2, 1)) if is_last else ()
    return nn.Sequential(nn.MaxPool2d(3, 2, 1), Residual(channels), Residual(channels), *ending)
