"""The primitives on torch's own kernels, for 2-D windows that do not overlap.

They stand in where no native kernels are built. Packing the switches would take longer than the
pooling, so these keep torch's int64 indices in their place: see `Switches.holding`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Geometry
from .reference import window_starts


def suits(x: Tensor, geometry: Geometry) -> bool:
    is_plain = type(x) is Tensor and not x.is_meta and x.is_floating_point() and x.numel() > 0
    return is_plain and x.dim() == 4 and geometry.dims == 2 and geometry.is_blockwise


def are_indices(switches: Tensor | None) -> bool:
    return switches is not None and switches.dtype == torch.int64


def max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    axes = map(geometry.along, range(2))
    ceil_mode = any((count - 1) * step + kernel > size for size, count, kernel, step, *_ in axes)
    x = x.contiguous(memory_format=_layout(channels_last))
    y, indices = F.max_pool2d_with_indices(
        x, geometry.kernel_size, geometry.stride, ceil_mode=ceil_mode
    )
    if channels_last and not x.is_cpu:  # for a window of -inf, CUDA's kernel names the first pixel
        rows, columns = (window_starts(geometry, axis, x.device) for axis in range(2))
        indices.clamp_(min=columns.add(rows, alpha=geometry.input_size[1]))
    return y, indices


def spread(x: Tensor, indices: Tensor, geometry: Geometry, channels_last: bool) -> Tensor:
    large = _empty(x, geometry.input_size, channels_last).zero_()
    axis, (out, at, values) = _flat(channels_last, large, indices, x)
    out.scatter_(axis, at, values)
    return large


def collect(x: Tensor, indices: Tensor, geometry: Geometry, channels_last: bool) -> Tensor:
    small = _empty(x, geometry.output_size, channels_last)
    axis, (out, at, values) = _flat(channels_last, small, indices, x)
    torch.gather(values, axis, at, out=out)
    return small


def _flat(channels_last: bool, *maps: Tensor) -> tuple[int, list[Tensor]]:
    """The axis of pixels, and the maps with their axes in memory order.

    On a CPU, scatter and gather along the last axis walk it innermost, whatever its stride.
    """
    axis = 1 if channels_last else 2
    return axis, [each.flatten(2).movedim(2, axis) for each in maps]


def _layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _empty(x: Tensor, size: tuple[int, ...], channels_last: bool) -> Tensor:
    shape = (*x.shape[:2], *size)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_layout(channels_last))
