"""An upsampling and the convolution after it as one strided transposed convolution.

That is the same as a smaller convolution for each cell of a block (a sub-pixel convolution), and it
needs only torch's kernels, so it pays on every device. Kernels are odd and square.
"""

import torch.nn.functional as F
from torch import Tensor

from ..upsample import nearest_unpool


def zero_conv2d(
    x: Tensor, factor: int, size: tuple[int, ...], weight: Tensor, bias: Tensor | None
) -> Tensor:
    """After zero-fill: the same kernel, and 1 / factor² of the products."""
    kernel = weight.flip(2, 3).transpose(0, 1)
    return _transposed(x, kernel, bias, factor, weight.shape[-1] // 2, size)


def nearest_conv2d(
    x: Tensor, factor: int, size: tuple[int, ...], weight: Tensor, bias: Tensor | None
) -> Tensor:
    """After nearest unpooling: the kernel summed over a block, so factor - 1 wider."""
    channels, reach = weight.shape[1], weight.shape[-1] // 2
    block = weight.new_ones(channels, 1, factor, factor)
    kernel = F.conv_transpose2d(weight.flip(2, 3), block, groups=channels).transpose(0, 1)
    y = _transposed(x, kernel, bias, factor, reach, size)
    for axis in (2, 3):
        # That also saw the part of a last block that `size` cuts off: redo the cells in its reach.
        if reach and size[axis - 2] < x.shape[axis] * factor:
            first = max(size[axis - 2] - 2 * reach, 0) // factor
            strip_size = list(size)
            strip_size[axis - 2] -= first * factor
            strip = nearest_unpool(x.narrow(axis, first, x.shape[axis] - first), factor, strip_size)
            strip = F.conv2d(strip, weight, bias, padding=reach)
            depth = min(reach, size[axis - 2])
            y.narrow(axis, -depth, depth).copy_(strip.narrow(axis, -depth, depth))
    return y


def _transposed(
    x: Tensor, kernel: Tensor, bias: Tensor | None, factor: int, lead: int, size: tuple[int, ...]
) -> Tensor:
    """The `size` cells of a transposed convolution that follow the first `lead`."""
    rows, columns = (
        (full + factor - 1) // factor - count for full, count in zip(size, x.shape[2:], strict=True)
    )
    if rows or columns:  # what pooling in floor mode dropped
        x = F.pad(x, (0, columns, 0, rows))
    reached = [(count - 1) * factor + kernel.shape[-1] - 2 * lead for count in x.shape[2:]]
    extra = [max(full - length, 0) for full, length in zip(size, reached, strict=True)]
    y = F.conv_transpose2d(x, kernel, bias, factor, lead, extra)
    # Negative padding crops into a dense copy, in the same layout.
    surplus = (0, size[1] - y.shape[3], 0, size[0] - y.shape[2])
    return F.pad(y, surplus) if surplus[1] or surplus[3] else y
