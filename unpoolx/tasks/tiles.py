"""Runs a model on one image of any size, in overlapping tiles, so that its memory is bounded.

The result is the whole image's: tiles grow to what the model needs, or the image is refused.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from unpoolx.checks import check_whole
from unpoolx.data.formats.bands import as_floats
from unpoolx.errors import UserError
from unpoolx.limits import MAX_SIDE
from unpoolx.models.bayesian_segnet import MonteCarlo
from unpoolx.models.decoders import Decoder
from unpoolx.models.registry import Model
from unpoolx.subnormals import flushing_subnormals
from unpoolx.tasks.receptive_field import Cut, measure

Window = tuple[slice, slice]  # rows and columns
Span = tuple[slice, slice, slice]  # a tile along one axis

MIN_TILE = 64
GROWN_TILE = 3072  # the side of the largest square that a model may ask for in place of a tile
STRIP_VALUES = 1 << 24  # scores that are enlarged at a time
DEEPEST_STRIDE = 32  # of the segmentation networks
# The axes of each flipped copy whose probabilities are averaged with the image's own.
FLIPS: dict[str, list[list[int]]] = {
    "none": [],
    "horizontal": [[3]],
    "vertical": [[2]],
    "both": [[3], [2], [2, 3]],
}


class Tile(NamedTuple):
    seen: Window  # of the image: what the model is given
    kept: Window  # of the model's result: all but the margins
    place: Window  # of the image: where that goes


@dataclass(frozen=True)
class Tiling:
    """An image of more than `size` squared pixels is cut up. A tile's `margin` is only context.

    Both grow if the model needs it, unless `seams` lets the result differ from the whole image's.
    """

    size: int
    margin: int
    seams: bool = False

    def __post_init__(self) -> None:
        check_whole("tile", self.size, MIN_TILE, MAX_SIDE)
        check_whole(f"With tile={self.size}, margin", self.margin, 0, self.size * 3 // 8)

    def tiles(self, height: int, width: int, grid: int) -> list[Tile]:
        """As given, for a model whose pooling windows repeat every `grid` pixels."""
        if height * width <= self.size**2:
            return _joined(_uncut(height), _uncut(width))
        cut = Cut(grid, reach=0)
        return _joined(*(_spans(side, self.size, self.margin, cut) for side in (height, width)))

    def fitted(self, side: int, cut: Cut | None) -> list[Span]:
        """If the model reaches past the margin, a tile grows until half of its side is kept."""
        if cut is None:
            return _uncut(side)
        size = self.size
        if cut.reach > self.margin:
            size = max(size, min(4 * _round_up(cut.reach, cut.grid) + cut.grid, GROWN_TILE))
        return _spans(side, size, self.margin, cut) if cut.reach <= size * 3 // 8 else _uncut(side)


def _round_up(pixels: int, grid: int) -> int:
    return -(-pixels // grid) * grid


def _spans(side: int, size: int, margin: int, cut: Cut) -> list[Span]:
    """They start on the grid, so that their pooling windows are the whole image's.

    They end on the far edge's grid, from which a mirror image is pooled and a model may pad.
    """
    if side <= size:
        return _uncut(side)
    grid, reach = cut.grid, _round_up(cut.reach, cut.grid)
    margin = max(_round_up(margin, grid), reach)
    far_margin = max(margin - -side % grid, reach + side % grid)
    step = max((size - margin - far_margin) // grid, 1) * grid
    spans = []
    for start in range(0, side, step):
        stop, first = min(start + step, side), max(start - margin, 0)
        seen = slice(first, min(stop + far_margin, side))
        spans.append((seen, slice(start - first, stop - first), slice(start, stop)))
    return spans


def _uncut(side: int) -> list[Span]:
    return [(slice(0, side),) * 3]


def _joined(rows: list[Span], columns: list[Span]) -> list[Tile]:
    return [Tile(*zip(*spans, strict=True)) for spans in product(rows, columns)]


def pooling_grid(model: Model) -> int:
    """The shift of an image that shifts the model's result and changes nothing else."""
    if members := getattr(model, "members", None):
        return math.lcm(*map(pooling_grid, members))
    stride = _enlargement(model)
    return math.lcm(stride, DEEPEST_STRIDE) if model.task == "segmentation" else stride


def _enlargement(layer: torch.nn.Module) -> int:
    """By the decoders. One inside another is part of it."""
    if isinstance(layer, Decoder):
        return layer.factor
    return math.prod(map(_enlargement, layer.children()))


