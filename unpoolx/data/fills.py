"""Finds fills: values such as -9999, so far from a band's others that they would flatten it.

No list of usual values decides this, since -999 is air in a CT scan and 65535 may be a highlight.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from torch import Tensor

from unpoolx.data.source import VOID

FLATTENING = 3  # times that fills must widen a band's standard deviation
MAX_FILLS = 3  # at each end of a band, as files from several sources have their own
MAX_STRAYS = 0.01  # the share of a gap's pixels that may have another class than the commonest


class Fill(NamedTuple):
    value: float
    label: int  # the class that most of its scored pixels have
    is_gap: bool  # it says nothing about the classes, and so is no data


class Pixels(NamedTuple):
    """Some pixels of one band, with the least and the greatest value round each."""

    values: np.ndarray
    least: np.ndarray
    greatest: np.ndarray
    labels: np.ndarray


def find_fills(pairs: Iterable[tuple[Tensor, Tensor]], each: int) -> list[list[Fill]]:
    """Each band's fills, from about `each` pixels of every image and its mask."""
    random = np.random.default_rng(0)
    drawn = [_draw(image.numpy(), mask.numpy(), each, random) for image, mask in pairs]
    bands = np.concatenate(drawn, 2)
    return [_fills(Pixels(*band[:, ~np.isnan(band[0])].astype(float))) for band in bands]


def _draw(
    image: np.ndarray, mask: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Bands x the fields of `Pixels` x pixels. Each band's extremes are among them."""
    places, bands = random.integers(mask.size, size=min(count, mask.size)), []
    for band in image:
        ends = [(band == end.reduce(band, None)).argmax() for end in (np.fmin, np.fmax)]
        rows, columns = np.unravel_index(np.append(places, ends), mask.shape)
        round_it = [
            band.take(np.ravel_multi_index((rows + down, columns + right), mask.shape, "clip"))
            for down, right in product((-1, 0, 1), repeat=2)
        ]
        extremes = np.fmin.reduce(round_it), np.fmax.reduce(round_it)
        bands.append([band[rows, columns], *extremes, mask[rows, columns]])
    return np.array(bands, np.float32)


def _fills(pixels: Pixels) -> list[Fill]:
    """The fewest of the outermost values without which the band is as narrow as it gets."""
    distinct, options = np.unique(pixels.values), []
    for below, above in sorted(product(range(MAX_FILLS + 1), repeat=2), key=sum):
        kept = distinct[below : max(len(distinct) - above, 0)]
        if len(kept) < 2:
            continue
        ends = distinct[:below], distinct[len(distinct) - above :]
        # A resampled file has blends of a fill and the data beside it.
        clear = pixels.least > ends[0].max(initial=-np.inf)
        clear &= pixels.greatest < ends[1].min(initial=np.inf)
        if clear.any() and np.ptp(pixels.values[clear]):
            options.append((pixels.values[clear].std(), ends, pixels.labels[clear]))
    found: list[Fill] = []
    narrowest = options[0][0] if options else 0
    for spread, ends, others in options:
        if spread * FLATTENING < narrowest:
            sides = [[_described(value, pixels, others) for value in end] for end in ends]
            # The fills at one end get one stand-in, so they must not mark different classes.
            if all(len({fill.label for fill in side}) <= 1 for side in sides):
                found, narrowest = sides[0] + sides[1], spread
    return found


def _described(value: float, pixels: Pixels, others: np.ndarray) -> Fill:
    """`others` are the labels of the pixels that hold no fill."""
    own, elsewhere = (
        np.bincount(labels.astype(int), minlength=VOID)[:VOID]
        for labels in (pixels.labels[pixels.values == value], others)
    )
    commonest = int(elsewhere.argmax())
    # What most of an image holds, as paper does round ink, gives the rest its shape.
    is_gap = own.sum() - own[commonest] <= MAX_STRAYS * own.sum() and own.sum() <= elsewhere.sum()
    return Fill(float(value), int(own.argmax()) if own.any() else commonest, bool(is_gap))
