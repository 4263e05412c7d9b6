"""Random changes to an image and its mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF
from torch import Tensor
from torchvision.transforms import InterpolationMode

from unpoolx.checks import check_amount
from unpoolx.data.images import resized
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.limits import MAX_SIDE, limit
from unpoolx.settings import require, require_size

MAX_ZOOM = limit("augment.scale")


def resize(image: Tensor, mask: Tensor, size: list[int]) -> tuple[Tensor, Tensor]:
    image = resized(image, size) if image.is_floating_point() else TF.resize(image, size)
    return image, TF.resize(mask[None], size, InterpolationMode.NEAREST_EXACT)[0]


def pad_to(image: Tensor, mask: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Grow to at least this size, with void pixels that are black or, among floats, no data."""
    padding = [0, 0, max(0, width - mask.shape[1]), max(0, height - mask.shape[0])]
    if not any(padding):
        return image, mask
    fill = torch.nan if image.is_floating_point() else 0
    return TF.pad(image, padding, fill), TF.pad(mask[None], padding, fill=VOID)[0]


def rotated(
    image: Tensor, mask: Tensor, window: Sequence[slice], pivot: Sequence[float], degrees: float
) -> tuple[Tensor, Tensor]:
    """The `window` of both, after they are turned anticlockwise about `pivot` (row, column).

    What comes from outside is filled as `pad_to` fills it. torchvision's rotation would turn the
    whole image for one crop, and blend its fill into pixels that are scored.
    """
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down, right = (
        torch.arange(*span.indices(side)) - float(centre)
        for span, side, centre in zip(window, mask.shape, pivot, strict=True)
    )
    down = down[:, None]
    places = pivot[0] + cos * down + sin * right, pivot[1] - sin * down + cos * right
    inside, nearest, grid = torch.tensor(True), [], []
    for axis, (place, side) in enumerate(zip(places, mask.shape, strict=True), 1):
        nearest.append(place.round().clamp(0, side - 1).long())
        inside = inside & (place.round() == nearest[-1])
        # Only the part that is read becomes floats.
        first, stop = max(int(nearest[-1].min()) - 1, 0), min(int(nearest[-1].max()) + 2, side)
        image = image.narrow(axis, first, stop - first)
        grid.append((place - first + 0.5) * (2 / (stop - first)) - 1)
    turned = F.grid_sample(
        image[None].float(),
        torch.stack(grid[::-1], 2)[None],
        padding_mode="border",
        align_corners=False,
    )[0]
    turned, fill = (turned, torch.nan) if image.is_floating_point() else (turned.round().byte(), 0)
    return turned.where(inside, fill), mask[nearest[0], nearest[1]].where(inside, VOID)


def _log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** torch.rand(()).item()


def _factor(strength: float) -> float:
    return _log_uniform(1 / (1 + strength), 1 + strength)


