"""Gives a trained model a user's images as training would have, or says why they do not fit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unpoolx.checkpoints.checkpoint import Checkpoint, bands_of
from unpoolx.data.formats.bands import RGB, format_of, full_scale, in_bands, read_joined, shown
from unpoolx.data.formats.nifti import is_volume
from unpoolx.data.formats.page import Page, require_page_size
from unpoolx.data.formats.pillow import from_pillow
from unpoolx.data.formats.rasters import describe, is_tiff, read_page
from unpoolx.data.images import open_image, opened, orientation, read_image, to_rgb
from unpoolx.errors import UserError
from unpoolx.messages import stderr_log
from unpoolx.models.normalise import black_and_white

FEWEST_LEVELS = 16  # that 12 bits in a 16-bit file come to in 8 bits
FAR = 10  # standard deviations between a band's mean and that in training
SAMPLE_SIDE = 128  # of the grid of pixels that an image's values are judged by


class Reader:
    """Images come out C x H x W, as `MaskedImages.image` gives them."""

    def __init__(self, saved: Checkpoint) -> None:
        stored = bands_of(saved)
        self.bands, self.as_viewer = stored or RGB, stored is None
        self.statistics = saved["model"]["arguments"].get("band_statistics")
        # Release 0.1 trained on what Pillow shows of a file, be that the first band of many.
        self._trained_on_any = self.as_viewer and saved["data"]["name"] == "folder"
        self._warned: set[str] = set()
        self._judged: object = None

    def warn(self, kind: str, text: str) -> None:
        """Only the first of a kind, since the files of a folder are mostly alike."""
        if kind not in self._warned:
            self._warned.add(kind)
            stderr_log.warning(f"Warning: {text}")

    def count_pages(self, file: Path) -> int:
        has_pages = file.is_file() and (is_volume(file) or is_tiff(file))
        return describe(file).pages if has_pages and not self.bands.paged else 1

    def pages(self, file: Path) -> Iterator[Tensor]:
        return (self.image(file, page) for page in range(self.count_pages(file)))

    def image(self, file: Path, page: int = 0) -> Tensor:
        if not file.is_file():  # a pipe can be read only once
            return self._from_pillow(open_image(file), file)
        if self.bands.paged:
            return self.fit(read_joined(file), file)
        if is_volume(file) or is_tiff(file):
            if describe(file).pages == 1 and self._shown_bands(file):
                with suppress(UserError):  # Pillow opens more kinds of TIFF than it decodes
                    return self._viewed(file)
            return self.fit(read_page(file, page), file)
        with opened(file) as image:
            if image.format != "MPO" and getattr(image, "is_animated", False):
                self.warn("frames", f"{file} is animated, and only its first frame is read.")
        return self._viewed(file) if self.as_viewer else self.fit(read_page(file), file)

    def _viewed(self, file: Path) -> Tensor:
        """Pillow's picture, byte for byte as in release 0.1, with a warning of what it loses."""
        image, raster = read_image(file), describe(file)
        if raster.dtype == "uint16" or (raster.dtype == "uint8" and raster.bands not in (1, 3)):
            self.fit(read_page(file), file)
        return image

    def from_memory(self, image: object, name: str) -> Tensor:
        """Of a PIL image, an H x W x C array or a C x H x W tensor."""
        if isinstance(image, Image.Image):
            return self._from_pillow(image, name)
        count = self.bands.channels
        counts = (1, 3, 4, count)
        if isinstance(image, Tensor):
            pixels = image.detach().cpu()
            pixels = pixels.float() if pixels.is_floating_point() else pixels  # NumPy: no bfloat16
            bands_first = pixels.ndim == 3 and len(pixels) in counts
            array = (pixels.movedim(0, -1) if bands_first else pixels).numpy()
        elif isinstance(image, np.ndarray):
            array = image
        else:
            raise UserError(
                f"An image is a path, a PIL image or an array, not {type(image).__name__}."
            )
        if (
            array.ndim not in (2, 3)
            or not array.size
            or np.atleast_3d(array).shape[2] not in counts
        ):
            raise UserError(
                f"For this model an image is an H x W x {count} array or a {count} x H x W tensor"
                f"{', or H x W if it is grey' * (count in (1, 3))}. This one has the shape "
                f"{list(image.shape)}. Give several as a list."
            )
        if array.dtype.kind not in "uif":
            raise UserError(f"{name} has {array.dtype} values. Give it as {self.bands.dtype}.")
        array = np.atleast_3d(array).astype(array.dtype.newbyteorder("="), copy=False)
        require_page_size(name, array.shape)
        return self.fit(Page(array, alpha=array.shape[2] == 4 != count), name)

    def _from_pillow(self, image: Image.Image, name: str | Path) -> Tensor:
        if self.as_viewer:
            if image.mode.startswith("I;16"):
                self.fit(from_pillow(image), name)  # for its checks
            return to_rgb(image, name, orientation(image))
        return self.fit(from_pillow(image), name)

    def fit(self, page: Page, name: str | Path) -> Tensor:
        """`page` may be one of many parts of the file `name`. Text names an array."""
        own = page.pixels.shape[2] - page.alpha
        if own not in (1, 3) and isinstance(name, Path) and (kept := self._shown_bands(name)):
            self.warn(
                "bands", f"{name} has {own} bands, and this model sees only the first {kept}."
            )
            page = page._replace(pixels=page.pixels[..., :kept], alpha=False)
        image = in_bands(page, self.bands, name)
        rows, columns = (slice(None, None, side // SAMPLE_SIDE + 1) for side in image.shape[1:])
        sample = page._replace(pixels=page.pixels[rows, columns])
        self._check_type(page.pixels.dtype, image, name)
        # The first part that shows anything stands for the file.
        if name != self._judged and (sample.pixels != sample.pixels[0, 0]).any():
            self._check_values(sample, image[:, rows, columns], name)
            self._judged = name
        return image

    def _shown_bands(self, file: Path) -> int:
        """How many of a TIFF's bands Pillow shows, if that is how this model takes it, or 0."""
        if self.as_viewer:
            with suppress(UserError), opened(file) as image:
                kept = 1 if Image.getmodebase(image.mode) == "L" else 3
                return kept * (kept == 3 or self._trained_on_any or describe(file).bands == 1)
        return 0

    def _check_type(self, given: np.dtype, image: Tensor, name: str | Path) -> None:
        trained = self.bands.dtype
        scale, trained_scale = full_scale(given), full_scale(trained)
        if scale == trained_scale or self.bands == RGB or (scale, trained_scale) == (65535, 255):
            return
        is_float = given.kind == "f" and not ((image < 0) | (image > 1)).any()
        # A file of floats may as well hold reflectances, where the model knows counts.
        if is_float and (trained == "uint8" or isinstance(name, str)):
            return
        if (scale, trained_scale) == (255, 65535) and self._trained_on_full_range():
            self.warn(
                "depth",
                f"{name} has 8 bits, and the model was trained on 16. Its 255 is taken for 65535.",
            )
            return
        raise UserError(
            f"{name} holds {given} values, but the model was trained on {trained}, and they have "
            f"no common scale. Give it {trained} images with values like those it was trained on."
        )

    def _trained_on_full_range(self) -> bool:
        """Only then is an 8-bit copy likely to be the high byte, and not stretched for the eye."""
        if not self.statistics:
            return False
        white = float(black_and_white(self.statistics)[1].max())
        return white > 1 / 4 and min(self.statistics["std"]) > 1 / 32

    def _check_values(self, sample: Page, image: Tensor, name: str | Path) -> None:
        own = sample.pixels.shape[2] - sample.alpha
        if own >= self.bands.channels and format_of(sample).alpha == "graded":
            self.warn(
                "alpha",
                f"the alpha channel of {name} looks like a band, such as infrared. It is dropped, "
                "as this model was trained without it.",
            )
        if sample.pixels.dtype == np.uint16 and self.bands.dtype == "uint8":
            values = np.unique(sample.pixels[..., :own])
            if (levels := len(np.unique(values >> 8))) <= min(FEWEST_LEVELS, len(values) // 2):
                text = (
                    f"{name} has 16 bits, but the model was trained on 8, in which its values "
                    f"({values[0]} to {values[-1]}) come to {levels} grey level"
                    f"{'s' * (levels > 1)}. Convert it as the training images were, or train on "
                    "16-bit files."
                )
                if not self._trained_on_any:  # or its training images lost as much
                    raise UserError(text)
                self.warn("levels", text)
        if self.statistics:
            mean, std = (torch.tensor(self.statistics[key]) for key in ("mean", "std"))
            own_mean, scale = image.nanmean((1, 2)), full_scale(self.bands.dtype)
            distance, band = ((own_mean - mean) / std).abs().nan_to_num().max(0)
            if distance > FAR:
                self.warn(
                    "values",
                    f"band {int(band) + 1} of {name} is about {own_mean[band] * scale:.4g}, but it "
                    f"was {mean[band] * scale:.4g} (standard deviation {std[band] * scale:.3g}) in "
                    "training. Check its units and the order of the bands.",
                )

    def shown(self, image: Tensor) -> Tensor:
        """As uint8 RGB, on one scale for all pages and windows: that of the training images."""
        if self.statistics and self.bands.dtype != "uint8":
            black, white = (level[:3] for level in black_and_white(self.statistics))
            return shown((image[:3] - black) / (white - black), RGB)
        return shown(image, self.bands)
