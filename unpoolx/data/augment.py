"""Random changes to an image and its mask."""

from dataclasses import dataclass

import torch
import torchvision.transforms.v2.functional as TF
from torch import Tensor
from torchvision.transforms import InterpolationMode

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
        if self.crop is not None:
            rows, columns = map(_random_span, mask.shape, self.crop)
            # Copies, since views would keep every whole image of the batch in memory.
            image, mask = image[:, rows, columns].clone(), mask[rows, columns].clone()
        if self.flip and torch.rand(()) < 0.5:
            image, mask = TF.horizontal_flip(image), mask.flip(-1)
        image = self._recolour(image) if levels is None else self._relight(image, *levels)
        return (image, mask) if self.crop is None else pad_to(image, mask, *self.crop)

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


def _random_span(side: int, length: int) -> slice:
    start = int(torch.randint(max(side - length, 0) + 1, ()))
    return slice(start, start + length)
