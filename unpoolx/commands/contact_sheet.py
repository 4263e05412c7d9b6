"""One picture of images under their masks, with a legend."""

import math
import warnings
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor
from torch.nn.functional import interpolate

from unpoolx.data.source import VOID, Colour
from unpoolx.tasks.pictures import colourise

COLUMNS, LEGEND_COLUMNS = 4, 6
TILE_SIDE = 360  # pixels, at 100 to the inch


class Tile(NamedTuple):
    title: str
    image: Tensor
    mask: Tensor

    @classmethod
    def of(cls, title: str, image: Tensor, mask: Tensor) -> "Tile":
        """Scaled to its place on the sheet, so that large photos are not kept."""
        size = [max(1, side * TILE_SIDE // max(mask.shape)) for side in mask.shape]
        image = interpolate(image[None], size, mode="bilinear", antialias=True)[0]
        return cls(title, image, interpolate(mask[None, None], size, mode="nearest-exact")[0, 0])

    def overlay(self, colours: Sequence[Colour]) -> Tensor:
        """Tinted by class. Pixels that are not scored are striped instead."""
        blend = self.image // 2 + colourise(self.mask, colours) // 2
        rows, columns = (torch.arange(side) for side in self.mask.shape)
        stripes = torch.where((rows[:, None] + columns) % 6 < 2, 255, self.image)
        return torch.where(self.mask == VOID, stripes, blend)


def save_sheet(
    file: BinaryIO, tiles: Sequence[Tile], names: Sequence[str], colours: Sequence[Colour]
) -> None:
    keys = [Patch(color=(r / 255, g / 255, b / 255)) for r, g, b in colours]
    keys.append(Patch(facecolor="grey", edgecolor="white", hatch="////"))
    labels = [f"{index}: {_shorten(name, 22)}" for index, name in enumerate(names)] + ["not scored"]
    rows = math.ceil(len(tiles) / COLUMNS)
    width = COLUMNS * (TILE_SIDE + 10)
    row_height = max(len(tile.mask) for tile in tiles) + 30
    height = rows * row_height + 30 + 22 * math.ceil(len(keys) / LEGEND_COLUMNS)
    # Names are text, whatever dollar signs they have, and a missing glyph is no reason to warn.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((width / 100, height / 100), dpi=100)
        for number, tile in enumerate(tiles):
            row, column = divmod(number, COLUMNS)
            left, top = 5 + column * (TILE_SIDE + 10), height - 26 - row * row_height
            picture = tile.overlay(colours).permute(1, 2, 0).numpy()
            figure.figimage(picture, left, top - len(picture), origin="upper")
            figure.text(left / width, (top + 6) / height, _shorten(tile.title, 42), size=9)
        figure.legend(keys, labels, loc="lower center", ncols=LEGEND_COLUMNS, frameon=False)
        figure.savefig(file, format="png", dpi=100)


def _shorten(text: str, length: int) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"
