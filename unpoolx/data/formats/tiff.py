"""The pages and bands of a TIFF file. A page here is one image, however many IFDs hold it."""

import functools
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from unpoolx.data.formats.page import Page, Raster, require_page_size
from unpoolx.data.formats.pillow import from_pillow
from unpoolx.data.images import naming_faults, opened, upright
from unpoolx.errors import UserError

MAX_TRAILING_BANDS = 32  # in an H x W x C array that was saved as H pages of W x C
_PLAIN = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
_FAX = (2, 3, 4)  # compressions
_POSITION_TAGS = (33922, 34264, 34735, 50844)  # tie points, a matrix, GeoKeys, RPC coefficients
_IN_DEGREES = 2  # GeoTIFF's geographic model type
_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
_TEXT_TAGS = (270, 42113)  # the description, which names a stack's axes; the no-data value
_DAMAGE = (tifffile.TiffFileError, RuntimeError, LookupError, TypeError, ZeroDivisionError)


class _Series(NamedTuple):
    """Images of one size and type, and where they are in the file."""

    axes: str  # Y, X, and C for each axis of bands; any other letter counts pages
    shape: tuple[int, ...]
    dtype: np.dtype
    ifds: list[tuple[int, int]]  # number and offset
    data_offset: int | None  # if all pixels are uncompressed and in one piece
    by_pillow: bool  # for inks and other colour spaces, and for fax compression
    palette: np.ndarray | None
    band_names: tuple[str, ...]
    alpha: bool
    no_data: float | None
    orientation: int

    def size(self, axes: str) -> int:
        return math.prod(n for axis, n in zip(self.axes, self.shape, strict=True) if axis in axes)

    @property
    def pages(self) -> int:
        return math.prod(self.shape) // self.size("YXC")


def describe(path: Path) -> Raster:
    first = (series := _layout(path))[0]
    bands, dtype = first.size("C"), first.dtype.name
    if first.palette is not None:
        bands, dtype = bands * first.palette.shape[1], "uint8"
    elif first.by_pillow:
        bands, dtype = 3 + first.alpha, "uint8"
    return Raster(first.size("Y"), first.size("X"), bands, dtype, sum(s.pages for s in series))


def read_page(path: Path, page: int, codes: bool) -> Page:
    for series in _layout(path):
        if page < series.pages:
            break
        page -= series.pages
    else:
        raise UserError(f"{path} has fewer pages than it had. Restore the file.")
    shape = [series.size(axis) for axis in "YXC"]
    require_page_size(path, shape)
    if series.by_pillow:
        with opened(path) as image:
            image.seek(series.ifds[page][0])
            shown = from_pillow(image, codes)
        if series.palette is None:
            return shown
        pixels = shown.pixels == series.palette[1]
    else:
        with naming_faults(path, _DAMAGE):
            values, axes = _values(path, series, page)
            order = [k for wanted in "YXC" for k, axis in enumerate(axes) if axis == wanted]
            pixels = upright(np.array(values.transpose(order)).reshape(shape), series.orientation)
    if (palette := series.palette) is None:
        return Page(pixels, series.alpha, series.no_data, band_names=series.band_names)
    pixels = pixels.astype(np.uint8, copy=False)
    if codes and palette.tolist() != [[0], [255]]:  # plain black and white is as in any format
        return Page(pixels, False, series.no_data, 1, palette, series.band_names)
    return Page(palette[pixels].reshape(*pixels.shape[:2], -1), band_names=series.band_names)


def spacing(path: Path) -> tuple[float, ...]:
    """A plain TIFF's dots per inch are for printing, and degrees are no length: neither counts."""
    with _opened(path) as file:
        if file.ome_metadata:
            image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
            pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
            return tuple(_ome_step(pixels, axis) for axis in "ZYX")
        if (notes := file.imagej_metadata or {}).get("unit"):
            columns, rows = file.pages.first.resolution
            return notes.get("spacing", 1), 1 / (rows or -1), 1 / (columns or -1)
        if (file.geotiff_metadata or {}).get("GTModelTypeGeoKey") == _IN_DEGREES:
            return 0, 0, 0
        columns, rows, *_ = file.pages.first.tags.valueof("ModelPixelScaleTag", (0, 0))
        return 1, rows, columns


