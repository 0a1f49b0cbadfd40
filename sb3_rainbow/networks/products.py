"""A linear layer's matrix product, in the form that is fastest for its shape."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Numbers of weights.
LARGE_MATRIX, HUGE_MATRIX = 150_000, 1_000_000
LANES, BLOCKS = 64, 16
# MKL shares a float32 product of few rows badly between threads. Builds with MKL have oneDNN's convolutions too.
USES_MKL = torch.backends.mkl.is_available()


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """What `F.linear` gives."""
    if weight.numel() < LARGE_MATRIX or not weight.is_cpu or inputs.ndim != 2 or is_exporting():
        return F.linear(inputs, weight, bias)
    n_rows, width = inputs.shape
    # With many rows, transposing the result outweighs what the forms below save.
    if n_rows > width // 16:
        return F.linear(inputs, weight, bias)
    if weight.numel() >= HUGE_MATRIX and n_rows and weight.is_contiguous():
        if weight.dtype is torch.bfloat16 and n_rows == 1 and width % LANES == 0:
            return depthwise_product(inputs, weight) + bias
        if weight.dtype is torch.float32 and USES_MKL and len(weight) % BLOCKS == 0:
            return (blockwise_product if n_rows == 1 else pointwise_product)(inputs, weight) + bias
    if n_rows >= 16:
        # A CPU repacks a product's second factor on every call, so the weights go first.
        return torch.addmm(bias.unsqueeze(1), weight, inputs.T).T.contiguous()
    return F.linear(inputs, weight, bias)


def is_exporting() -> bool:
    """Whether a graph is being recorded, which must suit any batch size and runtime."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def depthwise_product(row: Tensor, weight: Tensor) -> Tensor:
    """``row @ weight.T`` as a depthwise convolution, which on a CPU is faster than torch's bfloat16 product.

    The weights are an image and the row is a filter as wide as it. Each channel sums every `LANES`-th term.
    """
    image = weight.view(1, len(weight), -1, LANES).permute(0, 3, 1, 2)
    filters = row.reshape(1, 1, -1, LANES).permute(3, 0, 1, 2)
    return F.conv2d(image, filters, groups=LANES).sum(dim=(1, 3))


def blockwise_product(row: Tensor, weight: Tensor) -> Tensor:
    """``row @ weight.T`` as a batch of products, which threads can share."""
    return torch.bmm(row.expand(BLOCKS, 1, -1), weight.unflatten(0, (BLOCKS, -1)).mT).view(1, -1)


def pointwise_product(rows: Tensor, weight: Tensor) -> Tensor:
    """``rows @ weight.T`` as a 1x1 convolution: each unit's weights are a pixel, and each row is a filter."""
    images = weight.unflatten(0, (BLOCKS, 1, -1)).permute(0, 3, 1, 2)
    return F.conv2d(images, rows[:, :, None, None]).transpose(0, 1).flatten(1).contiguous()


def rows_worth_a_pass(weight: Tensor) -> int:
    """The batch size from which a product costs more than an elementwise pass over the weights."""
    if weight.dtype is torch.bfloat16:
        return 128
    # Threads share a pass better than a product of few rows.
    return 32 if weight.numel() >= LARGE_MATRIX and torch.get_num_threads() > 1 else 64
