"""Size-keeping convolutions of plain and of upsampled maps, each in its fastest form."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..arguments import is_channels_last, shape_of
from ..max_pool import max_unpool
from ..switches import Switches
from ..upsample import nearest_unpool, zero_unpool
from . import strided, tiles
from .setting import applies, autocasts, needs_grad

_SMALL_MAP = 20480  # values; torch leaves oneDNN out up to here


def unpool_conv2d(
    y: Tensor, switches: Switches, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`conv2d(max_unpool(y, switches), weight, bias, padding="same")`, without the unpooled map.

    `y` is (N, C, H, W) or (C, H, W), and the result has its layout. `weight` is (out_channels, C,
    height, width). Backward keeps only `y`, the switches and the weight.
    """
    _check(y, switches, weight, bias)
    if y.dim() == 3:
        packed, channels = switches.packed.unsqueeze(0), switches.channels
        batch = Switches(packed, switches.geometry, channels, switches.channels_last)
        return unpool_conv2d(y.unsqueeze(0), batch, weight, bias).squeeze(0)
    size = switches.input_size
    if _pools_blocks(switches) and tiles.suits(y, weight, bias, size):
        packed = switches.in_layout(channels_last=True).packed
        return tiles.conv2d(y, weight, bias, size, tiles.SWITCH, packed, is_channels_last(y))
    return _recomputing(lambda y: max_unpool(y, switches), y, weight, bias)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    nchw: bool = False,
    exact: bool = False,
) -> Tensor:
    """`conv2d(x, weight, bias, padding="same")`, then ReLU if asked.

    The result has the faster layout, unless `nchw` asks not to leave the contiguous one. With
    `exact`, it has the exact zeros and counts of torch's, and NaN only where that has.
    """
    size = x.shape[-2:]
    if tiles.suits(x, weight, bias, size) and not (exact and tiles.has_exact_results(x, weight)):
        y = tiles.conv2d(x, weight, bias, size, channels_last=not nchw, relu=relu)
        # An infinity or NaN spoils its whole tile, in every channel.
        if not exact or y.detach()[:, 0].sum().isfinite():
            return y
    if not nchw and applies(x, weight, bias) and x.device.type == "cpu" and x.dim() == 4:
        x = x.contiguous(memory_format=_torch_layout(x, weight))
    y = _torch_conv2d(x, weight, bias)
    return y.relu_() if relu else y


def block_conv2d(
    x: Tensor,
    factor: int,
    size: tuple[int, ...],
    weight: Tensor,
    bias: Tensor | None,
    nearest: bool,
) -> Tensor:
    """The convolution, by an odd square kernel, of `nearest_unpool` or `zero_unpool` to `size`."""
    if not applies(x, weight, bias) or not _is_pooled_from(x, factor, size):
        large = (nearest_unpool if nearest else zero_unpool)(x, factor, size)
        return _torch_conv2d(large, weight, bias)
    if factor == 2 and tiles.suits(x, weight, bias, size):
        fill = tiles.NEAREST if nearest else tiles.ZERO
        return tiles.conv2d(x, weight, bias, size, fill, None, is_channels_last(x))
    return (strided.nearest_conv2d if nearest else strided.zero_conv2d)(
        x, factor, size, weight, bias
    )


def upsampled_conv2d(
    upsample: Callable[[Tensor], Tensor],
    x: Tensor,
    size: tuple[int, ...],
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """The convolution of `upsample(x)`, which enlarges `x` to `size`.

    Folding a bilinear or learned upsampling into the kernel saves no products at 3x3. At 7x7 it
    saves half, most of which the transposed convolution and the mending of four borders lose again.
    """
    if tiles.suits(x, weight, bias, size):
        large = upsample(x).to(x.dtype)  # autocast interpolates in float32
        return tiles.conv2d(large, weight, bias, size, channels_last=is_channels_last(x))
    return _recomputing(upsample, x, weight, bias)


def _recomputing(
    upsample: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """torch's convolution of a map that backward upsamples again."""

    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        return _torch_conv2d(upsample(x), weight, bias)

    if not applies(x, weight, bias) or not needs_grad(x, weight, bias):
        return convolve(x, weight)
    # The replay stops once the convolution has saved its inputs, which is before it runs.
    return checkpoint(convolve, x, weight, use_reentrant=False, preserve_rng_state=False)


def _torch_layout(x: Tensor, weight: Tensor) -> torch.memory_format:
    """Channels-last, which is faster on the CPU, unless that would break the ties of flat regions.

    Small maps and float64 go to a matrix product that, in channels-last, rounds equal patches
    differently from one cell to the next.
    """
    if weight.shape[-1] > 1 and (x.dtype == torch.float64 or x.numel() <= _SMALL_MAP):
        return torch.contiguous_format
    return torch.channels_last


def _torch_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows, columns = shape_of(weight)[2:]
    if rows % 2 and columns % 2:
        return F.conv2d(x, weight, bias, padding=(rows // 2, columns // 2))
    # What padding="same" does, without its warning: the odd cell goes at the end.
    x = F.pad(x, ((columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2))
    return F.conv2d(x, weight, bias)


def _pools_blocks(switches: Switches) -> bool:
    """Whether the windows are the 2x2 blocks of the map."""
    g = switches.geometry
    return (g.kernel_size, g.stride, g.padding, g.dilation) == ((2, 2), (2, 2), (0, 0), (1, 1))


def _is_pooled_from(x: Tensor, factor: int, size: tuple[int, ...]) -> bool:
    """Whether `x` is a batch of the size that pooling `size` gives, in floor or ceil mode."""
    return x.dim() == 4 and all(
        0 < (count - 1) * factor + 1 <= full < (count + 1) * factor
        for count, full in zip(x.shape[2:], size, strict=True)
    )


def _check(y: Tensor, switches: Switches, weight: Tensor, bias: Tensor | None) -> None:
    shape = shape_of(y)
    if not isinstance(switches, Switches) or shape != switches.shape or y.device != switches.device:
        max_unpool(y, switches)  # raises, and says which
    if switches.geometry.dims != 2:
        raise ValueError(
            f"unpool_conv2d takes the switches of max_pool2d, not of a {switches.geometry.dims}-D "
            "pooling; use max_unpool and then a convolution"
        )
    if not y.is_floating_point():
        raise TypeError(f"unpool_conv2d takes floating-point values, got {y.dtype}")
    filters = shape_of(weight)
    if len(filters) != 4 or filters[1] != switches.channels or 0 in filters:
        raise ValueError(
            f"for {switches.channels} channels, weight must be (out_channels, {switches.channels}, "
            f"height, width) and not empty; got shape {filters}"
        )
    if bias is not None and shape_of(bias) != filters[:1]:
        raise ValueError(f"bias must have shape ({filters[0]},), got {shape_of(bias)}")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.device != y.device:
            raise ValueError(f"the values are on {y.device} but {name} is on {tensor.device}")
        if tensor is not None and tensor.dtype != y.dtype and not autocasts(y):
            raise TypeError(f"the values are {y.dtype} but {name} is {tensor.dtype}; convert one")
