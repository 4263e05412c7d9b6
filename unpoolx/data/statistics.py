"""The mean and spread of each band of a training split."""

import torch
from tqdm import tqdm

from unpoolx.data.source import MaskedImages
from unpoolx.errors import UserError

MIN_IMAGES, MAX_IMAGES = 16, 512
MAX_VALUES = 1 << 28  # so that few large images are read


def band_statistics(split: MaskedImages) -> dict[str, list[float]]:
    """Over images from all through the split. What is NaN is left out."""
    if not len(split):
        raise UserError("The train split is empty.")
    fitting = max(MAX_VALUES // split.image(0).numel(), MIN_IMAGES)
    count, moments = min(len(split), MAX_IMAGES, fitting), []
    for k in tqdm(range(count), "Measuring the bands", delay=2, leave=False, disable=None):
        bands = []
        for band in split.image(k * len(split) // count).numpy():
            values = band[band == band]
            own = (values.mean(dtype=float), values.var(dtype=float)) if values.size else (0, 0)
            bands.append((values.size, *own))
        moments.append(bands)
    sizes, means, variances = torch.tensor(moments, dtype=torch.double).unbind(2)
    shares = sizes / sizes.sum(0).clamp(min=1)
    mean = (shares * means).sum(0)
    std = (shares * (variances + (means - mean) ** 2)).sum(0).sqrt()
    # A band that never changes says nothing, and must not magnify what later images hold there.
    std = torch.where(std > 1e-7 * mean.abs(), std, mean.abs().clamp(min=1))
    return {"mean": mean.tolist(), "std": std.tolist()}
