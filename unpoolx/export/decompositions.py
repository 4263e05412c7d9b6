"""Our three ops, and a few of torch's, in operators that every runtime has: no indices or scatter.

Nothing here branches on a size, so that one graph serves all sizes.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from unpoolx.ops import one_hot, packing
from unpoolx.ops.geometry import Geometry

Flat = Sequence[int]  # a geometry, as the registered ops take it


def decompose(module: fx.GraphModule) -> None:
    """Point the graph's nodes at the functions below, which torch's next trace goes through.

    Unpooling takes its masks straight from the pooling, which a table of single ops could not
    arrange. Switches are packed into bytes only for a model that reads them itself.
    """
    ops, graph = torch.ops.unpoolx, module.graph
    for pool in graph.find_nodes(op="call_function", target=ops.max_pool.default):
        _split(pool)
    table = {
        ops.spread.default: spread,
        ops.collect.default: collect,
        torch.ops.aten.adaptive_avg_pool2d.default: adaptive_avg_pool2d,
        torch.ops.aten.flip.default: flip,
        torch.ops.aten.__rshift__.Scalar: right_shift,
        torch.ops.aten.bitwise_right_shift.Tensor: right_shift,
    }
    for node in graph.nodes:
        node.target = table.get(node.target, node.target)
    graph.eliminate_dead_code()
    module.recompile()


def _split(pool: Any) -> None:
    """Replace a pooling's node by one for its values and one for each form of its switches."""
    ops, graph, (x, flat, channels_last) = torch.ops.unpoolx, pool.graph, pool.args
    with graph.inserting_before(pool):  # a later layer may overwrite `x`
        values = graph.call_function(maxima, (x, flat))
        packed = graph.call_function(pack, (x, flat, channels_last))
        chosen = graph.call_function(first_maxima, (x, flat))
        masks = graph.call_function(block_masks, (x, values, flat))
    for part in list(pool.users):
        part.replace_all_uses_with((values, packed)[part.args[1]], propagate_meta=True)
    for user in list(packed.users):
        if user.target is ops.spread.default and _is_blocks(Geometry.from_flat(flat)):
            user.target, user.args = unpool_blocks, (user.args[0], masks, flat)
        elif user.target in (ops.spread.default, ops.collect.default):
            user.replace_input_with(packed, chosen)


def maxima(x: Tensor, flat: Flat) -> Tensor:
    geometry = Geometry.from_flat(flat)
    x = one_hot.padded(x, geometry, -math.inf)
    kernel, stride, dilation = geometry.kernel_size, geometry.stride, geometry.dilation
    if geometry.dims == 1:  # torch's max_pool1d would fix the length
        x = F.max_pool2d(x[:, :, None], (1, *kernel), (1, *stride), 0, (1, *dilation))[:, :, 0]
    else:
        x = (F.max_pool2d if geometry.dims == 2 else F.max_pool3d)(x, kernel, stride, 0, dilation)
    return one_hot.fitted(x, geometry.output_size)


def first_maxima(x: Tensor, flat: Flat) -> Tensor:
    """1 at each window's first maximum and 0 at its other taps, shaped as by `one_hot.read`."""
    geometry = Geometry.from_flat(flat)
    elements = torch.where(one_hot.is_padding(x, geometry), -math.inf, one_hot.read(x, geometry))
    ranked = (elements >= elements.amax(1, keepdim=True)).to(x.dtype) * (
        geometry.taps - _taps(geometry)
    )
    return (ranked >= ranked.amax(1, keepdim=True)).to(x.dtype)


def pack(x: Tensor, flat: Flat, channels_last: bool) -> Tensor:
    geometry = Geometry.from_flat(flat)
    offsets = (first_maxima(x, flat) * _taps(geometry)).sum(1)
    offsets = offsets.reshape(*x.shape[:2], *geometry.output_size)
    return packing.pack(offsets, geometry, channels_last)


def spread(y: Tensor, switches: Tensor | None, flat: Flat, channels_last: bool) -> Tensor:
    """`switches` are packed bytes, or the result of `first_maxima`."""
    geometry = Geometry.from_flat(flat)
    if switches is None and geometry.dims == 2 and _is_unpadded(geometry):
        rows, columns = geometry.stride
        if geometry.kernel_size == geometry.stride:
            x = F.interpolate(y, scale_factor=geometry.stride)
            return one_hot.fitted(x, geometry.input_size)
        if geometry.taps == 1 and rows == columns:
            elements = F.pad(y, (0, 0, 0, 0, 0, (rows**2 - 1) * y.shape[1]))
            return one_hot.fitted(depth_to_space(elements, rows), geometry.input_size)
    shares = one_hot.planes(y) * _weights(y, switches, geometry, channels_last)
    return one_hot.write(shares, geometry, y.shape[1])


