"""A strided transposed convolution with a large kernel, in the tiles of `tiles`.

Each cell of an output block sees its own share of the taps. So the whole is a size-keeping
convolution of the small map, with a set of output channels for each cell.
"""

import torch.nn.functional as F
from torch import Tensor

from . import tiles


def suits(x: Tensor, weight: Tensor, stride: int) -> bool:
    """Whether tiles take this dense kernel, and it is large enough to gain from them."""
    if not tiles.takes(x, weight):
        return False
    inputs, outputs, taps, _ = weight.shape
    side = _blocks_reached(taps, stride)
    return (
        side in tiles.KERNEL_SIZES[1:]
        and inputs == x.shape[1]
        and tiles.pays(x.shape[0], inputs, stride**2 * outputs, side, x.shape[2:], weight.itemsize)
        and tiles.available()
    )


def conv_transpose2d(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Enlarge `x` by `stride`, as torch does with a padding of `(taps - stride) // 2`."""
    (batch, inputs, height, width), (_, outputs, taps, _) = x.shape, weight.shape
    side = _blocks_reached(taps, stride)
    before = side // 2 * stride - (taps - stride) // 2
    weight = F.pad(weight, (before, side * stride - taps - before) * 2)
    by_cell = weight.reshape(inputs, outputs, side, stride, side, stride).permute(3, 5, 1, 0, 2, 4)
    y = tiles.conv2d(x, by_cell.flip(4, 5).flatten(0, 2), None, (height, width))
    blocks = y.permute(0, 2, 3, 1).unflatten(3, (stride, stride, outputs)).transpose(2, 3)
    return blocks.reshape(batch, height * stride, width * stride, outputs).permute(0, 3, 1, 2)


def _blocks_reached(taps: int, stride: int) -> int:
    """Along one axis: a value's own block, and as many on either side."""
    overhang = (taps - stride + 1) // 2
    return 2 * ((overhang + stride - 1) // stride) + 1
