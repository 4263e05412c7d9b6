"""A TIFF stack gives a TIFF stack, and a NIfTI volume a volume on the same grid."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from torch import Tensor

from unpoolx.data.formats.nifti import open_volume
from unpoolx.data.formats.rasters import describe
from unpoolx.files import Author
from unpoolx.messages import progress
from unpoolx.prediction.inputs import suffix_of
from unpoolx.prediction.outputs import SIGNATURE
from unpoolx.prediction.renderer import MAIN, OVERLAYS
from unpoolx.prediction.writer import Sink, Writer

MAX_CLASSIC_BYTES = 1 << 31  # before compression; more are written as BigTIFF
GZIP_COMMENT = b"\x10"  # FCOMMENT among the flags


class Stack(Writer):
    noun, is_series = "stack", True

    def suffix(self, folder: str) -> str:
        return ".tif"

    def images(self) -> Iterable[Tensor]:
        return progress(super().images(), "page", self.renderer.reader.count_pages(self.file))

    def sink(self, folder: str, path: Path) -> AbstractContextManager[Sink]:
        raster = describe(self.file)
        size = raster.pages * raster.height * raster.width * (1 if folder == MAIN else 3)
        return _tiff_pages(self.author, path, size > MAX_CLASSIC_BYTES)


class Volume(Stack):
    noun = "volume"

    def suffix(self, folder: str) -> str:
        return ".tif" if folder == OVERLAYS else suffix_of(self.file)

    def sink(self, folder: str, path: Path) -> AbstractContextManager[Sink]:
        if folder == OVERLAYS:
            return super().sink(folder, path)
        return _nifti_slices(self.author, path, self.file, "label" if folder == MAIN else "none")


@contextmanager
def _tiff_pages(author: Author, path: Path, big: bool) -> Iterator[Sink]:
    def add(picture: Image.Image) -> None:
        colours = None
        if picture.mode == "P":
            palette = np.reshape(picture.getpalette() or [], (-1, 3))
            colours = np.zeros((3, 256), np.uint16)
            colours[:, : len(palette)] = 257 * palette.T
        writer.write(
            np.asarray(picture),
            photometric={"P": "palette", "L": "minisblack"}.get(picture.mode, "rgb"),
            colormap=colours,
            compression="zlib",
            compressionargs={"level": 1 if picture.mode == "RGB" else 6},
            software=SIGNATURE,
            metadata=None,  # or each page would be a series of its own
        )

    with (
        author.replacing(path) as file,
        tifffile.TiffWriter(file, bigtiff=big, ome=False) as writer,
    ):
        yield add


@contextmanager
def _nifti_slices(author: Author, path: Path, source: Path, intent: str) -> Iterator[Sink]:
    slices: list[np.ndarray] = []
    yield lambda picture: slices.append(np.asarray(picture))
    like = open_volume(source)
    values = np.stack(slices).T
    volume = type(like)(values[..., 0] if like.ndim == 2 else values, None, like.header)
    header = volume.header  # a copy, with both affines and the units
    header.set_data_dtype(np.uint8)
    header.set_intent(intent)
    header.extensions.clear()
    header["descrip"], header["cal_min"], header["cal_max"] = SIGNATURE, 0, 0
    content = volume.to_bytes()
    with author.replacing(path) as file:
        file.write(_gzip(content) if path.suffix == ".gz" else content)


def _gzip(content: bytes) -> bytes:
    """With an empty comment in its header, which is the place for a seal."""
    packed = gzip.compress(content, 6, mtime=0)
    return packed[:3] + GZIP_COMMENT + packed[4:10] + b"\0" + packed[10:]
