"""The mean, spread and range of each band of a training split."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import ndimage

from unpoolx.data.fills import Fill, find_fills
from unpoolx.data.source import MaskedImages
from unpoolx.errors import UserError
from unpoolx.messages import terminal_bar

MIN_IMAGES, MAX_IMAGES = 16, 512
MAX_VALUES = 1 << 28  # so that few large images are read
MIN_DRAWN, MAX_DRAWN = 64, 1 << 18  # pixels that fills are sought in: of an image, and in all
SHADE = 3  # standard deviations from the mean, of a fill that the model is to see
LARGEST = float(np.finfo(np.float32).max)


def band_statistics(split: MaskedImages) -> dict[str, Any]:
    """Over images from all through the split. NaN and fills are left out.

    `models/bounds.py` explains "bounds" and "stand_ins", and "fills" lists each band's.
    """
    if not len(split):
        raise UserError("The train split is empty.")
    first = split.image(0)
    count = min(len(split), MAX_IMAGES, max(MAX_VALUES // first.numel(), MIN_IMAGES))

    def indices(title: str) -> Iterable[int]:
        return terminal_bar([k * len(split) // count for k in range(count)], title, delay=2)

    pairs = ((split.image(index), split.mask(index)) for index in indices("Looking for fills"))
    fills = find_fills(pairs, max(MAX_DRAWN // (count * len(first)), MIN_DRAWN))
    moments = [
        list(map(_moments, split.image(index).numpy(), fills))
        for index in indices("Measuring the bands")
    ]
    bands = list(map(_of_band, np.array(moments).swapaxes(0, 1), fills))
    return {key: [band[key] for band in bands] for key in bands[0]}


def _moments(band: np.ndarray, fills: list[Fill]) -> tuple[float, ...]:
    """The count, mean, variance, least and greatest of the values that are clear of fills."""
    known = band == band
    if fills:
        known &= ~ndimage.maximum_filter(np.isin(band, [fill.value for fill in fills]), 3)
    if not (values := band[known]).size:
        return 0, 0, 0, np.inf, -np.inf
    mean, variance = values.mean(dtype=float), values.var(dtype=float)
    return values.size, mean, variance, values.min(), values.max()


def _of_band(moments: np.ndarray, fills: list[Fill]) -> dict[str, Any]:
    sizes, means, variances, least, greatest = moments.T
    shares = sizes / max(sizes.sum(), 1)
    mean = float(shares @ means)
    std = float(shares @ (variances + (means - mean) ** 2)) ** 0.5
    # A band that never changes says nothing, and must not magnify what later images hold there.
    std = std if std > 1e-7 * abs(mean) else max(abs(mean), 1.0)
    low, high = min(least.min(), mean - SHADE * std), max(greatest.max(), mean + SHADE * std)
    bounds, stand_ins = [], []
    for sign, end in (-1, low), (1, high):
        # Room for augmentation and for new images, but none for a fill that was not seen here.
        bound = stand_in = float(np.clip(end + sign * (high - low), -LARGEST, LARGEST))
        if own := [fill for fill in fills if sign * (fill.value - mean) > 0]:
            nearest = min(sign * (fill.value - mean) for fill in own)
            bound = mean + sign * min(abs(bound - mean), (abs(end - mean) + nearest) / 2)
            stand_in = mean if all(fill.is_gap for fill in own) else mean + sign * SHADE * std
        bounds.append(float(bound))
        stand_ins.append(stand_in)
    values = [fill.value for fill in fills]
    return {"mean": mean, "std": std, "bounds": bounds, "stand_ins": stand_ins, "fills": values}
