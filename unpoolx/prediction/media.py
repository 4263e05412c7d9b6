"""Tells images, stacks, volumes, maps and videos apart. Each kind's library loads on demand."""

import os
import re
from contextlib import suppress
from pathlib import Path

from unpoolx.data.formats.nifti import VOLUME_SUFFIXES, is_volume
from unpoolx.data.formats.rasters import is_tiff
from unpoolx.errors import UserError, import_extra
from unpoolx.prediction.inputs import VIDEO_SUFFIXES, suffix_of
from unpoolx.prediction.renderer import Renderer
from unpoolx.prediction.writer import Writer

GEO_JP2 = re.compile(rb"uuid\xb1\x4b\xf8\xbd|gml\.data")  # the boxes of GeoJP2 and GMLJP2
GDAL_NOTES = re.compile(rb"<(GeoTransform|GCPList)")


def obstacle(suffix: str, renderer: Renderer) -> str | None:
    """Why no file with this suffix can be predicted on."""
    if suffix in VIDEO_SUFFIXES:
        return _lack(renderer, "av", "video", "A video")
    return (
        _lack(renderer, "nibabel", "nifti", "A NIfTI file") if suffix in VOLUME_SUFFIXES else None
    )


def _lack(renderer: Renderer, module: str, extra: str, subject: str) -> str | None:
    if not renderer.segments:
        return f"{subject} needs a segmentation model."
    try:
        import_extra(module, extra, subject)
    except UserError as error:
        return str(error)
    return None


def open_file(file: Path, renderer: Renderer, writing: bool = False) -> Writer:
    """A damaged file counts as an image, which reports the damage when its turn comes."""
    if reason := obstacle(suffix_of(file), renderer):
        raise UserError(f"Cannot predict on {file}. {reason}")
    if suffix_of(file) in VIDEO_SUFFIXES:
        from unpoolx.prediction.videos import Video

        return Video(file, renderer)
    if is_volume(file):
        from unpoolx.prediction.stacks import Volume

        return Volume(file, renderer)
    with suppress(UserError):
        if file.is_file() and is_tiff(file):
            return _open_tiff(file, renderer, writing)
    is_jp2 = suffix_of(file) == ".jp2"
    if writing and (_has_position_beside(file) or (is_jp2 and _holds(file, GEO_JP2))):
        _lose_position(
            file, renderer, "To keep it, convert the file to GeoTIFF with gdal_translate."
        )
    return Writer(file, renderer)


def _open_tiff(file: Path, renderer: Renderer, writing: bool) -> Writer:
    from unpoolx.data.formats import tiff
    from unpoolx.prediction.stacks import Stack

    if tiff.has_position(file) or _has_position_beside(file):
        reason = _lack(renderer, "rasterio", "geo", "Keeping it")
        if not tiff.is_one_raster(file):
            reason = "It is kept for a GeoTIFF of one page, which may have many bands."
        if not reason:
            from unpoolx.prediction.maps import Map

            return Map(file, renderer)
        if writing:
            _lose_position(file, renderer, reason)
    return (
        Stack(file, renderer) if renderer.reader.count_pages(file) > 1 else Writer(file, renderer)
    )


def _lose_position(file: Path, renderer: Renderer, reason: str) -> None:
    renderer.reader.warn(reason, f"the position of {file} on the map is lost. {reason}")


def _has_position_beside(file: Path) -> bool:
    """In a world file, such as a.tfw or a.tifw for a.tif, or in GDAL's own notes."""
    suffix, stem = file.suffix, file.parent / file.stem
    worlds = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld")
    names = (f"{stem}{each}" for world in worlds for each in (world.lower(), world.upper()))
    return any(map(os.path.isfile, names)) or _holds(Path(f"{file}.aux.xml"), GDAL_NOTES)


def _holds(file: Path, pattern: re.Pattern[bytes]) -> bool:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return pattern.search(stream.read(1 << 20)) is not None
    return False
