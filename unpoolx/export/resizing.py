"""`images.resized` in operators that every runtime has, for any size of input.

ONNX's own antialiasing is missing from some runtimes, and does not round as torch does for bytes.
One grey level is enough to move a switch, so bytes are rounded here as torch rounds them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

LARGEST_WEIGHT = 2**15 - 0.5  # torch filters bytes in int16, with as many bits as fit


def resized(images: Tensor, size: Sequence[int], as_bytes: bool, has_gaps: bool) -> Tensor:
    """Of N x C x H x W floats. Bytes are from 0 to 1, and gaps are NaN."""
    if not has_gaps:
        return _filtered(images, size, as_bytes)
    missing = images.isnan()
    share = _filtered(missing.float(), size, as_bytes=False)
    means = _filtered(torch.where(missing, 0, images), size, as_bytes) / (1 - share)
    return torch.where(share > 0.5, torch.nan, means)


def _filtered(images: Tensor, size: Sequence[int], as_bytes: bool) -> Tensor:
    if as_bytes:
        images = (images * 255 + 0.5).floor()
    for count in reversed(size):  # the width first
        images = _rows(images.transpose(2, 3), count, as_bytes)
    return images / 255 if as_bytes else images


def _rows(images: Tensor, count: int, rounds: bool) -> Tensor:
    """`count` rows, each the mean of those under a triangle. Places count 1/(2 `count`) rows."""
    rows = images.shape[2]
    centres = (2 * torch.arange(count)[:, None] + 1) * rows
    radius = 2 * torch.full((1, 1), rows, dtype=torch.long).clamp(min=count)
    first = (centres - radius + count).clamp(min=0) // (2 * count)
    taps = first + torch.arange(2 * (rows // count) + 3)
    weights = (radius - ((2 * taps + 1) * count - centres).abs()).clamp(min=0).float()
    weights = weights * (taps < rows).float()
    weights = weights / weights.sum(1, keepdim=True)
    if rounds:
        unit = 2 ** (LARGEST_WEIGHT / weights.amax((0, 1), keepdim=True)).log2().floor()
        weights = (weights * unit + 0.5).floor() / unit
    read = images.index_select(2, taps.clamp(max=rows - 1).flatten()).unflatten(2, taps.shape)
    means = (read * weights[..., None]).sum(3)
    return (means + 0.5).floor() if rounds else means
