"""The three primitives for small windows that do not overlap, in pointwise ops on strided slices.

`torch.compile` fuses these with the norm and activation around them, which it cannot do with a
kernel of ours. Without native kernels they also take far fewer steps than the reference.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Geometry
from .packing import pack, unpack
from .reference import accumulator, in_layout

MAX_BLOCK = 16  # cells from one window to the next; each tap is an op of its own


def suits(geometry: Geometry) -> bool:
    return geometry.is_blockwise and math.prod(geometry.stride) <= MAX_BLOCK


def max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    best, *others = _taps(x, geometry, lowest)
    offsets = torch.zeros_like(best, dtype=torch.uint8)
    for number, tap in enumerate(others, 1):
        wins = (tap > best) | tap.isnan()  # the first of equal maxima, but the last of NaNs
        best, offsets = torch.where(wins, tap, best), torch.where(wins, number, offsets)
    # Inductor stores what `as_strided` takes. Otherwise packing would read `x` a second time.
    offsets = offsets.as_strided(offsets.shape, offsets.stride())
    return in_layout(best, channels_last), pack(offsets, geometry, channels_last)


def spread(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    # Each spatial axis is followed by one that runs through the block.
    to_blocks = (slice(None),) * 2 + (slice(None), None) * geometry.dims
    numbers = _tap_numbers(geometry, x.device)
    chosen = numbers >= 0
    if packed is not None:
        chosen = numbers == unpack(packed, x.shape[1], geometry, channels_last)[to_blocks]
    covered = [count * step for count, step in zip(x.shape[2:], geometry.stride, strict=True)]
    large = torch.where(chosen, x[to_blocks], 0).reshape(*x.shape[:2], *covered)
    return in_layout(_resized(large, geometry.input_size, 0), channels_last)


def collect(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    taps = _taps(x, geometry, 0)
    if packed is not None:
        offsets = unpack(packed, x.shape[1], geometry, channels_last)
        taps = [torch.where(offsets == number, tap, 0) for number, tap in enumerate(taps)]
    return in_layout(sum(taps[1:], taps[0].to(accumulator(x.dtype))).to(x.dtype), channels_last)


def _taps(x: Tensor, geometry: Geometry, fill: float) -> list[Tensor]:
    """For each tap in row-major order, that cell of every window."""
    axes = list(zip(geometry.output_size, geometry.kernel_size, geometry.stride, strict=True))
    x = _resized(x, [(count - 1) * step + kernel for count, kernel, step in axes], fill)
    slices = [[slice(tap, None, step) for tap in range(kernel)] for _, kernel, step in axes]
    return [x[(slice(None), slice(None), *tap)] for tap in itertools.product(*slices)]


def _tap_numbers(geometry: Geometry, device: torch.device) -> Tensor:
    """The tap of each cell of a block, or a negative number between windows."""
    numbers = torch.arange(geometry.taps, dtype=torch.int8, device=device)
    numbers = _resized(numbers.reshape(geometry.kernel_size), geometry.stride, -1)
    return numbers[(None, slice(None)) * geometry.dims]


def _resized(x: Tensor, size: Sequence[int], fill: float) -> Tensor:
    """`x` cropped or padded at the end of its last axes."""
    x = x[(slice(None),) * (x.ndim - len(size)) + tuple(map(slice, size))]
    after = [wanted - found for wanted, found in zip(size, x.shape[-len(size) :], strict=True)]
    pads = [each for amount in reversed(after) for each in (0, amount)]
    return F.pad(x, pads, value=fill) if any(after) else x


class MaxPool(torch.autograd.Function):
    """For the compiler. Its own derivative of these ops would keep the input, not the switches."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, geometry: Geometry, channels_last: bool) -> Any:
        y, packed = max_pool(x, geometry, channels_last)
        ctx.save_for_backward(packed)
        ctx.settings = geometry, channels_last
        return y, packed

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> Any:
        return spread(grad, ctx.saved_tensors[0], *ctx.settings), None, None


class Linear(torch.autograd.Function):
    """`spread` or `collect`, each the other's derivative."""

    @staticmethod
    def forward(
        ctx: Any, spreads: bool, x: Tensor, packed: Any, geometry: Geometry, channels_last: bool
    ) -> Tensor:
        ctx.save_for_backward(packed)
        ctx.spreads, ctx.settings = spreads, (geometry, channels_last)
        return (spread if spreads else collect)(x, packed, geometry, channels_last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        adjoint = collect if ctx.spreads else spread
        return None, adjoint(grad, ctx.saved_tensors[0], *ctx.settings), None, None, None
