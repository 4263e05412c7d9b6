"""torch's 2x2 `MaxPool2d` and `MaxUnpool2d` on our kernels, with its int64 indices between them.

Code can edit indices without a trace, through `.data` or NumPy. So they are read whenever torch
would read them, in unpooling and in the pooling's backward pass.
"""

from typing import Any

import torch
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.fusion.groups import Extras, FusedGroup
from unpoolx.fusion.recognise import is_stock, pools_blocks
from unpoolx.ops.arguments import is_channels_last
from unpoolx.ops.fused.layers_library import can_fuse, kernels, needs_plain_backward
from unpoolx.ops.fused.setting import applies


class Pooling(FusedGroup):
    def __call__(self, x: Any, extras: Extras) -> Any:
        return self.as_stock(x, nchw=False)

    def as_stock(self, x: Any, nchw: bool) -> Any:
        (pool,) = self.layers
        if not can_fuse(x) or not pools_blocks(pool) or min(x.shape[2:]) < 2:
            return pool.forward(x)
        if pool.return_indices:
            return _PoolWithIndices.apply(x, pool.ceil_mode, nchw)
        return ops.max_pool2d(x, 2, ceil_mode=pool.ceil_mode)[0]


def match_pooling(layers: list[nn.Module]) -> Pooling | None:
    return Pooling(layers[:1]) if is_stock(layers[0], nn.MaxPool2d) else None


class _PoolWithIndices(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ceil_mode: bool, nchw: bool) -> tuple[Tensor, Tensor]:
        y, switches = ops.max_pool2d(x, 2, ceil_mode=ceil_mode)
        indices = indices_of(switches).contiguous() if nchw else indices_of(switches)
        ctx.save_for_backward(indices)
        ctx.set_materialize_grads(False)  # or the indices would get a gradient of zeros
        ctx.size, ctx.channels_last = switches.input_size, switches.channels_last
        return y, indices

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
        if grad is None:
            return None, None, None
        (indices,), (height, width) = ctx.saved_tensors, ctx.size
        if not needs_plain_backward(grad):
            switches = switches_of(indices, ctx.size, ctx.channels_last)
            if switches is not None:
                layout = torch.channels_last if ctx.channels_last else torch.contiguous_format
                return ops.max_unpool(grad.contiguous(memory_format=layout), switches), None, None
        planes = indices.shape[:2]
        zeros = grad.new_zeros(*planes, height * width)
        spread = zeros.scatter_add(2, indices.reshape(*planes, -1), grad.reshape(*planes, -1))
        return spread.view(*planes, height, width), None, None


def indices_of(switches: ops.Switches) -> Tensor:
    """torch's indices of a 2x2 pooling, in the layout of its values."""
    layout = *switches.input_size, switches.channels_last
    return kernels.unpack_indices.default(switches.packed, switches.shape, *layout)


def switches_of(indices: Tensor, size: tuple[int, ...], channels_last: bool) -> ops.Switches | None:
    """The switches for a map of `size`, unless an index lies outside its 2x2 block."""
    pooled = tuple(indices.shape[2:])
    if any(abs(full - 2 * count) > 1 for full, count in zip(size, pooled, strict=True)):
        return None
    packed = kernels.pack_indices.default(indices, *size, channels_last)
    if packed is None:
        return None
    geometry = ops.Geometry(size, pooled, (2, 2), (2, 2), (0, 0), (1, 1))
    return ops.Switches(packed, geometry, indices.shape[1], channels_last)


def unpool(layer: nn.MaxUnpool2d, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:
    """`layer`'s result, for an input that has passed `can_fuse`. Backward keeps only switches."""
    size = [2 * n for n in input.shape[2:]] if output_size is None else output_size
    if (
        pools_blocks(layer)
        and applies(indices)
        and (indices.dtype, indices.shape, indices.is_cpu) == (torch.int64, input.shape, True)
        and len(size) in (2, 4)
        and all(type(n) is int for n in size)
    ):
        switches = switches_of(indices, tuple(size[-2:]), is_channels_last(input))
        if switches is not None:
            return ops.max_unpool(input, switches)
    return layer.forward(input, indices, output_size)
