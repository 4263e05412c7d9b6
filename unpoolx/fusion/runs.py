"""A run is one or more layers in a row that are computed together."""

from typing import Any

from torch import nn

from unpoolx.fusion.recognise import takes_side_inputs

Side = tuple[Any, ...]  # what travels beside the map: switches and a guide, or a shortcut


class Run:
    """Calls its layers in turn. A subclass has a kernel for them, and falls back to this."""

    def __init__(self, layers: list[Any]) -> None:
        self.layers = layers
        self.take_side: list[bool] = []

    def __call__(self, x: Any, side: Side) -> Any:
        if side and not self.take_side:
            self.take_side = [takes_side_inputs(layer) for layer in self.layers]
        for index, layer in enumerate(self.layers):
            x = layer(x, *side) if side and self.take_side[index] else layer(x)
        return x


def at(layers: list[nn.Module], index: int) -> Any:
    return layers[index] if index < len(layers) else None
