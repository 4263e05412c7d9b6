"""Sets of small images of one size, each with a class: what the autoencoders learn from."""

from abc import ABC, abstractmethod
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from unpoolx.data.shared import ImageCache
from unpoolx.data.source import Source
from unpoolx.errors import UserError


class LabelledImages(ABC):
    """One split. A picture is drawn or decoded when first asked for, and kept if there is room."""

    def __init__(self, labels: np.ndarray, shape: tuple[int, ...] | None) -> None:
        """`shape` is that of a sample's planes, or None if they are not worth keeping."""
        self.labels = labels.astype(np.int64)
        self._cache = shape and ImageCache(len(labels), shape)

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def load(self, index: int) -> np.ndarray:
        """The sample's planes in a new array, uint8, C x H x W."""

    def planes(self, index: int) -> Tensor:
        index = range(len(self))[index]
        planes = self._cache.get(index, self.load) if self._cache else self.load(index)
        return torch.from_numpy(planes)

    def image(self, index: int) -> Tensor:
        """Grey or RGB, uint8, C x H x W."""
        return self.planes(index)


Split = TypeVar("Split", bound=LabelledImages)


class ImageSource(Source[Split]):
    tasks: ClassVar[tuple[str, ...]] = ("reconstruction",)
    channels: ClassVar[int]


def refuse_root(root: object, name: str, real_sets: str) -> None:
    """A root given to a generated set means that its user meant another set."""
    if root is not None:
        raise UserError(
            f"data.root is {root}, but the {name} set is generated and reads no files. "
            f"Name the set in that folder too, as in {real_sets}."
        )
