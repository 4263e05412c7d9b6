"""U-Net's skip connection, as a decoder."""

from torch import Tensor

from unpoolx import fusion, ops
from unpoolx.models.decoders.base import copying_conv
from unpoolx.models.decoders.interpolation import Bilinear
from unpoolx.registry import register


@register("decoder", "skip")
class Skip(Bilinear):
    """A 1x1 convolution of the enlarged map joined to the encoder's. It starts as their sum.

    Interpolation commutes with a 1x1 convolution, so the small map's half of it is done first, and
    nothing needs concatenating.
    """

    needs_guide = True

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__(channels, factor)
        self.deep, self.lateral = copying_conv(channels, 1), copying_conv(channels, 1)

    def forward(self, x: Tensor, switches: ops.Switches, guide: Tensor) -> Tensor:  # type: ignore[override]
        enlarged = super().forward(fusion.run([self.deep], x), switches)
        return enlarged + fusion.run([self.lateral], guide)
