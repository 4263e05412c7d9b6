"""The slices of a NIfTI volume, through nibabel."""

import functools
import gzip
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from unpoolx.data.formats.page import Page, Raster, require_page_size
from unpoolx.data.images import naming_faults, upright
from unpoolx.errors import UserError, import_extra

VOLUME_SUFFIXES = (".nii", ".nii.gz")
SLAB_VALUES = 1 << 24  # of a compressed volume, that are read at a time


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


def describe(path: Path) -> Raster:
    volume = open_volume(path)
    width, height, pages, bands = (*volume.shape, 1, 1)[:4]
    return Raster(height, width, bands, _volume_dtype(volume).name, pages)


def spacing(path: Path) -> tuple[float, ...]:
    columns, rows, pages = (*open_volume(path).header.get_zooms(), 1)[:3]
    return pages, rows, columns


def grids_differ(one: Path, other: Path) -> bool:
    """Whether both files are volumes, and put a corner over half a voxel apart."""
    if not (is_volume(one) and is_volume(other)):
        return False
    image, mask = open_volume(one), open_volume(other)
    stated = all(each.header["sform_code"] or each.header["qform_code"] for each in (image, mask))
    corners = np.vstack([np.diag([*image.shape, 1][:3]) @ np.eye(3, 4), np.ones(4)])
    shift = np.abs((image.affine - mask.affine) @ corners).max()
    return stated and not shift < np.linalg.norm(image.affine[:3, :3], axis=0).min() / 2


def read_page(path: Path, page: int, codes: bool) -> Page:
    volume = open_volume(path)
    width, height, _, bands = (*volume.shape, 1, 1)[:4]
    require_page_size(path, (height, width, bands))
    is_packed = str(path).lower().endswith(".gz")
    count = max(is_packed * SLAB_VALUES // (height * width * bands), 1)
    with naming_faults(path, (zlib.error,)):
        status = path.stat()
        version = (status.st_mtime_ns, status.st_size)
        if is_packed:
            _require_checksum(path.absolute(), version)
        slab = _slab(path.absolute(), version, page - page % count, count)
    values = slab.reshape(width, height, -1, bands)[:, :, page % count]
    return Page(upright(values.copy(), 5))


def _volume_dtype(volume: Any) -> np.dtype:
    is_scaled = (volume.dataobj.slope, volume.dataobj.inter) != (1, 0)
    return np.dtype(np.float32) if is_scaled else volume.get_data_dtype().newbyteorder("=")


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
