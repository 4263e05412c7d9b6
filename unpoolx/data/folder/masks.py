"""What a mask file holds, before anything is known of the classes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.tables import hex_colour
from unpoolx.data.images import open_image, orientation, turn
from unpoolx.data.rasters import describe, is_volume, read_page
from unpoolx.errors import UserError

MAX_SHADES = 1024  # a file with more is a photo, or smeared, unless it numbers its objects
BLACK, WHITE = "#000000", "#ffffff"
SMALL_ID = 64  # grey levels below this look black, so they were written as ids and not painted


class Shade(NamedTuple):
    """One distinct pixel. Which of these aspects is the label is decided for a whole set."""

    kind: str  # of its file: "grey", "palette" or "rgb"
    entry: int | None  # in the palette
    level: int | None  # if it is a grey
    colour: str | None  # if it has 8 bits
    transparent: bool = False


@dataclass
class Mask:
    kind: str
    codes: np.ndarray  # H x W: grey levels, palette entries, or RGB packed as 0xRRGGBB
    palette: np.ndarray | None = None  # 256 x 3
    lossy: bool = False
    has_orientation: bool = False  # its own EXIF tag, which has been applied
    see_through: bool = False  # some of it is not opaque
    drawn: bool = False  # by us, so it is exact

    def __post_init__(self) -> None:
        # Masks are long runs of one code: sorting the runs is far quicker than sorting the pixels.
        flat = self.codes.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        self.distinct, self._runs = np.unique(flat[starts], return_inverse=True)
        self._lengths = np.diff(starts, append=flat.size)

    def paint(self, values: np.ndarray) -> np.ndarray:
        """Give every pixel the value of its code. `values` runs parallel to `distinct`."""
        return np.repeat(values[self._runs], self._lengths).reshape(self.codes.shape)

    def areas(self) -> list[int]:
        """The number of pixels of each distinct code."""
        return np.bincount(self._runs, self._lengths).astype(np.int64).tolist()

    def shades(self) -> list[Shade]:
        if self.kind == "grey":
            return [
                Shade("grey", None, level, hex_colour([level] * 3) if 0 <= level < 256 else None)
                for level in self.distinct.tolist()
            ]
        return [
            Shade(
                self.kind,
                code if self.kind == "palette" else None,
                colour[0] if len(set(colour)) == 1 else None,
                hex_colour(colour),
                transparent=code == _TRANSPARENT,
            )
            for code, colour in zip(self.distinct.tolist(), self.colours().tolist(), strict=True)
        ]

    def colours(self) -> np.ndarray:
        """The RGB of each distinct code."""
        codes = self.distinct.astype(np.int64)[:, None]
        if self.palette is not None:
            return self.palette[self.distinct].astype(np.int64)
        return codes.repeat(3, 1) if self.kind == "grey" else (codes >> [16, 8, 0]) & 255

    def is_smeared(self) -> bool:
        """Whether JPEG or a smooth brush or resize made values that are not labels."""
        if len(self.distinct) > MAX_SHADES:
            return not self.numbers_objects()
        if self.lossy:
            return not {shade.colour for shade in self.shades()} <= {BLACK, WHITE}
        if len(self.distinct) < 5 or self.kind == "palette" or self.drawn:
            return False
        colours = self.colours()
        if colours.max() == 255 and (colours.min(1) >= 240).sum() > 4:
            return not self.numbers_objects()  # many kinds of nearly white: this was once a JPEG
        thin = self._thin()  # blends are many, cover little, and never fill a patch
        share = self._lengths[thin[self._runs]].sum() / self.codes.size
        specks = 7 if colours.max() < SMALL_ID else 2  # among ids, more may be real classes
        return bool(thin.sum() > max(specks, (~thin).sum()) and share < 0.25)

    def numbers_objects(self) -> bool:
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
        filled &= corner == self.codes[1:, 1:]
        patches = corner[filled]
        return ~np.isin(self.distinct, patches[np.diff(patches, prepend=patches[:1] + 1) != 0])


_TRANSPARENT = 1 << 24  # black, and apart from every opaque colour


def read_labels(pair: Pair, size: tuple[int, int], from_alpha: bool = False) -> Mask:
    """`size` is the upright image's, for polygons that do not state one."""
    if pair.drawing:
        indices = pair.drawing.draw(size, pair.page or 0)
        # One past the names is what is not scored, and -1 is background.
        return Mask("grey", np.array([*pair.values, -1, 0], np.int16)[indices], drawn=True)
    paths = [path for path, _ in pair.layers] or [pair.mask]
    first, *others = masks = [read_mask(path, from_alpha, pair.page) for path in paths]
    if not others:
        return first
    alike = all(m.kind == first.kind and np.array_equal(m.palette, first.palette) for m in others)  # type: ignore[arg-type]
    merged = np.zeros(first.codes.shape, np.int64)
    for path, mask in zip(paths, masks, strict=True):
        if mask.codes.shape != merged.shape:
            raise UserError(f"{path} and {paths[0]} differ in size. Export them again.")
        codes = mask.codes if alike else mask.paint(mask.colours() @ [1 << 16, 1 << 8, 1])
        drawn = (codes != 0) & (codes != _TRANSPARENT)
        if not mask.lossy and (drawn & (merged != 0) & (merged != codes)).any():
            raise UserError(
                f"{path} and another mask of {pair.image.name} give a pixel two labels, so they "
                "cannot be merged. Choose one kind of mask with data.masks."
            )
        merged = np.where(drawn, np.maximum(codes, merged) if mask.lossy else codes, merged)
    return replace(first, codes=merged) if alike else Mask("rgb", merged, lossy=first.lossy)


