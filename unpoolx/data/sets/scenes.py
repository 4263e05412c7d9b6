"""The built-in default: generated street scenes, which need no files."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from unpoolx.checks import check_count
from unpoolx.data import streets
from unpoolx.data.labelled import refuse_root
from unpoolx.data.source import MaskedImages, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.limits import limit
from unpoolx.registry import register

SIDES = range(8, limit("data.size") + 1)

# A sample's image and mask are asked for one after the other, and come from one drawing.
_draw = lru_cache(maxsize=1)(streets.draw_street)


class SceneSplit(MaskedImages):
    def __init__(self, name: str, length: int, size: Sequence[int]) -> None:
        self.name, self.length, self.size = name, length, tuple(size)

    def __len__(self) -> int:
        return self.length

    def seed(self, index: int) -> str:
        return f"{self.name} {range(self.length)[index]}"

    def image(self, index: int) -> Tensor:
        picture, _ = _draw(self.seed(index), *self.size)
        return torch.from_numpy(picture.transpose(2, 0, 1).copy())

    def mask(self, index: int) -> Tensor:
        _, labels = _draw(self.seed(index), *self.size)
        return torch.from_numpy(labels.copy())


@register("data", "scenes")
class Scenes(SegmentationSource):
    """A scene depends on its split and index alone, so every run sees the same data."""

    generated = True

    def __init__(
        self,
        root: str | None = None,
        size: Sequence[int] = (64, 96),
        train_images: int = 2000,
        val_images: int = 64,
        test_images: int = 200,
    ) -> None:
        refuse_root(root, "scenes", "data=camvid or data=folder")
        is_pair = isinstance(size, Sequence) and len(size) == 2
        if not is_pair or not all(isinstance(side, int) and side in SIDES for side in size):
            raise UserError(
                f"data.size must be [height,width], each from {SIDES[0]} to {SIDES[-1]}, "
                f"not {size}."
            )
        self.size = tuple(size)
        self.lengths = {"train": train_images, "val": val_images, "test": test_images}
        for split, length in self.lengths.items():
            check_count(f"data.{split}_images", length)
        self.class_names, self.class_colours = list(streets.CLASSES), list(streets.CLASSES.values())

    def open_split(self, name: str) -> MaskedImages:
        return SceneSplit(name, self.lengths[name], self.size)
