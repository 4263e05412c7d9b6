"""Runs a model on one image of any size, in bounded memory. Images are uint8, C x H x W."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF
from torch import Tensor
from tqdm import tqdm

from unpoolx.deploy.tiles import Tiling, pooling_grid
from unpoolx.engine.precision import full_float32
from unpoolx.errors import UserError
from unpoolx.models.bayesian_segnet import MonteCarlo
from unpoolx.models.registry import Model

STRIP_VALUES = 1 << 24  # scores that are enlarged at a time


@dataclass
class Predictor:
    """`size` is what the model sees, if not the image's own size."""

    model: Model
    tiling: Tiling
    size: Sequence[int] | None = None
    samples: int | None = None  # Monte Carlo passes: None is the model's number, 0 is none
    seed: int = 0

    @property
    def is_sampling(self) -> bool:
        return isinstance(self.model, MonteCarlo) and self.samples != 0

    @torch.no_grad()
    @full_float32()
    def segment(self, image: Tensor) -> Tensor:
        """A plane of class indices and, if the model samples, one of uncertainty."""
        if self.size is None or tuple(self.size) == image.shape[1:]:
            return self._tiled(lambda tile: self._planes(self._scores(tile)), image).cpu()
        scores = self._tiled(self._scores, self._seen(image))
        height, width = image.shape[1:]
        row_values = len(scores) * max(width, scores.shape[2])
        strips = torch.arange(height).split(max(STRIP_VALUES // row_values, 1))
        enlarged = (_resized_rows(scores, rows, height, width) for rows in strips)
        return torch.cat([self._planes(strip).cpu() for strip in enlarged], 1)

    @torch.no_grad()
    @full_float32()
    def reconstruct(self, image: Tensor) -> Tensor:
        image = in_channels(self._seen(image), self.model.arguments["channels"])
        return self._tiled(lambda tile: to_bytes(self.model(tile)[0]), image).cpu()

    @torch.no_grad()
    @full_float32()
    def classify(self, image: Tensor) -> int:
        """One class for the whole image, which is therefore scaled down rather than tiled."""
        image = shrunk(self._seen(image), self.tiling.size**2)
        batch = self._batch(in_channels(image, self.model.arguments["channels"]))
        return int(self.model.classify(batch).argmax())  # type: ignore[operator]

    def _seen(self, image: Tensor) -> Tensor:
        return image if self.size is None else TF.resize(image, list(self.size))

    def _batch(self, image: Tensor) -> Tensor:
        return image[None].to(next(self.model.parameters()).device) / 255

    def _scores(self, batch: Tensor) -> Tensor:
        """A plane for each class, and then one of uncertainty if the model samples."""
        if isinstance(self.model, MonteCarlo) and self.is_sampling:
            probabilities, uncertainty = self.model.sample(batch, self.samples, self.seed)
            return torch.cat([probabilities[0], uncertainty])
        return self.model(batch)[0]

    def _planes(self, scores: Tensor) -> Tensor:
        if not self.is_sampling:
            return scores.max(0, keepdim=True).indices.byte()
        # One scale for all images: the variance when the samples spread evenly over all classes.
        classes = len(scores) - 1
        greatest = max(classes - 1, 1) / classes**2
        spread = (scores[-1] / greatest).clamp(min=0).sqrt()
        return torch.stack([scores[:-1].max(0).indices.byte(), to_bytes(spread)])

    def _tiled(self, work: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        height, width = image.shape[1:]
        tiles = self.tiling.tiles(height, width, pooling_grid(self.model))
        result = image.new_empty(0)
        for seen, kept, place in tqdm(tiles, unit="tile", delay=3, leave=False, disable=None):
            planes = work(self._batch(image[:, seen[0], seen[1]]))
            if not len(result):
                result = planes.new_empty(len(planes), height, width)
            result[:, place[0], place[1]] = planes[:, kept[0], kept[1]]
        return result


def _resized_rows(maps: Tensor, rows: Tensor, height: int, width: int) -> Tensor:
    """Those `rows` of C x h x w maps after bilinear interpolation to `height` x `width`."""
    last = maps.shape[1] - 1
    places = ((rows + 0.5) * ((last + 1) / height) - 0.5).clamp(0, last).to(maps.device)
    above = places.long()
    strip = maps[:, above].lerp(maps[:, (above + 1).clamp(max=last)], places.frac()[:, None])
    return F.interpolate(strip[None], (len(rows), width), mode="bilinear")[0]


def to_bytes(values: Tensor) -> Tensor:
    return values.nan_to_num().clamp(0, 1).mul(255).round().byte()


def shrunk(image: Tensor, pixels: int) -> Tensor:
    """`image`, scaled down in proportion if it has more than `pixels`."""
    scale = math.sqrt(pixels / image[0].numel())
    if scale >= 1:
        return image
    return TF.resize(image, [max(int(side * scale), 1) for side in image.shape[1:]])


def in_channels(image: Tensor, channels: int) -> Tensor:
    """An RGB image as an autoencoder takes it."""
    if channels not in (1, 3):
        raise UserError(f"This model takes {channels} channels, and an image file has 1 or 3.")
    if channels == 3:
        return image
    return TF.pil_to_tensor(TF.to_pil_image(image).convert("L"))  # exact where the image is grey
