"""Read any image file at full depth: every page, with all its bands, in the file's own type."""

import math
from pathlib import Path
from types import ModuleType

from unpoolx.data.formats import nifti, pillow
from unpoolx.data.formats.page import Page, Raster
from unpoolx.data.images import naming_faults

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def describe(path: str | Path) -> Raster:
    return _reader(path).describe(Path(path))


def read_page(path: str | Path, page: int = 0, codes: bool = False) -> Page:
    """With `codes`, as for a mask, it gives the stored numbers and not what they are shown as."""
    return _reader(path).read_page(Path(path), page, codes)


def read_spacing(path: Path) -> tuple[float, ...] | None:
    """Between pages, rows and columns, as a volume, a microscope's TIFF or a map states it."""
    if (reader := _reader(path)) is pillow:
        return None
    spacing = tuple(map(float, reader.spacing(path)))
    return spacing if all(0 < each < math.inf for each in spacing) else None


def is_tiff(path: str | Path) -> bool:
    with naming_faults(path), Path(path).open("rb", buffering=0) as file:
        return file.read(4) in _TIFF_STARTS


def _reader(path: str | Path) -> ModuleType:
    if nifti.is_volume(path):
        return nifti
    if is_tiff(path):
        from unpoolx.data.formats import tiff  # slow to import

        return tiff
    return pillow
