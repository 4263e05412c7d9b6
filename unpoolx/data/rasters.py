"""Read any image file at full depth: every page, with all its bands, in the file's own type."""

import functools
import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from unpoolx.data.images import MAX_PIXELS, naming_faults, opened, orientation
from unpoolx.errors import UserError, import_extra

VOLUME_SUFFIXES = (".nii", ".nii.gz")
MAX_VALUES = 4 * MAX_PIXELS  # of a page, over all its bands
SLAB_VALUES = 1 << 24  # of a compressed volume, that are read at a time

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OWN_MODES = ("L", "LA", "RGB", "RGBA", "F")  # and those of whole numbers, which start with I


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


def describe(path: str | Path) -> Raster:
    if is_volume(path):
        volume = open_volume(path)
        width, height, pages, bands = (*volume.shape, 1, 1)[:4]
        return Raster(height, width, bands, _volume_dtype(volume).name, pages)
    if is_tiff(path):
        from unpoolx.data import tiff

        return tiff.describe(Path(path))
    with opened(path) as image:
        # The other frames of a phone's JPEG are previews and depth maps.
        pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if (deep := _deep_pixels(image, path)) is not None:
            return Raster(image.height, image.width, deep.shape[2], deep.dtype.name, pages)
        dot = from_pillow(Image.new(image.mode, (1, 1))).pixels
        return Raster(image.height, image.width, dot.shape[2], dot.dtype.name, pages)


def read_page(path: str | Path, page: int = 0, codes: bool = False) -> Page:
    """With `codes`, as for a mask, it gives the stored numbers and not what they are shown as."""
    if is_volume(path):
        return _slice(path, page)
    if is_tiff(path):
        from unpoolx.data import tiff

        return tiff.read_page(Path(path), page, codes)
    with opened(path) as image:
        image.seek(page)
        if (deep := _deep_pixels(image, path)) is None:
            return from_pillow(image, codes)
        turned = orientation(image)
        return Page(upright(deep, turned), deep.shape[2] in (2, 4), None, turned)


def from_pillow(image: Image.Image, codes: bool = False) -> Page:
    image.load()
    turned, mode, lossy = orientation(image), image.mode, image.format in ("JPEG", "MPO")
    palette = None
    if mode in ("P", "PA") and codes:
        entries = image.getpalette() or np.arange(256).repeat(3).tolist()
        palette = np.array(entries + [0] * (768 - len(entries)), np.uint8).reshape(256, 3)
    if mode == "1":
        image = image.convert("L")
    elif mode in ("P", "PA") and not codes:
        image = image.convert("RGBA").convert("RGB")  # Pillow warns about going straight to RGB
    elif mode not in (*_OWN_MODES, "P", "PA") and not mode.startswith("I"):
        image = image.convert("RGB")
    pixels = np.atleast_3d(np.array(image))
    if mode.startswith("I;16") or (mode == "I" and image.format != "TIFF"):
        pixels = pixels.astype(np.uint16)  # Pillow keeps some 16-bit files in 32 bits
    return Page(upright(pixels, turned), image.mode.endswith("A"), None, turned, palette, (), lossy)


def upright(pixels: np.ndarray, exif_orientation: int) -> np.ndarray:
    """H x W x C pixels that are stored in this orientation, contiguous and in native byte order."""
    if exif_orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if exif_orientation in (3, 4, 7, 8) else 1
    columns = -1 if exif_orientation in (2, 3, 6, 7) else 1
    return np.require(pixels[::rows, ::columns], pixels.dtype.newbyteorder("="), ["C", "W"])


def require_page_size(path: str | Path, shape: Sequence[int]) -> None:
    height, width, bands = shape
    if height * width > MAX_PIXELS or height * width * bands > MAX_VALUES:
        raise UserError(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels, or of {MAX_VALUES:,} "
            "values in all its bands. Scale it down or cut it up."
        )


def is_tiff(path: str | Path) -> bool:
    with naming_faults(path), Path(path).open("rb", buffering=0) as file:
        return file.read(4) in _TIFF_STARTS


def _deep_pixels(image: Any, path: str | Path) -> np.ndarray | None:
    """The pixels of a colour image of more than 8 bits, of which Pillow keeps only 8."""
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] == "ppm":
        _, _, offset, (_, top) = image.tile[0]
        shape = (image.height, image.width, 3)
        if top > 255:  # stretched to 16 bits, as Pillow does with the grey ones
            values = np.fromfile(path, ">u2", np.prod(shape), offset=offset).reshape(shape)
            return np.rint(values * (65535 / top)).astype(np.uint16)
    is_deep_png = image.format == "PNG" and image.mode[0] == "R" and ";16" in image.tile[0][3]
    if not is_deep_png and (image.format != "JPEG2000" or image.mode not in ("RGB", "RGBA", "LA")):
        return None
    import imagecodecs

    with naming_faults(path, (RuntimeError,)):
        decode = imagecodecs.png_decode if is_deep_png else imagecodecs.jpeg2k_decode
        pixels = decode(Path(path).read_bytes())
    # libpng adds an alpha band for a colour that is marked transparent.
    return pixels[..., : len(image.mode)] if pixels.itemsize > 1 else None


def is_volume(path: str | Path) -> bool:
    return str(path).lower().endswith(VOLUME_SUFFIXES)


def open_volume(path: str | Path) -> Any:
    """A NIfTI file. Its axes are columns, rows, slices and bands, whatever way the body lies."""
    nibabel = import_extra("nibabel", "nifti", f"Reading {path}")
    faults = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
    with naming_faults(path, (*faults, zlib.error)):
        volume = nibabel.load(path)
    if not 2 <= volume.ndim <= 4 or 0 in volume.shape or volume.get_data_dtype().kind not in "uif":
        raise UserError(
            f"{path} is a NIfTI volume of the shape {volume.shape} and the type "
            f"{volume.get_data_dtype()}. Save it with real numbers on two to four axes."
        )
    return volume


def _volume_dtype(volume: Any) -> np.dtype:
    is_scaled = (volume.dataobj.slope, volume.dataobj.inter) != (1, 0)
    return np.dtype(np.float32) if is_scaled else volume.get_data_dtype().newbyteorder("=")


def _slice(path: str | Path, page: int) -> Page:
    volume = open_volume(path)
    width, height, _, bands = (*volume.shape, 1, 1)[:4]
    require_page_size(path, (height, width, bands))
    is_packed = str(path).lower().endswith(".gz")
    count = max(is_packed * SLAB_VALUES // (height * width * bands), 1)
    with naming_faults(path, (zlib.error,)):
        status = Path(path).stat()
        version = (status.st_mtime_ns, status.st_size)
        if is_packed:
            _require_checksum(Path(path).absolute(), version)
        slab = _slab(Path(path).absolute(), version, page - page % count, count)
    values = slab.reshape(width, height, -1, bands)[:, :, page % count]
    return Page(upright(values.copy(), 5))


@functools.lru_cache(2**16)
def _require_checksum(path: Path, _version: tuple[int, int]) -> None:
    """It is at the end, which nibabel does not reach."""
    with gzip.open(path) as stream:
        while stream.read(1 << 22):
            pass


@functools.lru_cache(4)
def _slab(path: Path, _version: tuple[int, int], start: int, count: int) -> np.ndarray:
    """Kept, since reaching a slice of a .nii.gz means unpacking all those before it."""
    volume = open_volume(path)
    values = volume.dataobj[:, :, start : start + count] if volume.ndim > 2 else volume.dataobj[:]
    return values.astype(_volume_dtype(volume))
