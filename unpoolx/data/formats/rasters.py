"""Read any image file at full depth: every page, with all its bands, in the file's own type."""

from pathlib import Path

from unpoolx.data.formats import nifti, pillow
from unpoolx.data.formats.page import Page, Raster
from unpoolx.data.images import naming_faults

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def describe(path: str | Path) -> Raster:
    if nifti.is_volume(path):
        return nifti.describe(path)
    if is_tiff(path):
        from unpoolx.data.formats import tiff

        return tiff.describe(Path(path))
    return pillow.describe(path)


def read_page(path: str | Path, page: int = 0, codes: bool = False) -> Page:
    """With `codes`, as for a mask, it gives the stored numbers and not what they are shown as."""
    if nifti.is_volume(path):
        return nifti.read_page(path, page)
    if is_tiff(path):
        from unpoolx.data.formats import tiff

        return tiff.read_page(Path(path), page, codes)
    return pillow.read_page(path, page, codes)


def is_tiff(path: str | Path) -> bool:
    with naming_faults(path), Path(path).open("rb", buffering=0) as file:
        return file.read(4) in _TIFF_STARTS