def _ome_step(pixels: dict[str, Any], axis: str) -> float:
    """In the unit of the columns. Each axis has its own, and sections are often in another."""
    axis = axis if f"PhysicalSize{axis}" in pixels else "X"
    unit, wanted = (pixels.get(f"PhysicalSize{each}Unit", "µm") for each in (axis, "X"))
    scale = 1 if unit == wanted else _METRES.get(unit, 0) / _METRES.get(wanted, math.inf)
    return pixels.get(f"PhysicalSize{axis}", 0) * scale


def has_position(path: Path) -> bool:
    with _opened(path) as file:
        return any(code in file.pages.first.tags for code in _POSITION_TAGS)


def is_one_raster(path: Path) -> bool:
    """Whether the first IFD, which is all that GDAL opens, holds the whole of the file's image."""
    series, *others = _layout(path)
    with _opened(path) as file:
        return not others and file.pages.first.size == math.prod(series.shape)


def software(path: Path) -> str:
    with _opened(path) as file:
        return file.pages.first.software


def _values(path: Path, series: _Series, page: int) -> tuple[np.ndarray, list[str]]:
    """One page, with its axes in the file's order."""
    sizes = dict(enumerate(series.shape))
    counting = [k for k, axis in enumerate(series.axes) if axis not in "YXC"]
    place = dict(zip(counting, np.unravel_index(page, [sizes[k] for k in counting]), strict=True))
    index = tuple(place.get(k, slice(None)) for k in sizes)
    axes = [axis for axis in series.axes if axis in "YXC"]
    if series.data_offset is not None:  # ImageJ gives a stack above 4 GB only one IFD
        return np.memmap(path, series.dtype, "r", series.data_offset, series.shape)[index], axes
    outer = next(k for k in sizes if math.prod(series.shape[:k]) == len(series.ifds))
    wanted = np.arange(len(series.ifds)).reshape(series.shape[:outer])[(*index[:outer], ...)]
    planes = []
    with _opened(path) as file:
        for number, offset in (series.ifds[k] for k in wanted.flat):
            file.filehandle.seek(offset)
            planes.append(tifffile.TiffPage(file, number).asarray())
    values = np.stack(planes).reshape(*wanted.shape, *series.shape[outer:])
    return values[(..., *index[outer:])], axes


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    # An OME header must not lead to other files.
    with naming_faults(path, _DAMAGE), path.open("rb") as stream:
        yield tifffile.TiffFile(stream, _multifile=False)


