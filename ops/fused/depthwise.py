"""The transposed convolution of the learned decoders, with a quicker gradient of its taps.

On the CPU, torch takes several times longer over that gradient than over the rest of a
depthwise layer. In a half type the whole layer takes it ten times as long as in float32.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from . import tiles
from .layers_library import is_under_cpu_autocast, needs_plain_backward
from .setting import needs_grad


def conv_transpose2d(
    x: Tensor, taps: Tensor, bias: Tensor | None, stride: Any, padding: Any, *more: Any
) -> Tensor:
    """`torch.nn.functional.conv_transpose2d`, given all its arguments, and pairs as pairs."""
    extra, groups, dilation = more
    if is_under_cpu_autocast(x) and groups == x.shape[-3] and taps.dtype == torch.float32:
        with torch.autocast("cpu", enabled=False):
            y = conv_transpose2d(x.float(), taps, bias, stride, padding, *more)
        return y.to(torch.get_autocast_dtype("cpu"))
    if (
        not torch.compiler.is_compiling()
        and needs_grad(taps)
        and tiles.takes(x, taps)
        and taps.shape == (x.shape[1], 1, taps.shape[2], taps.shape[2])
        and (bias is None and groups == x.shape[1] and dilation == (1, 1))
        and (stride[0] == stride[1] and padding == extra == [0, 0])
        and tiles.available()
    ):
        return _Depthwise.apply(x, taps, stride[0], 0)
    return F.conv_transpose2d(x, taps, bias, stride, padding, *more)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, stride: int, padding: int) -> Tensor:
        ctx.save_for_backward(x, taps)
        ctx.settings = stride, padding
        return F.conv_transpose2d(x, taps, None, stride, padding, groups=len(taps))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        x, taps = ctx.saved_tensors
        stride, padding = ctx.settings
        x_grad = None
        if ctx.needs_input_grad[0]:
            x_grad = F.conv2d(grad, taps, None, stride, padding, groups=len(taps))
        if needs_plain_backward(grad):
            taps_grad = conv2d_weight(grad, taps.shape, x, stride, padding, groups=len(taps))
        else:
            taps_grad = torch.ops.unpoolx_conv.taps_grad(grad, x, taps.shape[-1], stride, padding)
        return x_grad, taps_grad, None, None


torch.library.define(
    "unpoolx_conv::taps_grad",
    "(Tensor grad, Tensor x, int size, int stride, int padding) -> Tensor",
)
