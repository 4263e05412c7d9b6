"""Unpooling without switches: zero-fill, nearest and average."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import eager, primitives
from .arguments import Ints, is_batched, is_channels_last, per_axis, shape_of, spatial_size
from .geometry import MAX_WINDOW, Geometry, pooling_geometry
from .reference import accumulator, window_starts

_Primitive = Callable[[Tensor, Tensor | None, Geometry, bool], Tensor]


def zero_unpool(x: Tensor, factor: Ints, output_size: Ints | None = None) -> Tensor:
    """Put each value in the first cell of a block of zeros.

    An int `factor` enlarges every axis after N and C; a tuple enlarges that many trailing axes.
    `output_size` may be any size that pooling by `factor` turns into that of `x`, in floor or ceil
    mode: the last block is cut short, or zeros follow it.
    """
    return _fill_blocks(x, factor, output_size, whole_block=False)


def nearest_unpool(x: Tensor, factor: Ints, output_size: Ints | None = None) -> Tensor:
    """Copy each value to every cell of its block. The arguments are those of `zero_unpool`."""
    return _fill_blocks(x, factor, output_size, whole_block=True)


def zero_pool(x: Tensor, factor: Ints, output_size: Ints | None = None) -> Tensor:
    """The first cell of each block: the inverse and the adjoint of `zero_unpool`.

    A last block that is cut short counts, unless `output_size` is the size without it.
    """
    geometry = _first_elements(shape_of(x), factor, output_size)
    return _on_trailing_axes(primitives.collect, x, geometry, geometry.output_size)


def avg_unpool(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    output_size: Ints | None = None,
) -> Tensor:
    """Share each value evenly among the cells of its window: the gradient of average pooling.

    The arguments are those of `torch.nn.functional.avg_pool2d`, and `padding` may be "same". An
    int `kernel_size` stands for every axis after N and C; a tuple for that many trailing axes.
    `output_size` is the size before pooling; by default, the one that the windows fill exactly.
    """
    shape = shape_of(x)
    if not x.is_floating_point():
        raise TypeError(f"avg_unpool divides, so it takes floating-point tensors; got {x.dtype}")
    geometry = _averaged_windows(shape, kernel_size, stride, padding, ceil_mode, output_size)
    if count_include_pad and not ceil_mode:
        shares = x / geometry.taps
    else:
        counts = _elements_counted(geometry, count_include_pad, padding == "same", x.device)
        shares = (x / counts.to(accumulator(x.dtype))).to(x.dtype)
    return _on_trailing_axes(primitives.spread, shares, geometry, geometry.input_size)


def _remembered(work_out: Callable[..., Geometry]) -> Callable[..., Geometry]:
    """Checking the arguments anew would take longer than the op on a small tensor."""
    cached = functools.lru_cache(maxsize=1024, typed=True)(work_out)

    def geometry(*arguments: Any) -> Geometry:
        if not torch.compiler.is_compiling():
            try:
                return cached(*arguments)
            except TypeError:  # lists and symbolic sizes have no hash; other mistakes recur below
                pass
        return work_out(*arguments)

    return geometry


@_remembered
def _averaged_windows(
    shape: tuple[int, ...],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints | str,
    ceil_mode: bool,
    output_size: Ints | None,
) -> Geometry:
    kernels = _factors(shape, kernel_size, "kernel_size")
    dims = len(kernels)
    is_batched(shape, dims)
    small = shape[-dims:]
    strides = kernels if stride is None else per_axis(stride, dims, "stride")
    if output_size is not None:
        large = spatial_size(output_size, dims, "output_size")
    elif padding == "same":
        large = tuple([small[axis] * strides[axis] for axis in range(dims)])
    else:
        pads = per_axis(0 if isinstance(padding, str) else padding, dims, "padding", minimum=0)
        large = tuple([(small[a] - 1) * strides[a] + kernels[a] - 2 * pads[a] for a in range(dims)])
    geometry = pooling_geometry(large, kernels, strides, padding, 1, ceil_mode)
    if geometry.output_size != small:
        raise ValueError(
            f"this pooling turns output_size {large} into {geometry.output_size}, "
            f"but the values have size {small}"
        )
    return geometry


def _elements_counted(
    geometry: Geometry, count_include_pad: bool, same: bool, device: torch.device
) -> Tensor:
    """What average pooling divides each window's sum by. A ceil-mode overhang never counts."""
    counts = torch.ones((), dtype=torch.int64, device=device)
    for axis in range(geometry.dims):
        size, _, kernel, _, padding, _ = geometry.along(axis)
        before, after = (padding, padding + same) if count_include_pad else (0, 0)
        starts = window_starts(geometry, axis, device)
        counts = counts * ((starts + kernel).clamp(max=size + after) - starts.clamp(min=-before))
    return counts