@dataclass
class TiledModel:
    """Images are C x H x W, as `MaskedImages.image` gives them."""

    model: Model
    tiling: Tiling
    samples: int | None = None  # Monte Carlo passes: None is the model's number, 0 is none
    seed: int = 0
    flips: str = "none"

    @property
    def is_sampling(self) -> bool:
        return isinstance(self.model, MonteCarlo) and self.samples != 0

    def segment(self, image: Tensor, size: Sequence[int]) -> Tensor:
        """At `size`, a plane of class indices and, if the model samples, one of uncertainty."""
        if tuple(size) == image.shape[1:]:
            return self.map(lambda tile: self._planes(self._scores(tile)), image)
        scores = self.map(self._scores, image)
        height, width = size
        row_values = len(scores) * max(width, scores.shape[2])
        strips = torch.arange(height).split(max(STRIP_VALUES // row_values, 1))
        enlarged = (_resized_rows(scores, rows, height, width) for rows in strips)
        return torch.cat([self._planes(strip)[0] for strip in enlarged], 1)

    def segment_whole(self, batch: Tensor, size: Sequence[int]) -> Tensor:
        """The same planes for each image of a batch in [0, 1] that needs no tiles."""
        return self._planes(_resized(self._scores(batch), size))

    def with_probabilities(
        self, image: Tensor, size: Sequence[int], whole: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`segment`'s planes, and each class's probability. If `whole`, the image is not cut."""
        scores = self._scores(self.batch(image)) if whole else self.map(self._scores, image)[None]
        scores = _resized(scores, size)
        if self.is_sampling:
            return self._planes(scores)[0], scores[0, :-1]
        return self._planes(scores)[0], scores[0] if FLIPS[self.flips] else scores[0].softmax(0)

    def batch(self, image: Tensor) -> Tensor:
        return as_floats(image[None].to(next(self.model.parameters()).device))

    def _scores(self, batch: Tensor) -> Tensor:
        """For each image, a plane for each class, and one of uncertainty if the model samples."""
        if not (flips := FLIPS[self.flips]):
            return self._forward(batch)

        def probabilities(images: Tensor) -> Tensor:
            scores = self._forward(images)
            return scores if self.is_sampling else scores.softmax(1)

        flipped = (probabilities(batch.flip(axes)).flip(axes) for axes in flips)
        return sum(flipped, probabilities(batch)) / (len(flips) + 1)

    @flushing_subnormals()
    def _forward(self, batch: Tensor) -> Tensor:
        if isinstance(self.model, MonteCarlo) and self.is_sampling:
            probabilities, uncertainty = self.model.sample(batch, self.samples, self.seed)
            return torch.cat([probabilities, uncertainty[:, None]], 1)
        return self.model(batch)

    def _planes(self, scores: Tensor) -> Tensor:
        if not self.is_sampling:
            return scores.max(1, keepdim=True).indices.byte()
        # One scale for all images: the variance when the samples spread evenly over all classes.
        classes = scores.shape[1] - 1
        greatest = max(classes - 1, 1) / classes**2
        spread = (scores[:, -1] / greatest).clamp(min=0).sqrt()
        return torch.stack([scores[:, :-1].max(1).indices.byte(), to_bytes(spread)], 1)

    def tiles(self, height: int, width: int) -> list[Tile]:
        tiling = self.tiling
        if tiling.seams or height * width <= tiling.size**2:
            return tiling.tiles(height, width, pooling_grid(self.model))

        def spans(axis: int, side: int) -> list[Span]:
            if self.is_sampling or side <= tiling.size:
                return _uncut(side)
            return tiling.fitted(side, measure(self.model, axis, side))

        axes = spans(-2, height), spans(-1, width)
        rows, columns = (max(seen.stop - seen.start for seen, *_ in each) for each in axes)
        if rows * columns > max(tiling.size, GROWN_TILE) ** 2:
            raise UserError(self._why_not(height, width))
        return _joined(*axes)

    def _why_not(self, height: int, width: int) -> str:
        cause = (
            "its result at a pixel depends on distant pixels or on the image's size, as with "
            "global pooling, instance or group norm, attention, or a very wide receptive field"
        )
        if self.is_sampling:
            cause = "it draws its dropout masks for the whole image (samples=0 draws none)"
        side = math.ceil(math.sqrt(height * width))
        whole = f"run it whole with tile={side}, if memory allows; or " * (side <= MAX_SIDE)
        return (
            f"Tiles of a {height}x{width} image would not give what {self.model.name} gives for "
            f"all of it: {cause}. Either {whole}have it see less with size=[H,W]. In train and "
            "eval, these keys are +task.tile and task.size. predict also takes seams=true, "
            "which accepts the difference."
        )

    def map(self, work: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        """The planes that `work` makes of each tile, as a batch of one, joined."""
        height, width = image.shape[1:]
        tiles = self.tiles(height, width)
        result = image.new_empty(0)
        for seen, kept, place in tqdm(tiles, unit="tile", delay=3, leave=False, disable=None):
            planes = work(self.batch(image[:, seen[0], seen[1]]))[0]
            if not len(result):
                result = planes.new_empty(len(planes), height, width)
            result[:, place[0], place[1]] = planes[:, kept[0], kept[1]]
        return result


def _resized(scores: Tensor, size: Sequence[int]) -> Tensor:
    fits = scores.shape[2:] == tuple(size)
    return scores if fits else F.interpolate(scores, tuple(size), mode="bilinear")


def _resized_rows(maps: Tensor, rows: Tensor, height: int, width: int) -> Tensor:
    """Those `rows` of C x h x w maps after bilinear interpolation to `height` x `width`."""
    last = maps.shape[1] - 1
    places = ((rows + 0.5) * ((last + 1) / height) - 0.5).clamp(0, last).to(maps.device)
    above = places.long()
    strip = maps[:, above].lerp(maps[:, (above + 1).clamp(max=last)], places.frac()[:, None])
    return F.interpolate(strip[None], (len(rows), width), mode="bilinear")


def to_bytes(values: Tensor) -> Tensor:
    return values.nan_to_num().clamp(0, 1).mul(255).round().byte()
