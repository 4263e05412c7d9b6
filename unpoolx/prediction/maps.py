"""A GeoTIFF gives GeoTIFFs in the same place. Only one window of it is in memory at a time."""

import errno
import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import tifffile
from PIL import Image
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window
from torch import Tensor

from unpoolx.data.formats.bands import RGB
from unpoolx.data.formats.page import Page, require_page_size
from unpoolx.data.images import MAX_PIXELS, naming_faults, to_pil_image
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.files import write_error
from unpoolx.messages import progress
from unpoolx.prediction.outputs import SIGNATURE
from unpoolx.prediction.overlay import with_palette
from unpoolx.prediction.renderer import MAIN, OVERLAYS, PROBABILITIES, UNCERTAINTY
from unpoolx.prediction.writer import Targets, Writer
from unpoolx.tasks.tiles import Tile

MAX_TILES = 250_000  # a scene's pixels over a tile's
CACHE_BYTES = 128 << 20  # GDAL's own default grows with the machine's memory
BLOCK = 128  # divides the default step between tiles, so that no block is written twice


class Map(Writer):
    noun = "map"

    def suffix(self, folder: str) -> str:
        return ".tif"

    def result(self) -> np.ndarray:
        with self._opened() as scene:
            self.require_room(scene.height * scene.width)
            folder, result = MAIN, np.empty((1, *scene.shape), np.uint8)
            if self.renderer.probabilities:
                shape = (len(self.renderer.names), *scene.shape)
                folder, result = PROBABILITIES, np.empty(shape, np.float32)
            for place, planes in self._windows(scene, overlays=False):
                result[(slice(None), *place.toslices())] = planes[folder]
        return result[0] if folder == MAIN else result

    def write(self, targets: Targets) -> None:
        outputs = {}
        with self._opened() as scene, ExitStack() as stack:
            for place, planes in self._windows(scene, OVERLAYS in targets):
                for folder, path in targets.items():
                    if folder not in outputs:
                        outputs[folder] = stack.enter_context(self._created(scene, folder, path))
                    try:
                        outputs[folder].write(planes[folder], window=place)
                    except OSError as error:
                        raise write_error(path, _no_room()) from error

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)  # placed by points instead
            with naming_faults(self.file, (RasterioError,)):
                scene = rasterio.open(self.file.absolute(), driver="GTiff")
            with scene:
                yield scene

    def _tiles(self, scene: Any) -> list[Tile]:
        predictor, (height, width) = self.renderer.predictor, scene.shape
        area, size = predictor.tiling.size**2, predictor.size
        if size is None:
            if height * width > MAX_TILES * area:
                raise UserError(
                    f"{self.file} is {height}x{width}, above the limit of {MAX_TILES:,} tiles. "
                    "Raise tile=, or cut it up."
                )
            return predictor.tiles(height, width)
        text = (
            f"{self.file} is {height}x{width}, and size= or the model's task.size scales all of it "
            f"to {size[0]}x{size[1]}. size=null keeps its scale, and goes window by window."
        )
        if height * width > MAX_PIXELS:
            raise UserError(text)
        if height * width > max(area, size[0] * size[1]):
            if not self.renderer.is_size_given:  # it may have been trained on chips, or on scenes
                raise UserError(f"{text} Give that, or size=[{size[0]},{size[1]}] to scale it.")
            self.renderer.reader.warn("scaled", text)
        whole = (slice(0, height), slice(0, width))
        return [Tile(whole, whole, whole)]

    def _windows(self, scene: Any, overlays: bool) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
        """Each tile's place, and its bands in the file of each output folder."""
        tiles = self._tiles(scene)
        for seen, (rows, columns), place in progress(tiles, "window", len(tiles)):
            page, known = self._read(scene, Window.from_slices(*seen))
            image, known = self.renderer.reader.fit(page, self.file), known[rows, columns]
            planes = np.zeros((2, *known.shape), np.uint8)
            bands, predictor = {}, self.renderer.predictor
            if self.renderer.probabilities:
                found, probabilities = predictor.with_probabilities(image, is_tile=True)
                planes[:] = found[:, rows, columns].numpy()
                bands[PROBABILITIES] = probabilities[:, rows, columns].numpy().copy()
                bands[PROBABILITIES][:, ~known] = np.nan
            elif known.any():
                planes[:] = predictor.segment(image, is_tile=True)[:, rows, columns].numpy()
            bands[MAIN] = np.where(known, planes[:1], VOID)
            bands[UNCERTAINTY] = np.where(known, np.minimum(planes[1:], VOID - 1), VOID)
            if overlays:
                bands[OVERLAYS] = self._overlay(image[:, rows, columns], planes[0], known)
            yield Window.from_slices(*place), bands

    def _read(self, scene: Any, window: Any) -> tuple[Page, np.ndarray]:
        """A window as `read_page` would give it, and where it has data in any band."""
        require_page_size(f"A tile of {self.file}", (window.height, window.width, scene.count))
        with naming_faults(self.file, (RasterioError,)):
            values = scene.read(window=window)
            known = np.ones(values.shape[1:], bool)
            if scene.mask_flag_enums[0] == [MaskFlags.per_dataset]:
                known = scene.read_masks(1, window=window) > 0
        bands = self.renderer.reader.bands
        alpha = scene.count > 1 and scene.colorinterp[-1] == ColorInterp.alpha
        if alpha and scene.count != bands.channels:  # or else it is a band, such as infrared
            known &= values[-1] > 0
        measured = values[: -1 if alpha and scene.count != bands.channels else None]
        missing = ~np.isfinite(measured)
        if scene.nodata is not None:
            missing |= measured == scene.nodata
        known &= ~missing.all(0)
        if scene.colorinterp[0] == ColorInterp.palette:
            table = scene.colormap(1)
            colours = np.array([table[k][:3] for k in range(len(table))], np.uint8)
            return Page(colours[values[0]]), known
        if bands == RGB and values.dtype.kind == "f":  # bytes have no NaN
            measured[missing] = 0
        return Page(np.moveaxis(values, 0, 2), alpha, scene.nodata), known

    def _overlay(self, image: Tensor, classes: np.ndarray, known: np.ndarray) -> np.ndarray:
        renderer = self.renderer
        colours = with_palette(Image.fromarray(classes), renderer.colours).convert("RGB")
        picture = Image.blend(to_pil_image(renderer.reader.shown(image)), colours, renderer.opacity)
        picture.putalpha(255)
        return np.moveaxis(np.asarray(picture), 2, 0) * known

    @contextmanager
    def _created(self, scene: Any, folder: str, path: Path) -> Iterator[Any]:
        options: dict[str, Any] = {"count": 1, "nodata": VOID, "dtype": "uint8"}
        if folder == PROBABILITIES:
            options = {"count": len(self.renderer.names), "nodata": np.nan, "dtype": "float32"}
        elif folder == OVERLAYS:
            options = {
                "dtype": "uint8",
                "count": 4,
                "photometric": "RGB",
                "alpha": "YES",
                "zlevel": 1,
            }
        options |= {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "compress": "deflate"}
        options |= {"bigtiff": "IF_SAFER", "crs": scene.crs, "rpcs": scene.rpcs}
        points, points_crs = scene.gcps
        if points:
            options |= {"gcps": points, "crs": points_crs or rasterio.CRS()}
        elif not scene.transform.is_identity:
            options["transform"] = scene.transform
        tags = {key: value for key, value in scene.tags().items() if key == "AREA_OR_POINT"}
        # GDAL writes by name, and must leave no notes beside the file.
        with self.author.replacing(path) as file:
            with rasterio.Env(GDAL_PAM_ENABLED=False):
                output = rasterio.open(file.name, "w", "GTiff", *scene.shape[::-1], **options)
            with output:
                output.update_tags(TIFFTAG_SOFTWARE=SIGNATURE, **tags)
                if folder == MAIN:
                    output.write_colormap(1, dict(enumerate(map(tuple, self.renderer.palette))))
                    names = enumerate(self.renderer.names)
                    output.update_tags(1, **{f"CLASS_{k}": name for k, name in names})
                yield output
            if not _is_whole(Path(file.name)):  # a write that fails on closing is only logged
                raise _no_room()


def _is_whole(path: Path) -> bool:
    with suppress(ValueError, IndexError, struct.error), tifffile.TiffFile(path) as file:
        starts, sizes = map(
            np.array, (file.pages.first.dataoffsets, file.pages.first.databytecounts)
        )
        return bool(sizes.all() and (starts + sizes).max() <= path.stat().st_size)
    return False


def _no_room() -> OSError:
    return OSError(errno.ENOSPC, "it came out incomplete, most likely for want of space")
