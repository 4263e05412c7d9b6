"""The decoders that spread a value to its surroundings, by fixed or by learned weights."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import fusion, ops
from unpoolx.models import sizing
from unpoolx.models.decoders.base import Decoder
from unpoolx.registry import register


@register("decoder", "bilinear")
class Bilinear(Decoder):
    recomputable = True  # `forward` changes nothing, so backward may call it rather than keep a map

    def forward(self, x: Tensor, switches: ops.Switches) -> Tensor:
        # Scale by the factor and then trim: scaling straight to an odd size would shift the grid.
        x = F.interpolate(x, scale_factor=self.factor, mode="bilinear")
        return sizing.fit_to(x, switches.input_size)


def bilinear_kernel(factor: int, size: int) -> Tensor:
    """The size x size kernel with which a transposed convolution interpolates by `factor`."""
    centre = (size - factor) // 2 + (factor - 1) / 2
    taps = (1 - (torch.arange(size) - centre).abs() / factor).clamp(min=0)
    return taps[:, None] * taps


@register("decoder", "transpose")
class Transpose(Decoder):
    """A learned depthwise transposed convolution, which starts as `Bilinear`."""

    dense: ClassVar[bool] = False
    recomputable = True

    def __init__(self, channels: int, factor: int, kernel_size: int | None = None) -> None:
        super().__init__(channels, factor)
        kernel = bilinear_kernel(factor, kernel_size or 2 * factor)
        mixing = torch.eye(channels) if self.dense else torch.ones(channels, 1)
        self.groups = 1 if self.dense else channels
        self.weight = nn.Parameter(mixing[:, :, None, None] * kernel)

    def forward(self, x: Tensor, switches: ops.Switches) -> Tensor:
        (height, width), factor = switches.input_size, self.factor
        # Repeating the edge keeps the border from fading, and fills what floor pooling dropped.
        rows, columns = ((side + factor - 1) // factor + 1 for side in (height, width))
        x = F.pad(x, (1, columns - x.shape[-1], 1, rows - x.shape[-2]), mode="replicate")
        return fusion.enlarge_inside_rim(x, self.weight, factor, self.groups, (height, width))


@register("decoder", "dense_transpose")
class DenseTranspose(Transpose):
    """As `Transpose`, but every channel may learn to feed every other."""

    dense = True
    recomputable = True
