"""The transposed convolution of the learned decoders."""

from collections.abc import Sequence

from torch import Tensor

from unpoolx import ops
from unpoolx.ops.fused import tiled_transpose


def enlarge_inside_rim(
    x: Tensor, weight: Tensor, factor: int, groups: int, size: Sequence[int]
) -> Tensor:
    """`size` cells of a centred transposed convolution, from where `x`'s rim of one cell ends."""
    if groups == 1 and tiled_transpose.suits(x, weight, factor):
        y, margin = tiled_transpose.conv_transpose2d(x, weight, factor), factor
    else:
        taps = weight.shape[-1]
        whole = ((x.shape[-2] - 1) * factor + taps, (x.shape[-1] - 1) * factor + taps)
        y = ops.conv_transpose(x, weight, None, factor, whole, groups)
        margin = factor + (taps - factor) // 2
    return y[..., margin : margin + size[0], margin : margin + size[1]]
