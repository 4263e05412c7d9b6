"""Parts of an image and its mask that may reach past their edges, where the mask is void.

The loss leaves void pixels out, but BatchNorm does not. A flat fill would shift each batch's
statistics by its share of the batch, so by default the image goes on as its own mirror image.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from unpoolx.data.source import VOID

PADDINGS = ("auto", "mirror", "black")  # auto mirrors, unless the task settles it otherwise


def window(
    image: Tensor, mask: Tensor, corner: Sequence[int], size: Sequence[int], padding: str = "mirror"
) -> tuple[Tensor, Tensor]:
    """The part of `size` whose top left pixel is at `corner` (row, column)."""
    inside = []
    for axis, start, length, side in zip((-2, -1), corner, size, mask.shape, strict=True):
        places = torch.arange(start, start + length)
        read = _mirrored(places, side).long()
        image, mask = image.index_select(axis, read), mask.index_select(axis, read)
        inside.append(read == places)
    return _padded(image, mask, inside[0][:, None] & inside[1], padding)


def pad_to(
    image: Tensor, mask: Tensor, size: Sequence[int], padding: str = "mirror"
) -> tuple[Tensor, Tensor]:
    """Grow to `size` at the bottom and right."""
    return (
        (image, mask) if mask.shape == tuple(size) else window(image, mask, (0, 0), size, padding)
    )


def rotated(
    image: Tensor,
    mask: Tensor,
    spans: Sequence[slice],
    pivot: Sequence[float],
    degrees: float,
    padding: str = "mirror",
) -> tuple[Tensor, Tensor]:
    """Those rows and columns of both, after they are turned anticlockwise about `pivot`.

    torchvision's rotation would turn the whole image for one crop, and blend its fill into pixels
    that are scored.
    """
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down, right = (
        torch.arange(*span.indices(side)) - float(centre)
        for span, side, centre in zip(spans, mask.shape, pivot, strict=True)
    )
    down = down[:, None]
    places = pivot[0] + cos * down + sin * right, pivot[1] - sin * down + cos * right
    inside, nearest, grid = torch.tensor(True), [], []
    for axis, (place, side) in enumerate(zip(places, mask.shape, strict=True), 1):
        read = place if padding == "black" else _mirrored(place, side)
        nearest.append(read.round().clamp(0, side - 1).long())
        inside = inside & (place.round() == nearest[-1])
        # Only the part that is read becomes floats.
        first, stop = max(int(nearest[-1].min()) - 1, 0), min(int(nearest[-1].max()) + 2, side)
        image = image.narrow(axis, first, stop - first)
        grid.append((read - first + 0.5) * (2 / (stop - first)) - 1)
    turned = F.grid_sample(
        image[None].float(),
        torch.stack(grid[::-1], 2)[None],
        padding_mode="border",
        align_corners=False,
    )[0]
    turned = turned if image.is_floating_point() else turned.round().byte()
    return _padded(turned, mask[nearest[0], nearest[1]], inside, padding)


def _mirrored(places: Tensor, side: int) -> Tensor:
    """Where along an axis of `side` pixels each place is read, with mirrors at both edges."""
    folded = side - 0.5 - ((places + 0.5) % (2 * side) - side).abs()
    return folded.where((places < 0) | (places > side - 1), places)


def _padded(image: Tensor, mask: Tensor, inside: Tensor, padding: str) -> tuple[Tensor, Tensor]:
    if padding == "black":  # among floats, no data: zero may be far from all their values
        image = image.where(inside, torch.nan if image.is_floating_point() else 0)
    return image, mask.where(inside, VOID)
