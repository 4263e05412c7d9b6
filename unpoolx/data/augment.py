"""Random changes to an image and its mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torchvision.transforms.v2.functional as TF
from torch import Tensor
from torchvision.transforms import InterpolationMode

from unpoolx.checks import check_amount, check_choice, check_number, check_size
from unpoolx.data.images import resized
from unpoolx.data.source import VOID
from unpoolx.data.windows import PADDINGS, pad_to, rotated
from unpoolx.errors import UserError
from unpoolx.limits import MAX_SIDE, limit

MAX_ZOOM = limit("augment.scale")
ZOOM_STEPS = 9  # that stand for the whole range in checks

Pixel = tuple[int, int]


def resize(image: Tensor, mask: Tensor, size: list[int]) -> tuple[Tensor, Tensor]:
    image = resized(image, size) if image.is_floating_point() else TF.resize(image, size)
    return image, resized_mask(mask, size)


def resized_mask(mask: Tensor, size: Sequence[int]) -> Tensor:
    return TF.resize(mask[None], list(size), InterpolationMode.NEAREST_EXACT)[0]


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
    padding: str = "auto"

    def __post_init__(self) -> None:
        check_size("augment.crop", self.crop)
        if self.scale is not None and not (
            len(self.scale) == 2 and 0 < self.scale[0] <= self.scale[1] <= MAX_ZOOM
        ):
            raise UserError(
                f"augment.scale must be [low,high] with 0 < low <= high <= {MAX_ZOOM}, "
                f"not {self.scale}."
            )
        for name in ("brightness", "contrast", "saturation", "gamma"):
            check_number(f"augment.{name}", getattr(self, name), at_least=0)
        check_amount("augment.rotate", self.rotate, limit("augment.rotate"))
        check_amount("augment.foreground", self.foreground, 1)
        check_choice("augment.padding", self.padding, PADDINGS)
        if self.foreground and self.crop is None:
            raise UserError(
                "augment.foreground places crops. Set augment.crop=[H,W], or augment.foreground=0."
            )

    def __call__(
        self, image: Tensor, mask: Tensor, levels: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """An image of floats needs `levels`: what counts as black and as white in each band."""
        if self.scale is not None:
            image, mask = resize(image, mask, self._zoomed(mask.shape, _log_uniform(*self.scale)))
        if self.crop is not None or self.rotate:
            image, mask = self._cut(image, mask)
        if self.flip and torch.rand(()) < 0.5:
            image, mask = TF.horizontal_flip(image), mask.flip(-1)
        if self.vertical_flip and torch.rand(()) < 0.5:
            image, mask = TF.vertical_flip(image), mask.flip(-2)
        image = self._recolour(image) if levels is None else self._relight(image, *levels)
        return (image, mask) if self.crop is None else pad_to(image, mask, self.crop, self.padding)

    def zoomed_sizes(self, size: Sequence[int]) -> list[list[int]]:
        """Sizes from all over the range that the zoom takes `size` to, the largest first."""
        low, high = self.scale or (1, 1)
        zooms = np.geomspace(high, low, ZOOM_STEPS if low < high else 1).tolist()
        return [self._zoomed(size, zoom) for zoom in zooms]

    def _zoomed(self, size: Sequence[int], zoom: float) -> list[int]:
        height, width = (max(1, round(side * zoom)) for side in size)
        if height * width > 4 * MAX_SIDE**2:
            raise UserError(
                f"augment.scale={self.scale} enlarges an image to {height}x{width}, above "
                f"the limit of {4 * MAX_SIDE**2:,} pixels. Lower it, or set task.size."
            )
        return [height, width]

    def _cut(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """A random part with a scored pixel, if the mask has one."""
        favoured = self.foreground and torch.rand(()) < self.foreground
        part = self._cut_holding(image, mask, _foreground_pixel(mask) if favoured else None)
        if part[1].min() == VOID and mask.min() < VOID:
            return self._cut_holding(image, mask, _random_pixel(mask != VOID))
        return part

    def _cut_holding(
        self, image: Tensor, mask: Tensor, pixel: Pixel | None
    ) -> tuple[Tensor, Tensor]:
        size = self.crop or mask.shape
        rows, columns = window = list(map(_random_span, mask.shape, size, pixel or (None, None)))
        if not self.rotate:
            # Copies, since views would keep every whole image of the batch in memory.
            return image[:, rows, columns].clone(), mask[rows, columns].clone()
        pivot = pixel or [(span.start + span.stop - 1) / 2 for span in window]
        degrees = self.rotate * (2 * torch.rand(()).item() - 1)
        return rotated(image, mask, window, pivot, degrees, self.padding)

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


def _foreground_pixel(mask: Tensor) -> Pixel | None:
    """A random pixel of a random class other than the mask's commonest."""
    counts = torch.bincount(mask.flatten(), minlength=VOID)[:VOID]
    counts[counts.argmax()] = 0
    if not counts.any():
        return None
    return _random_pixel(mask == int(torch.multinomial((counts > 0).float(), 1)))


def _random_pixel(among: Tensor) -> Pixel:
    places = np.flatnonzero(among.numpy())
    return divmod(int(places[int(torch.randint(len(places), ()))]), among.shape[1])
