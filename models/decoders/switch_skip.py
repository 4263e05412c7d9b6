"""Unpooling joined with the encoder's map, as in FastSurfer and QuickNAT."""

import torch
from torch import Tensor, nn

from unpoolx import fusion, ops
from unpoolx.checks import check_choice
from unpoolx.models.decoders.base import Decoder, copying_conv
from unpoolx.models.decoders.unpooling import Switch
from unpoolx.registry import register


@register("decoder", "switch_skip")
class SwitchSkip(Decoder):
    """`join` is "max", or "concat" with a 1x1 convolution back to `channels`.

    That convolution starts as the sum of the two maps. Each has its own half of it, so that nothing
    needs concatenating.
    """

    needs_switches = needs_guide = True

    def __init__(self, channels: int, factor: int, join: str = "concat") -> None:
        super().__init__(channels, factor)
        check_choice("decoder.join", join, ("concat", "max"))
        self.join = join
        self.unpool: nn.Module = Switch(channels, factor)
        if join == "concat":
            self.deep, self.lateral = copying_conv(channels, 1), copying_conv(channels, 1)

    def forward(self, x: Tensor, switches: ops.Switches, guide: Tensor) -> Tensor:
        unpooled = self.unpool(x, switches)
        if self.join == "max":
            return torch.maximum(unpooled, guide)
        return fusion.run([self.deep], unpooled) + fusion.run([self.lateral], guide)
