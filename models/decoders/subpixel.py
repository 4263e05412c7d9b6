"""Sub-pixel convolution: Shi et al., arXiv 1609.05158."""

import torch.nn.functional as F
from torch import Tensor

from unpoolx import fusion, ops
from unpoolx.models import sizing
from unpoolx.models.decoders.base import Decoder, copying_conv
from unpoolx.registry import register


@register("decoder", "subpixel")
class Subpixel(Decoder):
    """A 3x3 convolution gives each cell of a block its value.

    All cells start with the same kernel, so there is no checkerboard (ICNR). That kernel is the
    identity, which makes it `nearest`.
    """

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__(channels, factor)
        self.conv = copying_conv(channels, 3, copies=factor**2)

    def forward(self, x: Tensor, switches: ops.Switches) -> Tensor:
        cells = fusion.run([self.conv], x)
        return sizing.fit_to(F.pixel_shuffle(cells, self.factor), switches.input_size)
