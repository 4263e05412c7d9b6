"""DySample: Liu, Lu, Fu and Cao, ICCV 2023, in its plain form, whose offsets have a fixed scale."""

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from unpoolx import ops
from unpoolx.models import sizing
from unpoolx.models.decoders.base import Decoder
from unpoolx.ops.arguments import is_channels_last
from unpoolx.ops.reference import accumulator, in_layout
from unpoolx.registry import register

GROUPS = 4  # of channels, each with its own points; fewer where this does not divide them
SCOPE = 0.25  # input pixels for a unit of offset


@register("decoder", "dysample")
class DySample(Decoder):
    """Bilinear interpolation at points that a 1x1 convolution moves. It starts near `bilinear`."""

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__(channels, factor)
        self.groups = max(count for count in range(1, GROUPS + 1) if channels % count == 0)
        self.offsets = nn.Conv2d(channels, self.groups * 2 * factor**2, 1)
        nn.init.normal_(self.offsets.weight, std=0.001)
        nn.init.zeros_(self.offsets.get_parameter("bias"))

    def forward(self, x: Tensor, switches: ops.Switches) -> Tensor:
        offsets = sizing.fit_to(F.pixel_shuffle(self.offsets(x), self.factor), switches.input_size)
        return _resampled(x, offsets, self.factor, self.groups)


@fx.wrap
def _resampled(x: Tensor, offsets: Tensor, factor: int, groups: int) -> Tensor:
    """`x` at the centres of the output's pixels, which each group moves by its two `offsets`."""
    (batch, channels, rows, columns), (height, width) = x.shape, offsets.shape[2:]
    wide = accumulator(x.dtype)  # half precision cannot tell neighbouring points apart
    across, down = offsets.to(wide).reshape(batch * groups, 2, height, width).unbind(1)
    across = (_centres(width, factor, across) + SCOPE * across) / columns
    down = (_centres(height, factor, down)[:, None] + SCOPE * down) / rows
    grid = torch.stack([across, down], -1) * 2 - 1
    maps = x.to(wide).reshape(batch * groups, channels // groups, rows, columns)
    y = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    return in_layout(y.reshape(batch, channels, height, width).to(x.dtype), is_channels_last(x))


def _centres(count: int, factor: int, like: Tensor) -> Tensor:
    """Of the output's pixels, in input pixels from the map's edge."""
    return (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5) / factor