def _fill_blocks(x: Tensor, factor: Ints, output_size: Ints | None, whole_block: bool) -> Tensor:
    geometry = _blocks(shape_of(x), factor, output_size, whole_block)
    return _on_trailing_axes(primitives.spread, x, geometry, geometry.input_size)


@_remembered
def _blocks(
    shape: tuple[int, ...], factor: Ints, output_size: Ints | None, whole_block: bool
) -> Geometry:
    factors = _factors(shape, factor)
    dims = len(factors)
    small = shape[-dims:]
    if output_size is None:
        large = tuple([size * step for size, step in zip(small, factors, strict=True)])
    else:
        large = spatial_size(output_size, dims, "output_size")
        _check_blocks(small, large, factors)
    ones = (1,) * dims
    return Geometry(large, small, factors if whole_block else ones, factors, (0,) * dims, ones)


@_remembered
def _first_elements(shape: tuple[int, ...], factor: Ints, output_size: Ints | None) -> Geometry:
    factors = _factors(shape, factor)
    dims = len(factors)
    large = shape[-dims:]
    small = tuple([(size + step - 1) // step for size, step in zip(large, factors, strict=True)])
    if output_size is not None:
        small = spatial_size(output_size, dims, "output_size")
        _check_blocks(small, large, factors)
    return Geometry(large, small, (1,) * dims, factors, (0,) * dims, (1,) * dims)


def _factors(shape: tuple[int, ...], factor: Ints, name: str = "factor") -> tuple[int, ...]:
    dims = len(factor) if isinstance(factor, (tuple, list)) else len(shape) - 2
    if not 1 <= dims <= len(shape):
        raise ValueError(
            f"{name} {factor} does not fit the shape {shape}: an int stands for every axis after "
            "N and C, a tuple for that many trailing axes"
        )
    factors = per_axis(factor, dims, name)
    if math.prod(factors) > MAX_WINDOW:
        raise ValueError(f"a block is limited to {MAX_WINDOW} cells, got {name} {factor}")
    return factors


def _check_blocks(small: tuple[int, ...], large: tuple[int, ...], factors: tuple[int, ...]) -> None:
    for count, size, step in zip(small, large, factors, strict=True):
        least, most = (count - 1) * step + 1, (count + 1) * step - 1
        if size < least or size > most:
            raise ValueError(
                f"the sizes {small} and {large} do not match at factor {factors}: "
                f"{count} blocks of {step} make a size from {least} to {most}, not {size}"
            )


def _on_trailing_axes(
    primitive: _Primitive, x: Tensor, geometry: Geometry, size: tuple[int, ...]
) -> Tensor:
    """Apply a primitive, which takes (N, C, *spatial), whatever axes lead the spatial ones."""
    if not torch.compiler.is_compiling():
        if (y := eager.at_windows(primitive is primitives.spread, x, geometry)) is not None:
            return y
        eager.enable(x)
    dims = geometry.dims
    if dims > 3:
        # The kernels take three axes. Without switches, axes are independent and can take turns.
        outer = Geometry(*[field[:-3] for field in geometry.fields()])
        inner = Geometry(*[field[-3:] for field in geometry.fields()])
        x = _on_trailing_axes(primitive, x, inner, size[-3:]).flatten(-3)
        done = (math.prod(size[-3:]),)
        x = _on_trailing_axes(primitive, x, _joined(outer, _untouched(done)), size[:-3] + done)
        return x.unflatten(-1, size[-3:])
    if x.dim() == dims + 2:
        return primitive(x, None, geometry, is_channels_last(x))
    shape = shape_of(x)
    leading = shape[: len(shape) - dims]
    if len(leading) > 2 and len(shape) <= 5 and is_channels_last(x):
        return primitive(x, None, _joined(_untouched(leading[2:]), geometry), True)
    planes = x.reshape(1, math.prod(leading), *shape[-dims:])
    return primitive(planes, None, geometry, is_channels_last(planes)).reshape(*leading, *size)


def _untouched(size: tuple[int, ...]) -> Geometry:
    """Windows of one cell, which leave these axes as they are."""
    ones = (1,) * len(size)
    return Geometry(size, size, ones, ones, (0,) * len(size), ones)


def _joined(first: Geometry, second: Geometry) -> Geometry:
    return Geometry(*[a + b for a, b in zip(first.fields(), second.fields(), strict=True)])
