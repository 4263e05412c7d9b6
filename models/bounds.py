"""Replaces the values of an image that lie far outside those of training, such as a fill of -9999.

A model's `band_statistics` may hold "bounds", a low and a high for each band, and "stand_ins", what
a value below the one and a value above the other become.
"""

from typing import Any

import torch
from torch import Tensor, nn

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


def bound_input(model: nn.Module, statistics: dict[str, Any]) -> None:
    """Make `model` bound what it is called with, before it normalises that."""
    if (bounds := bounds_of(statistics)) is not None:
        model.register_buffer("band_bounds", bounds, persistent=False)
        model.register_forward_pre_hook(_before_forward, prepend=True, with_kwargs=True)


def _before_forward(model: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    bounds = model.get_buffer("band_bounds")

    def bound(images: Tensor) -> Tensor:
        fits = (
            images.is_floating_point() and images.dim() == 4 and images.shape[1] == len(bounds[0])
        )
        return bounded(images, bounds) if fits else images  # normalising converts or refuses those

    if args:
        return (bound(args[0]), *args[1:]), kwargs
    name = next(iter(kwargs))
    return args, kwargs | {name: bound(kwargs[name])}
