"""Replaces the values of an image that lie far outside those of training, such as a fill of -9999.

A model's `band_statistics` may hold "bounds", a low and a high for each band, and "stand_ins", what
a value below the one and a value above the other become.
"""

from typing import Any

import torch
from torch import Tensor

from unpoolx.errors import UserError


def bounds_of(statistics: dict[str, Any]) -> Tensor | None:
    """Low, high and their stand-ins, each C x 1 x 1."""
    if "bounds" not in statistics:
        return None
    try:
        pairs = [statistics["bounds"], statistics["stand_ins"]]
        table = torch.tensor(pairs, dtype=torch.float32).transpose(1, 2)
        return table.reshape(4, len(statistics["mean"]), 1, 1)
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError):
        raise UserError(
            'The "bounds" and "stand_ins" of band_statistics must each have two numbers a band.'
        ) from None


def bounded(images: Tensor, bounds: Tensor | None) -> Tensor:
    """One image or a batch. NaN stays."""
    if bounds is None:
        return images
    low, high, below, above = bounds
    return torch.where(images < low, below, torch.where(images > high, above, images))
