"""Tells images, stacks, volumes, maps and videos apart. Each kind's library loads on demand."""

from contextlib import suppress
from pathlib import Path

from unpoolx.data.rasters import VOLUME_SUFFIXES, is_tiff, is_volume
from unpoolx.deploy.inputs import VIDEO_SUFFIXES, suffix_of
from unpoolx.deploy.job import Job
from unpoolx.deploy.painter import Painter
from unpoolx.errors import UserError, import_extra


def obstacle(suffix: str, painter: Painter) -> str | None:
    """Why no file with this suffix can be predicted on."""
    if suffix in VIDEO_SUFFIXES:
        return _lack(painter, "av", "video", "A video")
    return _lack(painter, "nibabel", "nifti", "A NIfTI file") if suffix in VOLUME_SUFFIXES else None


def _lack(painter: Painter, module: str, extra: str, subject: str) -> str | None:
    if not painter.segments:
        return f"{subject} needs a segmentation model."
    try:
        import_extra(module, extra, subject)
    except UserError as error:
        return str(error)
    return None


def open_file(file: Path, painter: Painter, writing: bool = False) -> Job:
    """A damaged file counts as an image, which reports the damage when its turn comes."""
    if reason := obstacle(suffix_of(file), painter):
        raise UserError(f"Cannot predict on {file}. {reason}")
    if suffix_of(file) in VIDEO_SUFFIXES:
        from unpoolx.deploy.videos import Video

        return Video(file, painter)
    if is_volume(file):
        from unpoolx.deploy.stacks import Volume

        return Volume(file, painter)
    with suppress(UserError):
        if file.is_file() and is_tiff(file):
            return _open_tiff(file, painter, writing)
    return Job(file, painter)


def _open_tiff(file: Path, painter: Painter, writing: bool) -> Job:
    from unpoolx.data import tiff
    from unpoolx.deploy.stacks import Stack

    if tiff.is_georeferenced(file):
        reason = _lack(painter, "rasterio", "geo", "Keeping it")
        if not tiff.is_one_raster(file):
            reason = "It is kept for a GeoTIFF of one page, which may have many bands."
        if not reason:
            from unpoolx.deploy.maps import Map

            return Map(file, painter)
        if writing:
            painter.reader.warn(reason, f"the position of {file} on the map is lost. {reason}")
    return Stack(file, painter) if painter.reader.count_pages(file) > 1 else Job(file, painter)