@dataclass
class Augmentation:
    """The keys of ``configs/augment``."""

    scale: list[float] | None = None
    crop: list[int] | None = None
    flip: bool = False
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    gamma: float = 0.0
    vertical_flip: bool = False
    rotate: float = 0.0
    foreground: float = 0.0

    def __post_init__(self) -> None:
        require_size("augment.crop", self.crop)
        if self.scale is not None and not (
            len(self.scale) == 2 and 0 < self.scale[0] <= self.scale[1] <= MAX_ZOOM
        ):
            raise UserError(
                f"augment.scale must be [low,high] with 0 < low <= high <= {MAX_ZOOM}, "
                f"not {self.scale}."
            )
        for name in ("brightness", "contrast", "saturation", "gamma"):
            require(f"augment.{name}", getattr(self, name), at_least=0)
        check_amount("augment.rotate", self.rotate, limit("augment.rotate"))
        check_amount("augment.foreground", self.foreground, 1)
        if self.foreground and self.crop is None:
            raise UserError(
                "augment.foreground places crops. Set augment.crop=[H,W], or augment.foreground=0."
            )

    def __call__(
        self, image: Tensor, mask: Tensor, levels: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """An image of floats needs `levels`: what counts as black and as white in each band."""
        if self.scale is not None:
            zoom = _log_uniform(*self.scale)
            size = [max(1, round(side * zoom)) for side in mask.shape]
            if size[0] * size[1] > 4 * MAX_SIDE**2:
                raise UserError(
                    f"augment.scale={self.scale} enlarges an image to {size[0]}x{size[1]}, above "
                    f"the limit of {4 * MAX_SIDE**2:,} pixels. Lower it, or set task.size."
                )
            image, mask = resize(image, mask, size)
        if self.crop is not None or self.rotate:
            image, mask = self._cut(image, mask)
        if self.flip and torch.rand(()) < 0.5:
            image, mask = TF.horizontal_flip(image), mask.flip(-1)
        if self.vertical_flip and torch.rand(()) < 0.5:
            image, mask = TF.vertical_flip(image), mask.flip(-2)
        image = self._recolour(image) if levels is None else self._relight(image, *levels)
        return (image, mask) if self.crop is None else pad_to(image, mask, *self.crop)

    def _cut(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        favoured = self.foreground and torch.rand(()) < self.foreground
        pixel = _foreground_pixel(mask) if favoured else None
        size = self.crop or mask.shape
        rows, columns = window = list(map(_random_span, mask.shape, size, pixel or (None, None)))
        if not self.rotate:
            # Copies, since views would keep every whole image of the batch in memory.
            return image[:, rows, columns].clone(), mask[rows, columns].clone()
        pivot = pixel or [(span.start + span.stop - 1) / 2 for span in window]
        return rotated(image, mask, window, pivot, self.rotate * (2 * torch.rand(()).item() - 1))

    def _recolour(self, image: Tensor) -> Tensor:
        if self.saturation:
            image = TF.adjust_saturation(image, _factor(self.saturation))
        if self.brightness or self.contrast or self.gamma:
            # Adjust the 256 levels and look them up: one pass, and one rounding, over the image.
            levels = torch.linspace(0, 1, 256).view(1, 1, 256)
            levels = TF.adjust_contrast(levels, _factor(self.contrast))
            levels = TF.adjust_gamma(levels, _factor(self.gamma))
            levels = TF.adjust_brightness(levels, _factor(self.brightness))
            table = levels.flatten().mul(255).round().byte()
            image = torch.from_numpy(table.numpy().take(image.numpy()))
        return image

    def _relight(self, image: Tensor, black: Tensor, white: Tensor) -> Tensor:
        """The same changes with no rounding, and no clipping of what is outside the levels."""
        if not (self.saturation or self.brightness or self.contrast or self.gamma):
            return image
        image = (image - black) / (white - black)
        if self.saturation and len(image) == 3:
            image = image.nanmean(0, keepdim=True).lerp(image, _factor(self.saturation))
        image = (image - 0.5) * _factor(self.contrast) + 0.5
        if self.gamma:
            inside = image.clamp(0, 1)
            image += inside ** _factor(self.gamma) - inside
        return black + image * (_factor(self.brightness) * (white - black))


def _random_span(side: int, length: int, holding: int | None) -> slice:
    first, last = 0, max(side - length, 0)
    if holding is not None:
        first, last = max(holding - length + 1, 0), min(holding, last)
    start = first + int(torch.randint(last - first + 1, ()))
    return slice(start, min(start + length, side))


def _foreground_pixel(mask: Tensor) -> tuple[int, int] | None:
    """A random pixel of a random class other than the mask's commonest."""
    counts = torch.bincount(mask.flatten(), minlength=VOID)[:VOID]
    counts[counts.argmax()] = 0
    if not counts.any():
        return None
    chosen = int(torch.multinomial((counts > 0).float(), 1))
    places = np.flatnonzero(mask.numpy() == chosen)
    return divmod(int(places[int(torch.randint(len(places), ()))]), mask.shape[1])
