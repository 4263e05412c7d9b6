"""A group is one or more layers in a row that are computed together."""

from typing import Any

from torch import nn

from unpoolx.fusion.recognise import takes_extra_inputs
from unpoolx.ops.fused.recompute import forget

Extras = tuple[Any, ...]  # what travels beside the map: switches and a guide, or a shortcut


class Group:
    """Calls its layers in turn."""

    is_fused = False
    convolves = False  # first of all, so that autocast would round the group's input

    def __init__(self, layers: list[Any]) -> None:
        self.layers = layers
        self.take_extras: list[bool] = []

    def __call__(self, x: Any, extras: Extras) -> Any:
        if extras and not self.take_extras:
            self.take_extras = [takes_extra_inputs(layer) for layer in self.layers]
        for index, layer in enumerate(self.layers):
            x = layer(x, *extras) if extras and self.take_extras[index] else layer(x)
        return x

    def as_stock(self, x: Any, nchw: bool) -> Any:
        """The call in someone else's network, whose code may rely on more than close values.

        With `nchw`, the caller is going to make the result contiguous.
        """
        return self(x, ())


class FusedGroup(Group):
    """Has a kernel for its layers, and falls back to calling them."""

    is_fused = True


class Foreign(Group):
    """Runs a user's code, which may edit maps unseen, so backward must not remake them."""

    def __call__(self, x: Any, extras: Extras) -> Any:
        return forget(super().__call__(forget(x), extras))


def at(layers: list[nn.Module], index: int) -> Any:
    return layers[index] if index < len(layers) else None
