"""Stand-ins for `unpoolx.ops` and two layers, made of common operators, for use while exporting."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.deploy.windows import Blocks, Windows, depth_to_space, fitted, planes
from unpoolx.models.decoders.interpolation import Bilinear
from unpoolx.models.swwae import CLASSIFIER_GRID, SWWAE
from unpoolx.ops.arguments import Ints, per_axis
from unpoolx.ops.fused.setting import fusion


def max_pool2d(x: Tensor, *geometry: Any, **named: Any) -> tuple[Tensor, Windows]:
    windows = Windows(x, *geometry, **named)
    if (windows.kernel, windows.stride, windows.dilation) == ((2, 2), (2, 2), (1, 1)):
        before, after = windows.margins[::2], windows.margins[1::2]
        if all(type(margin) is int for margin in before) and before == (0, 0):
            windows = Blocks(x, 2, ceil_mode=any(after))
    return windows.maxima(), windows


def max_unpool(y: Tensor, switches: Windows, reduce: str = "sum") -> Tensor:
    x = switches.unpool(y)
    return x if reduce == "sum" else x / switches.write(switches.chosen()).clamp(min=1)


def pool_at(x: Tensor, switches: Windows) -> Tensor:
    return switches.as_maps((switches.read(x) * switches.chosen()).sum(1, keepdim=True))


def unpool_conv2d(
    y: Tensor, switches: Windows, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    return F.conv2d(switches.unpool(y), weight, bias, padding="same")


def zero_unpool(x: Tensor, factor: Ints, output_size: Any = None) -> Tensor:
    rows, columns = per_axis(factor, 2, "factor")
    if rows == columns:
        x = depth_to_space(F.pad(x, (0, 0, 0, 0, 0, (rows**2 - 1) * x.shape[1])), rows)
    else:
        ones, extra = torch.ones(x.shape[1], 1, 1, 1), (rows - 1, columns - 1)
        x = F.conv_transpose2d(x, ones, None, (rows, columns), 0, extra, len(ones))
    return x if output_size is None else fitted(x, output_size[-2:])


def nearest_unpool(x: Tensor, factor: Ints, output_size: Any = None) -> Tensor:
    x = F.interpolate(x, scale_factor=per_axis(factor, 2, "factor"))
    return x if output_size is None else fitted(x, output_size[-2:])


def zero_pool(x: Tensor, factor: Ints, output_size: Any = None) -> Tensor:
    x = F.max_pool2d(x, 1, per_axis(factor, 2, "factor"))
    return x if output_size is None else x[..., : output_size[-2], : output_size[-1]]


def avg_unpool(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    output_size: Any = None,
) -> Tensor:
    kernel = per_axis(kernel_size, 2, "kernel_size")
    steps = per_axis(stride or kernel, 2, "stride")
    pads = per_axis(0 if isinstance(padding, str) else padding, 2, "padding", 0)
    if output_size is None:
        spans = steps if padding == "same" else [kernel[a] - 2 * pads[a] for a in (0, 1)]
        output_size = [(x.shape[2 + a] - 1) * steps[a] + spans[a] for a in (0, 1)]
    windows = Windows(fitted(x, output_size[-2:]), kernel, steps, padding, 1, ceil_mode)
    counted = windows.margins if padding == "same" else (pads[1], pads[1], pads[0], pads[0])
    ones = F.pad(windows.ones(), counted, value=float(count_include_pad))
    counts = Windows(ones, kernel, steps, ceil_mode=ceil_mode).read(ones).sum(1, keepdim=True)
    shares = planes(x / counts[..., : x.shape[2], : x.shape[3]])
    return windows.write(shares * torch.ones(windows.taps, 1, 1))


def soft_pool2d(
    x: Tensor, *geometry: Any, beta: float | Tensor = 100.0, **named: Any
) -> tuple[Tensor, ops.SoftSwitches]:
    """The position is the mean row and column, in taps, as the channels of N x C planes."""
    windows: Any = Windows(x, *geometry, **named)
    taps = windows.read(x)
    weights = windows.without_padding(taps * beta).softmax(1)
    position = F.conv2d(weights, _tap_places(windows))
    what = windows.as_maps((weights * taps).sum(1, keepdim=True))
    return what, ops.SoftSwitches(position, windows)


def soft_unpool(what: Tensor, where: Any) -> Tensor:
    position, windows = where.position, where.geometry
    shares = planes(what)
    for axis, places in enumerate(_tap_places(windows)):
        shares = shares * (1 - (position[:, axis : axis + 1] - places).abs()).relu()
    return windows.write(shares)


def _tap_places(windows: Windows) -> Tensor:
    """The row and the column of each tap, 2 x taps x 1 x 1."""
    places = torch.meshgrid(*(torch.arange(float(n)) for n in windows.kernel), indexing="ij")
    return torch.stack(places).view(2, -1, 1, 1)


def _bilinear_to_size(self: Bilinear, x: Tensor, size: tuple[int, ...]) -> Tensor:
    """`Bilinear.to_size` without its shortcut for a size that fits."""
    x = F.interpolate(x, scale_factor=self.factor, mode="bilinear")
    missing: Any = [torch.sym_max(size[axis] - x.shape[2 + axis], 0) for axis in (0, 1)]
    return F.pad(x, (0, missing[1], 0, missing[0]), mode="replicate")[..., : size[0], : size[1]]


def _swwae_logits(self: SWWAE, what: Tensor) -> Tensor:
    """`SWWAE._logits` with its adaptive pooling, which ONNX lacks, as two matrix products."""
    assert self.classifier is not None
    rows, columns = map(_averaging, what.shape[-2:], CLASSIFIER_GRID)
    return self.classifier((rows @ what @ columns.transpose(0, 1)).flatten(1))


def _averaging(size: int, cells: int) -> Tensor:
    """The cells x size matrix that averages each cell of a grid over what it overlaps."""
    starts = torch.arange(size).float() * cells - (torch.arange(cells)[:, None] * size).float()
    overlaps = (starts + cells).clamp(0, 1) * (size - starts).clamp(0, 1)
    return overlaps / overlaps.sum(1, keepdim=True)


STAND_INS: list[Callable[..., Any]] = [
    avg_unpool,
    max_pool2d,
    max_unpool,
    nearest_unpool,
    pool_at,
    soft_pool2d,
    soft_unpool,
    unpool_conv2d,
    zero_pool,
    zero_unpool,
]


@contextmanager
def portable(model: nn.Module) -> Iterator[None]:
    """Inside the block, and for the whole process, `model` runs on the stand-ins and unfused."""
    originals = {id(getattr(ops, each.__name__)): each for each in STAND_INS}
    # A layer's file may have imported an op by its name.
    kinds = {kind for layer in model.modules() for kind in type(layer).__mro__}
    files = {ops, *(sys.modules.get(kind.__module__, ops) for kind in kinds)}
    with ExitStack() as stack, fusion(False), torch.no_grad():
        for file in files:
            for name, value in list(vars(file).items()):
                if id(value) in originals:
                    stack.enter_context(patch.object(file, name, originals[id(value)]))
        stack.enter_context(patch.object(Bilinear, "to_size", _bilinear_to_size))
        stack.enter_context(patch.object(SWWAE, "_logits", _swwae_logits))
        yield
