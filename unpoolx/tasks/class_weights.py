"""Loss weights that make up for rare classes."""

import math

import torch
from torch import Tensor

from unpoolx.checks import check_choice
from unpoolx.data.census import census
from unpoolx.data.source import MaskedImages
from unpoolx.errors import UserError

SCHEMES = ("none", "median_frequency", "sqrt_median_frequency", "enet")


def class_weights(
    scheme: str | list[float] | None, split: MaskedImages, num_classes: int, enet_constant: float
) -> Tensor:
    """One weight a class. A class that `split` lacks gets 0, where the formulas give infinity."""
    if isinstance(scheme, list):
        return _listed(scheme, num_classes)
    if scheme is None or scheme == "none":
        return torch.ones(num_classes)
    check_choice("task.class_weights", scheme, SCHEMES)

    sizes, counts = (each.double() for each in census(split, num_classes))
    areas, pixels = sizes.prod(1), counts.sum(0)
    if scheme == "enet":
        weights = 1 / torch.log(enet_constant + pixels / areas.sum())
    else:
        frequency = pixels / (areas @ (counts > 0).double())  # within the images that show a class
        weights = frequency.nanquantile(0.5) / frequency
        if scheme == "sqrt_median_frequency":
            weights = weights.sqrt()
    return weights.where(pixels > 0, 0).float()


def _listed(weights: list[float], num_classes: int) -> Tensor:
    usable = all(isinstance(weight, int | float) and 0 <= weight < math.inf for weight in weights)
    if len(weights) != num_classes or not usable or not any(weights):
        raise UserError(
            f"task.class_weights must list {num_classes} numbers, one a class, none negative and "
            f"not all zero; it is {weights}. Or name a scheme: {', '.join(SCHEMES)}."
        )
    return torch.tensor(weights, dtype=torch.float32)
