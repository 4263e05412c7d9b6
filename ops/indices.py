"""Between offsets in windows and the flat indices of other frameworks."""

import math

import torch
from torch import Tensor

from .geometry import Geometry
from .reference import elements_at, window_starts

FORMATS = ("torch", "onnx", "tensorflow")


def to_indices(offsets: Tensor, geometry: Geometry, format: str, include_batch: bool) -> Tensor:
    """(N, C, *output_size) offsets as indices of the same shape; -1 where there is no cell."""
    elements = elements_at(offsets, geometry)
    first, step = _numbering(offsets, geometry, format, include_batch)
    return torch.where(elements < math.prod(geometry.input_size), first + elements * step, -1)


def offsets_at(elements: Tensor, geometry: Geometry) -> Tensor:
    """The tap of its window at or before each flat cell of a plane."""
    offsets, place_value = torch.zeros_like(elements), 1
    for axis in reversed(range(geometry.dims)):
        size, _, kernel, _, _, dilation = geometry.along(axis)
        tap = (elements % size - window_starts(geometry, axis, elements.device)) // dilation
        offsets += tap.clamp(0, kernel - 1) * place_value
        elements, place_value = elements // size, place_value * kernel
    return offsets


def to_offsets(indices: Tensor, geometry: Geometry, format: str, include_batch: bool) -> Tensor:
    """The inverse of `to_indices`. Refuses an index that is not a tap of its window."""
    first, step = _numbering(indices, geometry, format, include_batch)
    offsets = offsets_at((indices - first) // step, geometry)
    # Whatever was rounded or clamped does not come back the same.
    wrong = (to_indices(offsets, geometry, format, include_batch) != indices) | (indices < 0)
    if not indices.is_meta and wrong.any():
        sample, channel, *window = wrong.nonzero()[0].tolist()
        raise ValueError(
            f"the {format} index {int(indices[wrong][0])} is outside its window {tuple(window)}, "
            f"in sample {sample} and channel {channel} ({int(wrong.sum())} such indices); check "
            "input_size, the pooling's arguments and the format"
        )
    return offsets


def check_format(format: str, include_batch: bool) -> None:
    if format not in FORMATS:
        raise ValueError(f"the index format must be one of {', '.join(FORMATS)}; got {format!r}")
    if include_batch and format != "tensorflow":
        raise ValueError("only tensorflow indices have a choice of include_batch_in_index")


def _numbering(
    like: Tensor, geometry: Geometry, format: str, include_batch: bool
) -> tuple[Tensor | int, int]:
    """The index of the first cell of each plane, and the step from a cell to the next."""
    if format == "torch":
        return 0, 1
    samples, channels = like.shape[:2]
    plane, ones = math.prod(geometry.input_size), [1] * geometry.dims
    sample = torch.arange(samples, device=like.device).reshape(samples, 1, *ones)
    channel = torch.arange(channels, device=like.device).reshape(channels, *ones)
    if format == "onnx":
        return (sample * channels + channel) * plane, 1
    return sample * (plane * channels if include_batch else 0) + channel, channels
