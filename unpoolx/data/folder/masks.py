"""What a mask file holds, before anything is known of the classes."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from unpoolx.data.folder.spec import BLACK, TRANSPARENT, WHITE, Key, hex_colour
from unpoolx.data.formats.rasters import read_page
from unpoolx.errors import UserError

MAX_VALUES = 1024  # a file with more is a photo, or smeared, unless it numbers its objects
SMALL_ID = 64  # grey levels below this look black, so they were written as ids and not painted
PACK = (1 << 16, 1 << 8, 1)  # RGB as one number
CLEAR = 1 << 24  # the code of transparent: black, and apart from every opaque colour


class Value(NamedTuple):
    """One distinct pixel. The spec's encoding says which aspect of it is the label."""

    kind: str  # of its file: "grey", "palette", "scaled", "rgb" or "named"
    entry: int | None = None  # the stored number, where a palette or a scale makes another of it
    grey: int | None = None
    colour: str | None = None  # if it has 8 bits
    label: str | None = None  # a shape's, or TRANSPARENT

    def key(self, encodings: Mapping[str, str]) -> Key:
        encoding = encodings.get(self.kind)
        entry = self.entry if encoding == "index" else None
        grey = None if encoding == "colour" else self.grey
        return next(k for k in (entry, grey, self.colour, self.grey, self.label) if k is not None)


@functools.lru_cache(2**16)  # and so a set's masks share their values
def _value(kind: str, code: int, red: int, green: int, blue: int) -> Value:
    colour = hex_colour((red, green, blue)) if 0 <= red < 256 else None
    entry = code if kind in ("palette", "scaled") else None
    grey = red if red == green == blue else None
    return Value(kind, entry, grey, colour, TRANSPARENT if (kind, code) == ("rgb", CLEAR) else None)


@dataclass
class Mask:
    kind: str
    codes: np.ndarray  # H x W: grey levels, palette entries, packed RGB, or 1 + a label's index
    palette: np.ndarray | None = None  # N x 3
    labels: Sequence[str] = ()
    lossy: bool = False
    turned: bool = False  # by its own EXIF tag
    no_data: int | None = None

    def __post_init__(self) -> None:
        # Masks are long runs of one code: sorting the runs is far quicker than sorting the pixels.
        flat = self.codes.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        self.distinct, self._runs = np.unique(flat[starts], return_inverse=True)
        self._lengths = np.concatenate([starts[1:], [flat.size]]) - starts

    def paint(self, values: np.ndarray) -> np.ndarray:
        """Give every pixel the value of its code. `values` runs parallel to `distinct`."""
        return np.repeat(values[self._runs], self._lengths).reshape(self.codes.shape)

    def areas(self) -> list[int]:
        return np.bincount(self._runs, self._lengths).astype(np.int64).tolist()

    def values(self) -> list[Value]:
        codes, kind = self.distinct.tolist(), self.kind
        if kind == "named":
            blank = Value(kind, grey=0)
            return [Value(kind, label=self.labels[k - 1]) if k else blank for k in codes]
        colours = self.colours().tolist()
        return [_value(kind, code, *rgb) for code, rgb in zip(codes, colours, strict=True)]

    def colours(self) -> np.ndarray:
        """The RGB of each distinct code."""
        if self.palette is not None:
            return self.palette[self.distinct].astype(np.int64)
        codes = self.distinct.astype(np.int64)[:, None]
        return (codes >> [16, 8, 0]) & 255 if self.kind == "rgb" else codes.repeat(3, 1)

    def is_smeared(self) -> bool:
        """Whether JPEG or a smooth brush or resize made values that are not labels."""
        if self.kind in ("palette", "named"):
            return False
        if len(self.distinct) > MAX_VALUES:
            return not self._numbers_objects()
        if self.lossy:
            return not {value.colour for value in self.values()} <= {BLACK, WHITE}
        if len(self.distinct) < 5:
            return False
        colours = self.colours()
        if colours.max() == 255 and (colours.min(1) >= 240).sum() > 4:
            return not self._numbers_objects()  # many kinds of nearly white: this was once a JPEG
        thin = self._thin()  # blends are many, cover little, and never fill a patch
        share = self._lengths[thin[self._runs]].sum() / self.codes.size
        specks = 7 if colours.max() < SMALL_ID else 2  # among ids, more may be real classes
        return bool(thin.sum() > max(specks, (~thin).sum()) and share < 0.25)

    def _numbers_objects(self) -> bool:
        """Whether it has hundreds of values, and each is a patch on a background of 0."""
        if self.kind != "grey" or len(self.distinct) < 200 or self.distinct[0] != 0:
            return False
        runs = np.flatnonzero(self.distinct[self._runs])
        on_background = (self._runs[runs - 1] == 0).mean() > 0.2  # a blur's levels lie on others
        return bool(on_background and self._thin().mean() < 0.1)

    def _thin(self) -> np.ndarray:
        """For each distinct code, whether it fills no patch of 2 x 2 pixels."""
        corner = self.codes[:-1, :-1]
        filled = (corner == self.codes[1:, :-1]) & (corner == self.codes[:-1, 1:])
        patches = corner[filled & (corner == self.codes[1:, 1:])]
        return ~np.isin(self.distinct, patches[np.diff(patches, prepend=patches[:1] + 1) != 0])