def collect(x: Tensor, switches: Tensor | None, flat: Flat, channels_last: bool) -> Tensor:
    geometry = Geometry.from_flat(flat)
    if geometry.taps == 1 and switches is None:
        return maxima(x, flat)
    elements = one_hot.read(x, geometry) * _weights(x, switches, geometry, channels_last)
    return elements.sum(1).reshape(*x.shape[:2], *geometry.output_size)


def _weights(x: Tensor, switches: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    """1 at the taps that take part, else 0."""
    if switches is None:
        return x.new_ones(geometry.taps, *[1] * geometry.dims)
    if switches.is_floating_point():
        return switches.to(x.dtype)
    offsets = packing.unpack(switches.int(), x.shape[1], geometry, channels_last)
    return (one_hot.planes(offsets.float()) == _taps(geometry)).to(x.dtype)


def _taps(geometry: Geometry) -> Tensor:
    return torch.arange(float(geometry.taps)).view(-1, *[1] * geometry.dims)


def _is_unpadded(geometry: Geometry) -> bool:
    unpadded = all(isinstance(before, int) and before == 0 for before in geometry.padding)
    return unpadded and set(geometry.dilation) == {1}


def _is_blocks(geometry: Geometry) -> bool:
    """Whether the windows are 2x2 at stride 2, as in most models. They take far less work."""
    return geometry.kernel_size == geometry.stride == (2, 2) and _is_unpadded(geometry)


def block_masks(x: Tensor, pooled: Tensor, flat: Flat) -> list[Tensor]:
    """1 where a block's switch lies beyond its first one, two and three cells, else 0.

    That is where the maximum of those cells, which smaller poolings give, is below the block's.
    """
    first, top, left = (
        maxima(x, dataclasses.replace(Geometry.from_flat(flat), kernel_size=corner).flat())
        for corner in ((1, 1), (1, 2), (2, 1))
    )
    # No comparison, since phone runtimes have few operators on booleans.
    return [(pooled - so_far).clamp(0, 1).ceil() for so_far in (first, top, top.maximum(left))]


def unpool_blocks(y: Tensor, masks: list[Tensor], flat: Flat) -> Tensor:
    rest = [y, *(y * mask for mask in masks)]
    elements = [rest[0] - rest[1], rest[1] - rest[2], rest[2] - rest[3], rest[3]]
    return one_hot.fitted(depth_to_space(torch.cat(elements, 1), 2), flat[:2])


def depth_to_space(x: Tensor, factor: int) -> Tensor:
    """Interleave `factor` squared groups of channels, one for each cell of a block in turn."""
    if not torch.onnx.is_in_onnx_export():
        return F.pixel_shuffle(
            x.unflatten(1, (factor**2, -1)).transpose(1, 2).flatten(1, 2), factor
        )
    batch, channels, height, width = x.shape
    shape = (batch, channels // factor**2, height * factor, width * factor)
    order: dict[str, Any] = {"blocksize": factor, "mode": "DCR"}
    return torch.onnx.ops.symbolic("DepthToSpace", [x], order, dtype=x.dtype, shape=shape)


def adaptive_avg_pool2d(x: Tensor, output_size: Sequence[int]) -> Tensor:
    """As two matrix products. torch's decomposition gathers, and needs fixed sizes."""
    if all(isinstance(elements, int) and elements == 1 for elements in output_size):
        return x.mean((-2, -1), keepdim=True)
    rows, columns = (_averaging(x.shape[a], output_size[a]).to(x.dtype) for a in (-2, -1))
    return rows @ x @ columns.t()


def _averaging(size: int, elements: int) -> Tensor:
    """The cells x size matrix that averages each cell of a grid over what it overlaps."""
    starts = (torch.arange(size) * elements - torch.arange(elements)[:, None] * size).float()
    overlaps = (starts + elements).clamp(0, 1) * (size - starts).clamp(0, 1)
    return overlaps / overlaps.sum(1, keepdim=True)


def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Colours by single slices, as many converters refuse a negative step."""
    if list(dims) != [1] or not isinstance(x.shape[1], int) or x.shape[1] > 4:
        return x.flip(*dims)
    return torch.cat([x[:, k : k + 1] for k in reversed(range(x.shape[1]))], 1)


def right_shift(x: Tensor, bits: Tensor | int) -> Tensor:
    """Unpacking switches shifts bytes, for which torch.onnx gives the wrong type."""
    wide = torch.int32 if x.dtype == torch.uint8 else x.dtype
    return x.to(wide).bitwise_right_shift(torch.as_tensor(bits, dtype=wide)).to(x.dtype)