def read_mask(path: Path, from_alpha: bool = False, page: int | None = None) -> Mask:
    if page is not None or _is_array(path):
        pixels = read_page(path, page or 0, codes=True).pixels
        if pixels.shape[2] == 1:
            return Mask("grey", _whole_numbers(pixels[..., 0], path))
        if pixels.shape[2] > 4 or pixels.dtype != np.uint8:
            raise UserError(
                f"{path} has {pixels.shape[2]} bands of {pixels.dtype}. Save a mask with one band "
                "of class numbers, or in 8-bit colours."
            )
        image = Image.fromarray(pixels)
    else:
        image = open_image(path)
    lossy, tag = image.format in ("JPEG", "MPO"), orientation(image)
    image = turn(image, tag)
    kind, palette, see_through = "grey", None, False
    if from_alpha:
        codes = np.asarray(image.convert("RGBA").getchannel("A"))
    elif image.mode in ("P", "PA"):
        kind, codes = "palette", np.asarray(image if image.mode == "P" else image.getchannel(0))
        entries = image.getpalette() or np.arange(256).repeat(3).tolist()
        palette = np.array(entries + [0] * (768 - len(entries)), np.uint8).reshape(256, 3)
    elif len(image.getbands()) == 1:
        codes = _whole_numbers(np.asarray(image.convert("L") if image.mode == "1" else image), path)
    else:
        kind, (codes, see_through) = "rgb", _packed_colours(image, path)
    return Mask(kind, codes, palette, lossy, tag != 1, see_through)


def looks_like_mask(path: Path, binary: bool = False) -> bool:
    """Whether it has few values or long runs of them, as no photo has."""
    try:
        mask = read_mask(path)
    except UserError:
        return False
    if binary:
        return len(mask.distinct) <= 2
    if mask.lossy:  # black and white, with JPEG's noise
        levels = mask.paint(mask.colours().mean(1))
        return bool(levels.max() > 223 and (abs(levels - 127.5) > 96).mean() > 0.9)
    return len(mask.distinct) <= 16 or (mask.codes[:, 1:] == mask.codes[:, :-1]).mean() > 0.7


def _is_array(path: Path) -> bool:
    """Whether it holds numbers, of which Pillow knows few types, rather than a picture."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return is_volume(path)
    raster = describe(path)
    return raster.bands > 4 or (raster.bands == 1 and raster.dtype != "uint8")


def _whole_numbers(levels: np.ndarray, path: Path) -> np.ndarray:
    if levels.dtype.kind != "f":
        return levels
    if not ((np.abs(levels) < 2**31) & (levels == np.rint(levels))).all():
        raise UserError(f"{path} holds fractions or NaN, not classes. Save it as whole numbers.")
    return levels.astype(np.int32)


def _packed_colours(image: Image.Image, path: Path) -> tuple[np.ndarray, bool]:
    try:
        rgba = np.asarray(image.convert("RGBA"))
    except ValueError:
        raise UserError(f"{path} is in the colour mode {image.mode}. Save it as RGB.") from None
    codes, alpha = (rgba.view(">u4")[..., 0] >> 8).astype(np.int32), rgba[..., 3]
    if alpha.min() == 255 or (alpha.max() == 0 and codes.min() != codes.max()):
        return codes, False  # some writers leave a whole alpha channel at zero
    codes[alpha <= alpha.max() // 2] = _TRANSPARENT
    return codes, True


def ink_of(mask: Mask) -> frozenset[int]:
    """Up to two of the opaque colours. With only one in a whole set, the labels are in alpha."""
    opaque = mask.colours()[mask.distinct != _TRANSPARENT][:2]
    return frozenset((opaque @ [1 << 16, 1 << 8, 1]).tolist())
