"""The three primitives in plain torch: the definition, and the backend of last resort.

Each takes an (N, C, *spatial) tensor and returns its result in the layout that `channels_last`
names, which is also the order of the switches in `packed`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Geometry
from .packing import pack, unpack


def max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    """The maximum of each window, and the packed switches."""
    elements = window_elements(geometry, x.device)
    inside = elements < math.prod(geometry.input_size)
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    windows = F.pad(x.flatten(2), (0, 1), value=0)[:, :, elements].masked_fill(~inside, lowest)

    # As in PyTorch, the first of equal maxima wins, but the last of NaNs.
    taps = torch.arange(geometry.taps, device=x.device, dtype=torch.int32)
    is_max = (windows == windows.amax(-1, keepdim=True)) & inside
    first_max = torch.where(is_max, taps, geometry.taps).amin(-1)
    last_nan = torch.where(windows.isnan(), taps, -1).amax(-1)
    offsets = torch.where(last_nan >= 0, last_nan, first_max).long()

    shape = (*x.shape[:2], *geometry.output_size)
    values = windows.gather(-1, offsets.unsqueeze(-1)).reshape(shape)
    return in_layout(values, channels_last), pack(offsets.reshape(shape), geometry, channels_last)


def spread(
    values: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool
) -> Tensor:
    """Add each value to the cell at its switch or, without switches, to its whole window."""
    elements = _chosen_elements(values, packed, geometry, channels_last)
    addends = values.flatten(2).to(accumulator(values.dtype)).unsqueeze(-1).expand_as(elements)
    total = addends.new_zeros(*values.shape[:2], math.prod(geometry.input_size) + 1)
    total = total.scatter_add(2, elements.flatten(2), addends.flatten(2))[:, :, :-1]
    return in_layout(total.unflatten(2, geometry.input_size).to(values.dtype), channels_last)


def collect(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    """The adjoint of `spread`: the cell at each switch or, without switches, each window's sum."""
    elements = _chosen_elements(x, packed, geometry, channels_last)
    taken = F.pad(x.flatten(2), (0, 1)).gather(2, elements.flatten(2)).reshape(elements.shape)
    total = taken.sum(-1, dtype=accumulator(x.dtype)).to(x.dtype)
    return in_layout(total.unflatten(2, geometry.output_size), channels_last)


def elements_at(offsets: Tensor, geometry: Geometry) -> Tensor:
    """The flat cell of its plane that each of the (..., *output_size) offsets points to.

    An offset that points to padding, or past its window, gets the index one past the last cell.
    """
    rest = offsets.long()
    elements, inside, step = torch.zeros_like(rest), rest < geometry.taps, 1
    for axis in reversed(range(geometry.dims)):
        size, _, kernel, _, _, dilation = geometry.along(axis)
        position = window_starts(geometry, axis, offsets.device) + rest % kernel * dilation
        elements = elements + position * step
        inside = inside & (position >= 0) & (position < size)
        rest, step = rest // kernel, step * size
    return torch.where(inside, elements, step)


def window_starts(geometry: Geometry, axis: int, device: torch.device) -> Tensor:
    """Each window's first position along `axis`, shaped to broadcast over `output_size`."""
    windows = torch.arange(geometry.output_size[axis], device=device)
    starts = windows * geometry.stride[axis] - geometry.padding[axis]
    return starts.reshape(-1, *[1] * (geometry.dims - 1 - axis))


def window_elements(geometry: Geometry, device: torch.device) -> Tensor:
    """`elements_at` for every tap of every window, shaped (windows, taps)."""
    taps = torch.arange(geometry.taps, device=device).reshape(-1, *[1] * geometry.dims)
    return elements_at(taps.expand(-1, *geometry.output_size), geometry).flatten(1).t()


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type that sums are kept in, so that each result is rounded once."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def in_layout(x: Tensor, channels_last: bool) -> Tensor:
    """A copy of `x` with exactly the strides that the native kernels give their results."""
    if channels_last:
        return x.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)
    return x.clone(memory_format=torch.contiguous_format)


def _chosen_elements(
    like: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool
) -> Tensor:
    """The cells that each window reads or writes, shaped (N, C, windows, 1 or taps)."""
    if packed is None:
        return window_elements(geometry, like.device).expand(*like.shape[:2], -1, -1)
    offsets = unpack(packed, like.shape[1], geometry, channels_last)
    return elements_at(offsets, geometry).flatten(2).unsqueeze(-1)