def _layout(path: Path) -> list[_Series]:
    """Kept, since finding a page of a stack means walking all of them."""
    with naming_faults(path):
        status = path.stat()
    return _walk(path.absolute(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(4096)
def _walk(path: Path, _changed: int, _size: int) -> list[_Series]:
    with _opened(path) as file:
        found = file.series
        is_sorted = len(found) > 1 and found[0].kind == "generic"  # by size, which loses the order
        is_part = file.is_ome and len(file.pages) == 1  # its header may list other files' planes
        if is_sorted or is_part:
            pages = (page.aspage() for page in file.pages)
            found = [tifffile.TiffPageSeries([p], p.shape, p.dtype, p.axes) for p in pages]
        # A series that is marked so is a preview, or says where the image has no data.
        images = [s for s in found if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        if not images:
            raise ValueError("it has no image")
        _require_whole_header(file, images)
        return [_series(path, file, each) for each in images]


def _require_whole_header(file: tifffile.TiffFile, images: list[Any]) -> None:
    """tifffile only logs these, and reads the file as a smaller or a plainer one."""
    stream, form, first = file.filehandle, file.tiff, file.pages.first
    stream.seek(file.pages.next_page_offset or 0)
    if any(stream.read(form.offsetsize)):
        raise ValueError("pages are missing")
    stream.seek(first.offset)
    (count,) = struct.unpack(form.tagnoformat, stream.read(form.tagnosize))
    entry = form.tagformat1 + form.tagformat2[1:]  # each starts with the byte order
    entries = struct.iter_unpack(entry, stream.read(count * form.tagsize))
    for code, _, length, value in entries:
        (offset,) = struct.unpack(form.offsetformat, value)
        if code in _TEXT_TAGS and length > len(value) and offset + length > stream.size:
            raise ValueError("it ends before its description does")
    # A plane that was split from an ImageJ stack keeps the count too, but no pixels follow it.
    values = (file.imagej_metadata or {}).get("images", 1) * first.size
    is_followed = first.offset < _end([first]) < stream.size - form.offsetsize
    if is_followed and sum(math.prod(each.shape) for each in images) == first.size < values:
        raise ValueError("pages are missing")


def _series(path: Path, file: tifffile.TiffFile, series: Any) -> _Series:
    first, axes, shape = series.keyframe, series.axes.replace("S", "C"), series.shape
    if axes == "QYX" and shape[2] <= MAX_TRAILING_BANDS and 2 * shape[2] < min(shape[:2]):
        axes = "YXC"
    if series.dtype.kind not in "buif":
        raise UserError(f"{path} holds {series.dtype} values. Save real numbers, one to a band.")
    palette, is_plain = _palette(first), first.photometric in _PLAIN and first.bitspersample == 8
    by_pillow = first.compression in _FAX or (palette is None and not is_plain)
    by_pillow &= first.bitspersample <= 8
    pages = [] if series.dataoffset and not by_pillow else list(series.pages)
    if any(page is None for page in pages):
        raise UserError(f"{path} is part of a stack in several files. Save the stack as one file.")
    end = _end(pages) if pages else series.dataoffset + series.nbytes
    if end > file.filehandle.size:  # tifffile would fill in zeros
        raise ValueError("it ends before its pixels do")
    no_data, turned = first.tags.valueof("GDAL_NODATA"), first.tags.valueof("Orientation")
    return _Series(
        axes,
        shape,
        series.dtype.newbyteorder(file.byteorder),
        [(page.index, page.offset) for page in pages],
        None if pages else series.dataoffset,
        by_pillow,
        palette,
        _band_names(file, series.axes, shape, axes),
        alpha=bool(first.extrasamples and first.extrasamples[-1]),
        no_data=float(no_data.replace(",", ".")) if no_data else None,
        orientation=int(turned) if turned in range(1, 9) else 1,
    )


def _palette(page: Any) -> np.ndarray | None:
    """What the stored numbers are shown as, where that is not themselves."""
    bits, inverted = page.bitspersample, page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    if bits > 8 or page.samplesperpixel > 1:
        return None
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
        return np.resize((page.tags["ColorMap"].value.T >> 8).astype(np.uint8), (256, 3))
    ramp = np.linspace(0, 255, 2**bits).round().astype(np.uint8)[:: -1 if inverted else 1, None]
    return ramp if inverted or bits < 8 else None


def _band_names(
    file: tifffile.TiffFile, own: str, shape: tuple[int, ...], axes: str
) -> tuple[str, ...]:
    """Three channels without names may be red, green and blue."""
    count = math.prod(n for axis, n in zip(axes, shape, strict=True) if axis == "C")
    labels = (file.imagej_metadata or {}).get("Labels", ())
    names = tuple(map(str, labels[:count])) if "C" in own and isinstance(labels, list) else ()
    if len({*names}) == count > 1 and [*map(str.lower, names)] != ["red", "green", "blue"]:
        return names
    are_channels = count > 4 or ("C" in own and count in (2, 4))
    return tuple(f"channel {k + 1}" for k in range(count * are_channels))


def _end(pages: list[Any]) -> int:
    """The offset past their last strip or tile."""
    parts = (zip(page.dataoffsets, page.databytecounts, strict=True) for page in pages)
    return max(offset + count for each in parts for offset, count in each)
