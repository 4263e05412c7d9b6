"""Reads and writes the taps of pooling windows by convolutions, which every runtime has.

Exports use these in place of gather and scatter. They assume finite values, and never branch on a
size, so that one graph serves all sizes.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Geometry, span


def read(x: Tensor, geometry: Geometry) -> Tensor:
    """The cells of each window, as (N x C, taps, *output_size). Padding reads as 0."""
    taps = _convolve(padded(planes(x), geometry, 0), geometry, transposed=False)
    return fitted(taps, geometry.output_size)


def is_padding(like: Tensor, geometry: Geometry) -> Tensor:
    """Which taps are padding, as (1, taps, *output_size)."""
    return read(like.new_ones(1, 1, *geometry.input_size), geometry) < 0.5


def write(taps: Tensor, geometry: Geometry, channels: int) -> Tensor:
    """The adjoint of `read`."""
    x = _convolve(taps, geometry, transposed=True)
    x = fitted(x, geometry.input_size, geometry.padding)
    return x.reshape(-1, channels, *geometry.input_size)


def planes(x: Tensor) -> Tensor:
    """Each channel of each sample as a sample of its own."""
    return x.reshape(-1, 1, *x.shape[2:])


def padded(x: Tensor, geometry: Geometry, value: float) -> Tensor:
    """`x` with room for every window, and perhaps for one more."""
    margins = []
    for axis in range(geometry.dims):
        size, count, kernel, stride, before, dilation = geometry.along(axis)
        reach = span(kernel, dilation)
        # A constant margin can become the padding of the next operator.
        enough = (
            after
            for after in (0, before, reach - 1)
            if isinstance(after, int)
            and _surely((size + before + after - reach) // stride + 1 >= count)
        )
        margins.append((before, next(enough, reach - 1)))
    return _pad(x, margins, value)


def fitted(x: Tensor, size: Sequence[int], start: Sequence[int] | None = None) -> Tensor:
    """The part of `x` that has this size and start, filled up with zeros."""
    axes = zip(x.shape[2:], size, start or [0] * len(size), strict=True)
    return _pad(x, [(-first, first + wanted - present) for present, wanted, first in axes], 0)


def _pad(x: Tensor, margins: list[tuple[int, int]], value: float) -> Tensor:
    flat = [margin for pair in reversed(margins) for margin in pair]
    return x if all(_surely(n == 0) for n in flat) else F.pad(x, flat, value=value)


def _convolve(x: Tensor, geometry: Geometry, transposed: bool) -> Tensor:
    """By one kernel for each tap, which holds a single 1."""
    numbers = torch.arange(geometry.taps, device=x.device)
    one_hot = (numbers[:, None] == numbers).to(x.dtype).view(-1, 1, *geometry.kernel_size)
    zeros = [0] * geometry.dims
    return torch.convolution(
        x, one_hot, None, geometry.stride, zeros, geometry.dilation, transposed, zeros, 1
    )


def _surely(condition: bool) -> bool:
    """Whether it holds for all sizes. The import is here because it loads SymPy, slowly."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)
