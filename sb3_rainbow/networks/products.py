"""A linear layer's matrix product, in the form that is fastest for its shape."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Numbers of weights.
MEDIUM_MATRIX, LARGE_MATRIX, HUGE_MATRIX = 35_000, 150_000, 1_000_000
MANY_ROWS, SHORTEST_SIDE = 256, 128
LANES, BLOCKS = 64, 16
# MKL shares a float32 product of few rows badly between threads. Builds with MKL have oneDNN's convolutions too.
USES_MKL = torch.backends.mkl.is_available()
# On AMD processors, oneDNN uses AVX-512 and MKL does not.
HAS_WIDE_CONVOLUTIONS = USES_MKL and torch.backends.cpu.get_cpu_capability() == "AVX512"


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """What `F.linear` gives."""
    if weight.numel() < MEDIUM_MATRIX or not weight.is_cpu or inputs.ndim != 2 or is_exporting():
        return F.linear(inputs, weight, bias)
    n_rows, width = inputs.shape
    is_bulky = n_rows >= MANY_ROWS and min(weight.shape) >= SHORTEST_SIDE
    if is_bulky and weight.dtype is torch.float32 and HAS_WIDE_CONVOLUTIONS:
        return pixelwise_affine(inputs, weight, bias)
    # With many rows, transposing the result outweighs what the forms below save.
    if weight.numel() < LARGE_MATRIX or n_rows > width // 16:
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


def pixelwise_affine(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` as a 1x1 convolution: each row is a pixel, and each unit's weights are a filter."""
    image = rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
    # Dilation changes nothing here, but without it torch hands a single thread's work back to MKL.
    return F.conv2d(image, weight[:, :, None, None], bias, dilation=2).permute(0, 2, 3, 1).flatten(0, 2)


def rows_worth_a_pass(weight: Tensor) -> int:
    """The batch size from which a product costs more than an elementwise pass over the weights."""
    if weight.dtype is torch.bfloat16:
        return 128
    # Threads share a pass better than a product of few rows.
    return 32 if weight.numel() >= LARGE_MATRIX and torch.get_num_threads() > 1 else 64
