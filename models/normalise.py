"""Fits a model to images other than 8-bit RGB: their bands' statistics, and its first layer.

Each band is brought to about the brightness and contrast of a photograph in [0, 1]. So a model's
own preprocessing, and weights that were trained on photographs, serve for any data.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx.errors import UserError
from unpoolx.models.bounds import bounds_of
from unpoolx.models.inputs import MEAN, STD, normalised
from unpoolx.models.preprocess import ColourResponseNorm, Preprocess

BandStatistics = dict[str, list[float]]  # "mean" and "std", each with a number for every band


def count_bands(statistics: Any) -> int:
    try:
        pairs = list(zip(statistics["mean"], statistics["std"], strict=True))
        if pairs and all(math.isfinite(mean) and 0 < std < math.inf for mean, std in pairs):
            return len(pairs)
    except (TypeError, KeyError, ValueError):
        pass
    raise UserError(
        'band_statistics must be {"mean": [...], "std": [...]}, with a finite number for each '
        f"band and every std above 0, not {statistics!r}."
    )


def black_and_white(statistics: BandStatistics) -> tuple[Tensor, Tensor]:
    """The values of each band (C x 1 x 1) that are normalised to 0 and to 1."""
    mean, std = (torch.tensor(statistics[key]).view(-1, 1, 1) for key in ("mean", "std"))
    return mean - std * MEAN / STD, mean + std * (1 - MEAN) / STD


def normalise_input(model: nn.Module, statistics: BandStatistics, channels: int) -> None:
    """Make `model` bound and normalise its input. One band may feed all its `channels`.

    It is a hook, so that it serves any model, also a user's, and changes no state-dict key.
    """
    for name, key in ("band_mean", "mean"), ("band_std", "std"):
        values = torch.tensor(statistics[key], dtype=torch.float32).expand(channels)
        model.register_buffer(name, values.reshape(-1, 1, 1).clone(), persistent=False)
    model.register_buffer("band_bounds", bounds_of(statistics), persistent=False)
    model.register_forward_pre_hook(_before_forward, with_kwargs=True)
    # That layer peaks at 72% of white and then falls, so a bright band would pass for a darker one.
    for name, layer in list(model.named_modules()):
        if isinstance(layer, ColourResponseNorm):
            model.set_submodule(name, nn.Identity())


def _before_forward(model: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if args:
        return (normalised(model, args[0]), *args[1:]), kwargs
    name = next(iter(kwargs))
    return args, kwargs | {name: normalised(model, kwargs[name])}


def reverses_bands(model: nn.Module) -> bool:
    return any(isinstance(layer, Preprocess) and layer.bgr for layer in model.modules())


def adapted_filters(weight: Tensor, channels: int, reverse: bool) -> Tensor:
    """A first layer's filters for another number of bands, with the same response to grey.

    The bands that both have keep their filters, and the others share equally in what is left to
    make up. `reverse` says that the filters see the bands last to first.
    """
    if weight.shape[1] == channels:
        return weight
    weight = weight.flip(1) if reverse else weight
    total, before = weight.sum(1, keepdim=True), weight.shape[1]
    result = weight.new_zeros(len(weight), channels, *weight.shape[2:])
    if channels < before:
        result += weight[:, :channels] + weight[:, channels:].sum(1, keepdim=True) / channels
    else:
        result[:, :before] = weight * (before / channels)
        result[:, before:] = total / channels
    return result.flip(1) if reverse else result
