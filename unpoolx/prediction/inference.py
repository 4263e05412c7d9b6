"""Runs a model on one image of any size, as `Reader` gives it, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unpoolx.data.images import resized, to_pil_image
from unpoolx.engine.distributed import keep_safe_layout
from unpoolx.engine.precision import full_float32
from unpoolx.errors import UserError
from unpoolx.models.registry import Model
from unpoolx.subnormals import flushing_subnormals
from unpoolx.tasks.tiles import Tile, TiledModel, Tiling, to_bytes


@dataclass
class Predictor:
    """`size` is what the model sees, if not the image's own size."""

    model: Model
    tiling: Tiling
    size: Sequence[int] | None = None
    samples: int | None = None  # Monte Carlo passes: None is the model's number, 0 is none
    seed: int = 0
    flips: str = "none"

    def __post_init__(self) -> None:
        keep_safe_layout(self.model)

    @property
    def is_sampling(self) -> bool:
        return self._tiled.is_sampling

    @property
    def _tiled(self) -> TiledModel:
        return TiledModel(self.model, self.tiling, self.samples, self.seed, self.flips)

    @full_float32()
    def tiles(self, height: int, width: int) -> list[Tile]:
        """For an image that is read part by part."""
        return self._tiled.tiles(height, width)

    @torch.no_grad()
    @full_float32()
    def segment(self, image: Tensor, is_tile: bool = False) -> Tensor:
        """A plane of class indices and, if the model samples, one of uncertainty.

        `is_tile` is for what one of `tiles` sees, which must not be cut again.
        """
        if is_tile and self.size is None:
            return self._tiled.segment_whole(self._tiled.batch(image), image.shape[1:])[0].cpu()
        return self._tiled.segment(self._seen(image), image.shape[1:]).cpu()

    @torch.no_grad()
    @full_float32()
    def with_probabilities(self, image: Tensor, is_tile: bool = False) -> tuple[Tensor, Tensor]:
        """The planes of `segment`, and a plane of floats for each class."""
        whole = is_tile and self.size is None
        planes, probabilities = self._tiled.with_probabilities(
            self._seen(image), image.shape[1:], whole
        )
        return planes.cpu(), probabilities.cpu()

    @torch.no_grad()
    @full_float32()
    @flushing_subnormals()
    def reconstruct(self, image: Tensor) -> Tensor:
        image = in_channels(self._seen(image), self.model.arguments["channels"])
        return self._tiled.map(lambda tile: to_bytes(self.model(tile)), image).cpu()

    @torch.no_grad()
    @full_float32()
    @flushing_subnormals()
    def classify(self, image: Tensor) -> int:
        """One class for the whole image, which is therefore scaled down rather than tiled."""
        image = shrunk(self._seen(image), self.tiling.size**2)
        batch = self._tiled.batch(in_channels(image, self.model.arguments["channels"]))
        return int(self.model.classify(batch).argmax())  # type: ignore[operator]

    def _seen(self, image: Tensor) -> Tensor:
        return image if self.size is None else resized(image, self.size)


def shrunk(image: Tensor, pixels: int) -> Tensor:
    """`image`, scaled down in proportion if it has more than `pixels`."""
    scale = math.sqrt(pixels / image[0].numel())
    if scale >= 1:
        return image
    return resized(image, [max(int(side * scale), 1) for side in image.shape[1:]])


def in_channels(image: Tensor, channels: int) -> Tensor:
    """An RGB image as an autoencoder takes it."""
    if channels not in (1, 3):
        raise UserError(f"This model takes {channels} channels, and an image file has 1 or 3.")
    if channels == 3:
        return image
    grey = to_pil_image(image).convert("L")  # exact where the image is grey
    return torch.from_numpy(np.array(grey))[None]
