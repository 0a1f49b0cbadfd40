"""A linear layer's matrix product, in the form that is fastest for its shape."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Numbers of weights.
LARGE_MATRIX, HUGE_MATRIX = 1 << 17, 1 << 20
LANES = 64


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """What `F.linear` gives."""
    if weight.numel() < LARGE_MATRIX or not weight.is_cpu or inputs.ndim != 2:
        return F.linear(inputs, weight, bias)
    is_huge_bfloat16 = weight.dtype is torch.bfloat16 and weight.numel() >= HUGE_MATRIX
    if is_huge_bfloat16 and len(inputs) == 1 and weight.shape[1] % LANES == 0:
        return one_row_product(inputs, weight) + bias
    # A CPU repacks a product's second factor on every call, so the large one goes first.
    return torch.addmm(bias.unsqueeze(1), weight, inputs.T).T.contiguous()


def one_row_product(row: Tensor, weight: Tensor) -> Tensor:
    """``row @ weight.T`` as a depthwise convolution, which reads bfloat16 twice as fast as torch's product does.

    The weights are an image and the row is a filter as wide as it. Each channel sums every `LANES`-th term.
    """
    image = weight.view(1, len(weight), -1, LANES).permute(0, 3, 1, 2)
    filters = row.reshape(1, 1, -1, LANES).permute(3, 0, 1, 2)
    return F.conv2d(image, filters, groups=LANES).sum(dim=(1, 3))


def rows_worth_a_pass(weight: Tensor) -> int:
    """The batch size from which a product costs more than an elementwise pass over the weights."""
    if weight.dtype is torch.bfloat16:
        return 128
    return 32 if weight.numel() >= LARGE_MATRIX else 64
