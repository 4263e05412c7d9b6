"""Max pooling with switches, its unpooling, and pooling at given switches."""

import math

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_exporting

from . import eager, primitives
from .arguments import Ints, is_batched, is_channels_last, shape_of
from .geometry import pooling_geometry
from .reference import accumulator
from .switches import Switches


def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Switches]:
    """`max_pool2d` for (N, C, L) or (C, L)."""
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Switches]:
    """The maximum of each window of an (N, C, H, W) or (C, H, W) tensor, and where it was.

    The arguments are those of `torch.nn.functional.max_pool2d`. `padding` may also be "valid" or
    "same", TensorFlow's rule: `ceil(size / stride)` windows, with any odd padding cell at the end.
    The first of equal maxima wins, and the last of NaNs. Backward keeps only the switches.
    """
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Switches]:
    """`max_pool2d` for (N, C, D, H, W) or (C, D, H, W)."""
    return _max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_unpool(y: Tensor, switches: Switches, reduce: str = "sum") -> Tensor:
    """Put each value where its switch points, in zeros of the size before pooling.

    Values of overlapping windows can meet in one cell. "sum" adds them, which makes unpooling
    exactly the gradient of pooling; "mean" averages them, which gives each maximum back.
    """
    if reduce not in ("sum", "mean"):
        raise ValueError(f'reduce must be "sum" or "mean", got {reduce!r}')
    if reduce == "sum" and not is_compiling():  # noqa: SIM102
        if (x := eager.at_switches(True, y, switches)) is not None:
            return x
    batch, packed, channels_last = _line_up(y, switches, pooled=True)
    where = packed, switches.geometry, channels_last
    if reduce == "mean" and switches.geometry.overlaps:
        whole = not (y.is_floating_point() or y.is_complex())
        wide = batch.to(torch.int64 if whole else accumulator(y.dtype))
        counts = primitives.spread(torch.ones_like(wide.real), *where).clamp(min=1)
        rounding = "floor" if whole else None
        x = primitives.spread(wide, *where).div(counts, rounding_mode=rounding).to(y.dtype)
    else:
        x = primitives.spread(batch, *where)
    return x if batch is y else x.squeeze(0)


def pool_at(x: Tensor, switches: Switches) -> Tensor:
    """The cells of `x` that the switches point to: the adjoint of `max_unpool`."""
    if not is_compiling() and (y := eager.at_switches(False, x, switches)) is not None:
        return y
    batch, packed, channels_last = _line_up(x, switches, pooled=False)
    y = primitives.collect(batch, packed, switches.geometry, channels_last)
    return y if batch is x else y.squeeze(0)


def _max_pool(
    dims: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints | str,
    dilation: Ints,
    ceil_mode: bool,
) -> tuple[Tensor, Switches]:
    if not is_compiling():
        if pooled := eager.max_pool(dims, x, kernel_size, stride, padding, dilation, ceil_mode):
            return pooled
        eager.enable(x)
    shape = shape_of(x)
    batch = x if is_batched(shape, dims) else x.unsqueeze(0)
    if x.dtype == torch.bool or x.dtype.is_complex:
        raise TypeError(f"max pooling takes floating-point or integer tensors, got {x.dtype}")
    geometry = pooling_geometry(shape[-dims:], kernel_size, stride, padding, dilation, ceil_mode)
    channels_last = is_channels_last(batch)
    if primitives.has_only_stock_kernels(x, geometry):
        y, indices = primitives.stock_max_pool(x, geometry, channels_last)
        return y, Switches.holding(indices, geometry, channels_last)
    y, packed = primitives.max_pool(batch, geometry, channels_last)
    if batch is not x:
        y, packed = y.squeeze(0), packed.squeeze(0)
    return y, Switches(packed, geometry, shape[-dims - 1], channels_last)


def _line_up(x: Tensor, switches: Switches, pooled: bool) -> tuple[Tensor, Tensor, bool]:
    """Check that `x` fits the switches. Returns both with a batch axis, and the layout of `x`."""
    if not isinstance(switches, Switches):
        raise TypeError(
            f"expected the Switches that pooling returned, got {type(switches).__name__}; "
            "Switches.from_indices converts flat indices"
        )
    shape, expected = shape_of(x), switches.shape
    dims = switches.geometry.dims
    if not pooled:
        expected = (*expected[:-dims], *switches.input_size)
    if shape != expected:
        raise ValueError(f"these switches are for a tensor of shape {expected}, got shape {shape}")
    if x.device != switches.device:
        raise ValueError(
            f"the tensor is on {x.device} but its switches are on {switches.device}; "
            "move them with switches.to(device)"
        )
    batch = x if is_batched(shape, dims) else x.unsqueeze(0)
    # A tensor with one cell a channel is in both layouts at once, and exports have no layouts.
    differs = is_channels_last(batch) != switches.channels_last and not is_exporting()
    differs = differs and math.prod(shape[-dims:]) > 1
    channels_last = not switches.channels_last if differs else switches.channels_last
    if switches.held_indices is not None and not (is_compiling() or torch.jit.is_tracing()):
        return batch, switches.held_indices, channels_last
    switches = switches.in_layout(channels_last)
    return batch, switches._samples(), switches.channels_last
