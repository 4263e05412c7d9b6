"""A run is one or more layers in a row that are computed together."""

from typing import Any

from torch import nn

from unpoolx.fusion.recognise import takes_side_inputs
from unpoolx.ops.fused.recompute import forget

Side = tuple[Any, ...]  # what travels beside the map: switches and a guide, or a shortcut


class Run:
    """Calls its layers in turn."""

    is_fused = False

    def __init__(self, layers: list[Any]) -> None:
        self.layers = layers
        self.take_side: list[bool] = []

    def __call__(self, x: Any, side: Side) -> Any:
        if side and not self.take_side:
            self.take_side = [takes_side_inputs(layer) for layer in self.layers]
        for index, layer in enumerate(self.layers):
            x = layer(x, *side) if side and self.take_side[index] else layer(x)
        return x

    def as_stock(self, x: Any, planar: bool) -> Any:
        """The call in someone else's network, whose code may rely on more than close values.

        With `planar`, the caller is going to make the result contiguous.
        """
        return self(x, ())


class Fused(Run):
    """Has a kernel for its layers, and falls back to calling them."""

    is_fused = True


class Foreign(Run):
    """Runs a user's code, which may edit maps unseen, so backward must not remake them."""

    def __call__(self, x: Any, side: Side) -> Any:
        return forget(super().__call__(forget(x), side))


def at(layers: list[nn.Module], index: int) -> Any:
    return layers[index] if index < len(layers) else None