def read_mask(path: Path, page: int | None = None, alpha: bool = False) -> Mask:
    read = read_page(path, page or 0, codes=True)
    pixels, kind, palette, no_data = read.pixels, "grey", read.palette, read.no_data
    if alpha and read.alpha:
        codes, palette = pixels[..., -1], None
    elif palette is not None:
        kind, codes = "palette" if palette.shape[1] == 3 else "scaled", pixels[..., 0]
        palette = np.broadcast_to(palette, (len(palette), 3))
    elif pixels.shape[2] == 1:
        codes = pixels[..., 0]
    elif pixels.shape[2] > 4 or pixels.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"{path} has {pixels.shape[2]} bands of {pixels.dtype}. Save a mask with one band of "
            "class numbers, or in 8-bit colours."
        )
    else:
        kind, codes = "rgb", _packed(pixels if pixels.itemsize == 1 else pixels >> 8)
    if codes.dtype.kind == "f":
        if no_data is not None and not abs(no_data) < 2**31:  # NaN, or the least float
            codes, no_data = np.where(np.abs(codes) < 2**31, codes, -1), -1
        whole = np.rint(codes)  # NIfTI's scale leaves them a little off
        if not ((np.abs(codes) < 2**31) & (np.abs(codes - whole) < 0.002)).all():
            raise UserError(f"{path} holds fractions or NaN, not classes. Save whole numbers.")
        codes = whole.astype(np.int32)
    fill = int(no_data) if no_data is not None and abs(no_data) < 2**32 and kind != "rgb" else None
    return Mask(kind, codes, palette, (), read.lossy, read.orientation != 1, fill)


def _packed(pixels: np.ndarray) -> np.ndarray:
    rgba = np.asarray(Image.fromarray(pixels.astype(np.uint8, copy=False)).convert("RGBA"))
    codes, alpha = (rgba.view(">u4")[..., 0] >> 8).astype(np.int32), rgba[..., 3]
    # Some writers leave a whole alpha channel at zero.
    if alpha.min() < 255 and (alpha.any() or codes.min() == codes.max()):
        codes[alpha <= alpha.max() // 2] = CLEAR
    return codes


def looks_like_mask(path: Path, most: int = 16) -> bool:
    """Whether it has at most so many values, or else long runs of them, as no photo has."""
    try:
        mask = read_mask(path)
    except UserError:
        return False
    if mask.lossy:  # black and white, with JPEG's noise
        levels = mask.paint(mask.colours().mean(1))
        return bool(levels.max() > 223 and (abs(levels - 127.5) > 96).mean() > 0.9)
    has_runs = most > 2 and (mask.codes[:, 1:] == mask.codes[:, :-1]).mean() > 0.7
    return len(mask.distinct) <= most or bool(has_runs)
