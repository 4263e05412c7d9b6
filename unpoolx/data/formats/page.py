"""What every reader returns, and the limits on its size."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unpoolx.data.images import MAX_PIXELS
from unpoolx.errors import UserError

MAX_VALUES = 4 * MAX_PIXELS  # of a page, over all its bands


class Raster(NamedTuple):
    """What a file's header says. The size is the first page's, before any EXIF rotation."""

    height: int
    width: int
    bands: int
    dtype: str
    pages: int


class Page(NamedTuple):
    pixels: np.ndarray  # H x W x C, upright
    alpha: bool = False  # the file calls its last band alpha
    no_data: float | None = None  # the value that the file says is no measurement
    orientation: int = 1  # the EXIF rotation that was undone
    palette: np.ndarray | None = None  # what each code is shown as: N x 3 colours, or N x 1 greys
    band_names: tuple[str, ...] = ()  # where the bands are channels, and so make no colour
    lossy: bool = False


def require_page_size(path: str | Path, shape: Sequence[int]) -> None:
    height, width, bands = shape
    if height * width > MAX_PIXELS or height * width * bands > MAX_VALUES:
        raise UserError(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels, or of {MAX_VALUES:,} "
            "values in all its bands. Scale it down or cut it up."
        )
