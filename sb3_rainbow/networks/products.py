"""A linear layer's matrix product, in the form that is fastest for its shape."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Numbers of weights.
LARGE_MATRIX, HUGE_MATRIX = 150_000, 1_000_000
LANES = 64


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """What `F.linear` gives."""
    if weight.numel() >= LARGE_MATRIX and weight.is_cpu and inputs.ndim == 2 and not torch.compiler.is_exporting():
        n_rows, width = inputs.shape
        if n_rows == 1 and weight.dtype is torch.bfloat16 and weight.numel() >= HUGE_MATRIX and width % LANES == 0:
            return one_row_product(inputs, weight) + bias
        # A CPU repacks a product's second factor on every call, so the weights go first. That does not pay for a
        # handful of rows, nor for so many that transposing the result outweighs it.
        if 16 <= n_rows <= width // 16:
            return torch.addmm(bias.unsqueeze(1), weight, inputs.T).T.contiguous()
    return F.linear(inputs, weight, bias)


def one_row_product(row: Tensor, weight: Tensor) -> Tensor:
    """``row @ weight.T`` as a depthwise convolution, which on a CPU is faster than torch's bfloat16 product.

    The weights are an image and the row is a filter as wide as it. Each channel sums every `LANES`-th term.
    """
    image = weight.view(1, len(weight), -1, LANES).permute(0, 3, 1, 2)
    filters = row.reshape(1, 1, -1, LANES).permute(3, 0, 1, 2)
    return F.conv2d(image, filters, groups=LANES).sum(dim=(1, 3))


def rows_worth_a_pass(weight: Tensor) -> int:
    """The batch size from which a product costs more than an elementwise pass over the weights."""
    if weight.dtype is torch.bfloat16:
        return 128
    # Threads share a pass better than a product of few rows, as long as the weights stay in the cache.
    return 32 if LARGE_MATRIX <= weight.numel() < HUGE_MATRIX and torch.get_num_threads() > 1 else 64
