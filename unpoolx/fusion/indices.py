"""torch's 2x2 `MaxPool2d` and `MaxUnpool2d` on our kernels, with its int64 indices between them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from unpoolx import ops
from unpoolx.fusion.recognise import is_stock, pools_blocks
from unpoolx.fusion.runs import Run, Side
from unpoolx.ops.fused.layers_library import can_fuse
from unpoolx.ops.fused.recompute import remember
from unpoolx.ops.torch_internals import version

_SWITCHES = WeakIdKeyDictionary()  # of the indices that were made here, with their version


class Pooling(Run):
    def __call__(self, x: Any, side: Side) -> Any:
        (pool,) = self.layers
        if not can_fuse(x) or not pools_blocks(pool) or min(x.shape[2:]) < 2:
            return pool.forward(x)
        return with_indices(pool, *ops.max_pool2d(x, 2, ceil_mode=pool.ceil_mode))


def match_pooling(layers: list[nn.Module]) -> Pooling | None:
    return Pooling(layers[:1]) if is_stock(layers[0], nn.MaxPool2d) else None


def with_indices(pool: nn.MaxPool2d, y: Tensor, switches: ops.Switches) -> Any:
    """What `pool` returns, from the maxima and the switches."""
    if not pool.return_indices:
        return y
    (_, channels, rows, columns), width = y.shape, switches.input_size[1]
    taps = torch.arange(256, device="cpu")[:, None] >> torch.arange(0, 8, 2, device="cpu") & 3
    steps = (taps // 2 * width + taps % 2).index_select(0, switches.packed.flatten().int())
    steps = steps.view(len(y), -1)[:, : channels * rows * columns]
    if switches.channels_last:
        steps = steps.unflatten(1, (rows, columns, channels)).movedim(3, 1)
    down, across = (torch.arange(0, 2 * count, 2, device="cpu") for count in (rows, columns))
    indices = steps.view(y.shape).add_(down[:, None] * width + across)
    return y, note_switches(indices, switches)


def note_switches(indices: Tensor, switches: ops.Switches | None) -> Tensor:
    if switches is not None and not indices.is_inference():  # which counts no changes
        _SWITCHES[indices] = switches, version(indices)
    return indices


def switches_of(indices: Any) -> ops.Switches | None:
    switches, noted = _SWITCHES.get(indices, (None, 0)) if type(indices) is Tensor else (None, 0)
    return switches if switches is not None and noted == version(indices) else None


def unpool(layer: nn.MaxUnpool2d, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:
    """`layer`'s result. Backward keeps only the switches, and the next layer recomputes the map."""
    switches = switches_of(indices)
    if switches is not None and pools_blocks(layer) and input.shape == indices.shape:
        doubled = [2 * side for side in input.shape[2:]]
        if tuple(doubled if output_size is None else output_size[-2:]) == switches.input_size:
            x = ops.max_unpool(input, switches)
            if x.requires_grad:  # a copy, since torch's layer lets its input be changed afterwards
                remember(x, lambda y: ops.max_unpool(y, switches), [input.detach().clone()])
            return x
    return layer.forward(input, indices, output_size)
