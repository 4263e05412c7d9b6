"""The pages of PNG, JPEG and the other formats that Pillow opens, at full depth."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unpoolx.data.formats.page import Page, Raster
from unpoolx.data.images import naming_faults, opened, orientation, upright

_OWN_MODES = ("L", "LA", "RGB", "RGBA", "F")  # and those of whole numbers, which start with I


def describe(path: str | Path) -> Raster:
    with opened(path) as image:
        # The other frames of a phone's JPEG are previews and depth maps.
        pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if (deep := _deep_pixels(image, path)) is not None:
            return Raster(image.height, image.width, deep.shape[2], deep.dtype.name, pages)
        dot = from_pillow(Image.new(image.mode, (1, 1))).pixels
        return Raster(image.height, image.width, dot.shape[2], dot.dtype.name, pages)


def read_page(path: str | Path, page: int, codes: bool) -> Page:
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
