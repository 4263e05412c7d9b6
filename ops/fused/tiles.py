"""Convolution in transformed tiles on the CPU: Winograd's for 3x3, Fourier's for 5x5 to 13x13.

The kernels read their tiles straight from a pooled map, so its unpooling is never built. Skipping
its zeros instead would leave 2.25 of the 9 multiply-adds a cell at 3x3, and 12.25 of 49 at 7x7.
Tiles (6x6 and 24x24) leave 2.25 and 3.6, and serve dense convolutions too. Winograd's larger
F(6x6, 3x3) makes SegNet's step only 5% shorter, at five times the rounding error.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from .. import primitives
from ..arguments import is_channels_last
from ..geometry import Geometry
from ..torch_internals import assume_constant_result
from .layers_library import LIBRARY, needs_plain_backward, pixel_sum, takes_types
from .setting import applies, needs_grad

# How a stored value fills its 2x2 block; the numbers are those of csrc/fused/conv/kernels.h.
DENSE, SWITCH, ZERO, NEAREST = range(4)
KERNEL_SIZES = (3, 5, 7, 9, 11, 13)
MAX_FILTER_BYTES = 2**27  # of the transformed filters, which are most of the kernels' workspace

_ops: Any = torch.ops.unpoolx_conv


@assume_constant_result
def available() -> bool:
    """Whether the kernels can be used, building them first if need be."""
    return LIBRARY.load()


def takes(x: Tensor, *weights: Tensor | None) -> bool:
    """Whether the kernels may run now, on this batch and these weights."""
    return (
        applies(x, *weights)
        and x.dim() == 4
        and x.numel() > 0
        and all(t is None or t.device.type == "cpu" for t in (x, *weights))
        and takes_types(x, *weights)
    )


def suits(x: Tensor, weight: Tensor, bias: Tensor | None, size: tuple[int, ...]) -> bool:
    """Whether the kernels take this convolution to `size`, and are the faster way to do it."""
    if not takes(x, weight, bias):
        return False
    outputs, inputs, rows, columns = weight.shape
    if rows != columns or rows not in KERNEL_SIZES or inputs != x.shape[1] or outputs == 0:
        return False
    return pays(x.shape[0], inputs, outputs, rows, size, weight.element_size()) and available()


def pays(
    batch: int, inputs: int, outputs: int, kernel: int, size: tuple[int, ...], itemsize: int
) -> bool:
    """Whether tiles beat torch's convolution, by the multiply-adds that each is worth."""
    side, planes, products, transform = (6, 36, 36, 600) if kernel == 3 else (24, 580, 1160, 16000)
    step = side - kernel + 1
    tiles = batch * ((size[0] + step - 1) // step) * ((size[1] + step - 1) // step)
    # Channels are padded to whole vectors.
    wide_in, wide_out = (inputs + 15) // 16 * 16, (outputs + 15) // 16 * 16
    if planes * wide_in * wide_out * itemsize > MAX_FILTER_BYTES:
        return False
    per_tile = products * inputs * wide_out + transform * (wide_in + wide_out)
    tiled = tiles * per_tile + 2 * transform * inputs * wide_out + 4_000_000
    return tiled < batch * size[0] * size[1] * kernel * kernel * inputs * wide_out


def has_exact_results(x: Tensor, weight: Tensor) -> bool:
    """Whether a convolution that `suits` has a filter set by hand, or a patch of zeros.

    Summed directly these give exact counts and zeros, which tiles would round.
    """
    return _ops.has_exact_results(x, weight)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    size: tuple[int, ...],
    fill: int = DENSE,
    packed: Tensor | None = None,
    channels_last: bool = True,
    relu: bool = False,
) -> Tensor:
    """The size-keeping convolution of `x` filled up to `size`, in the layout asked for.

    `packed` holds the switches for `SWITCH`, in channels-last order.
    """
    arguments = x, weight, bias, packed, fill, size[0], size[1], channels_last
    if needs_grad(x, weight, bias):
        y = _Convolution.apply(*arguments)
        return y.relu_() if relu else y
    return _ops.forward(*arguments, relu)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        packed: Tensor | None,
        fill: int,
        height: int,
        width: int,
        channels_last: bool,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, packed)
        ctx.settings = fill, is_channels_last(x)
        return _ops.forward(x, weight, bias, packed, fill, height, width, channels_last, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, packed = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad[:3]
        fill, channels_last = ctx.settings
        if not torch.compiler.is_compiling() and needs_plain_backward(grad):
            x_grad, weight_grad = _plain_grads(grad, x, weight, packed, fill)
        else:
            x_grad, weight_grad = _ops.backward(
                grad, x, weight, packed, fill, channels_last, for_x, for_weight
            )
        return (
            x_grad if for_x else None,
            weight_grad if for_weight else None,
            _bias_grad(grad) if for_bias else None,
            *(None, None, None, None, None),
        )


def _bias_grad(grad: Tensor) -> Tensor:
    if grad.dtype != torch.bfloat16 or torch.compiler.is_compiling() or needs_plain_backward(grad):
        return grad.sum((0, 2, 3))
    return pixel_sum(grad)  # torch's sum of bfloat16 is slow, and rounded to it


def _plain_grads(
    grad: Tensor, x: Tensor, weight: Tensor, packed: Tensor | None, fill: int
) -> tuple[Tensor, Tensor]:
    padding, weight = weight.shape[-1] // 2, weight.to(x.dtype)
    x_grad = F.conv_transpose2d(grad, weight, padding=padding)
    if fill != DENSE:
        block = (1, 1) if fill == ZERO else (2, 2)
        blocks = Geometry(tuple(grad.shape[2:]), tuple(x.shape[2:]), block, (2, 2), (0, 0), (1, 1))
        x = primitives.spread(x, packed, blocks, True)
        x_grad = primitives.collect(x_grad, packed, blocks, True)
    return x_grad, conv2d_weight(x, weight.shape, grad, padding=padding)


def _empty(x: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def _fake_forward(x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
    *_, height, width, channels_last, _ = arguments
    return _empty(x, (x.shape[0], weight.shape[0], height, width), channels_last)


def _fake_backward(_: Tensor, x: Tensor, weight: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    channels_last, for_x, for_weight = arguments[-3:]
    return (
        _empty(x, x.shape, channels_last) if for_x else x.new_empty(0),
        torch.empty_like(weight) if for_weight else x.new_empty(0),
    )


torch.library.define(
    "unpoolx_conv::forward",
    "(Tensor x, Tensor weight, Tensor? bias, Tensor? packed, int fill, SymInt height, "
    "SymInt width, bool channels_last, bool relu) -> Tensor",
)
torch.library.define(
    "unpoolx_conv::backward",
    "(Tensor grad, Tensor x, Tensor weight, Tensor? packed, int fill, bool channels_last, "
    "bool for_x, bool for_weight) -> (Tensor, Tensor)",
)
torch.library.define("unpoolx_conv::has_exact_results", "(Tensor x, Tensor weight) -> bool")
torch.library.register_fake("unpoolx_conv::forward", _fake_forward)
torch.library.register_fake("unpoolx_conv::backward", _fake_backward)
