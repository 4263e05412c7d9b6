"""The decoders that only move values. Each is a layer of `unpoolx.ops`."""

from unpoolx import ops
from unpoolx.models.decoders.base import Decoder
from unpoolx.registry import register


@register("decoder", "switch")
class Switch(ops.MaxUnpool, Decoder):
    """A value returns to the place of its maximum."""

    needs_switches = True

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__()


@register("decoder", "zero")
class ZeroFill(ops.ZeroUnpool, Decoder):
    """A value goes to the top-left cell of its block."""

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__(factor)


@register("decoder", "nearest")
class Nearest(ops.NearestUnpool, Decoder):
    """A value fills its block."""

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__(factor)
