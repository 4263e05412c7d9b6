"""Which bands a set's images have, and any image in those bands, as a model is given it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unpoolx.data.formats.page import Page
from unpoolx.data.formats.rasters import describe, read_page
from unpoolx.data.images import read_image, to_bytes
from unpoolx.errors import UserError

MAX_BANDS = 1024
LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow


class Bands(NamedTuple):
    """`_asdict()` is plain, for checkpoints."""

    channels: int = 3
    dtype: str = "uint8"  # of the files; the deepest, if they differ
    paged: bool = False  # each band is a page of the file


RGB = Bands()


class ImageFormat(NamedTuple):
    """What `choose_bands` needs to know of a page."""

    channels: int  # without alpha
    dtype: str
    alpha: str | None  # "opaque", "outline" if it is mostly all or nothing, or else "graded"


def is_rgb(bands: Bands | None) -> bool:
    """Whether images are bytes, which the papers' own preprocessing serves."""
    return bands is None or bands == RGB


def full_scale(dtype: str | np.dtype) -> int:
    """What a model's input is divided by. Other types than these have no white, and stay."""
    return {"uint8": 255, "uint16": 65535}.get(np.dtype(dtype).name, 1)


def format_of(page: Page) -> ImageFormat:
    pixels, alpha = page.pixels, None
    if page.alpha:
        band, top = pixels[..., -1], full_scale(pixels.dtype)
        alpha = "opaque" if (band == top).all() else "outline"
        if ((band != 0) & (band != top)).mean() > 0.5 and band.min() != band.max():
            alpha = "graded"
    return ImageFormat(pixels.shape[2] - page.alpha, pixels.dtype.name, alpha)


def choose_bands(
    formats: Mapping[ImageFormat, Path], channels: int | None = None
) -> tuple[Bands, list[str]]:
    """The bands of a set, and notes for its user. `formats` has one file of each kind in it.

    `channels` is the user's data.channels, which says whether alpha is a band.
    """
    if channels is not None and (type(channels) is not int or not 1 <= channels <= MAX_BANDS):
        raise UserError(f"data.channels must be from 1 to {MAX_BANDS:,}, not {channels!r}.")
    most = max(formats, key=lambda kind: kind.channels)
    graded = [file for kind, file in formats.items() if kind.alpha == "graded"]
    with_alpha = {kind.channels + bool(kind.alpha) for kind in formats}
    count = channels or (max(with_alpha) if graded and len(with_alpha) == 1 else most.channels)
    if count > MAX_BANDS:
        raise UserError(f"{formats[most]} has {count:,} bands, above the limit of {MAX_BANDS:,}.")
    for kind, file in formats.items():
        if not _can_give(kind.channels, bool(kind.alpha), count):
            other = f"data.channels is {count}" if channels else f"{formats[most]} has {count}"
            raise UserError(
                f"{file} has {_counted(kind.channels + bool(kind.alpha))}, but {other}. Give all "
                "images the same bands."
            )
    scaled = {full_scale(kind.dtype) > 1: (file, kind.dtype) for kind, file in formats.items()}
    if len(scaled) > 1:
        raise UserError(
            "{} holds {} values and {} holds {}, which have no common scale. Save all images in "
            "one type.".format(*scaled[True], *scaled[False])
        )
    bands = Bands(count, np.result_type(*(kind.dtype for kind in formats)).name)
    notes = []
    if bands != RGB:
        notes.append(f"The model is given {_counted(count)} of {bands.dtype}, at full depth.")
    if len(depths := {kind.dtype: file for kind, file in formats.items()}) > 1 and True in scaled:
        notes.append(
            f"Warning: {depths['uint8']} has 8 bits and {depths['uint16']} has 16. 255 in the one "
            "is taken to be as bright as 65535 in the other."
        )
    for kind, file in formats.items():
        if kind.alpha and kind.channels + 1 == count:
            notes.append(
                f"The alpha channel, as in {file}, is used as band {count}. If it is only "
                f"transparency, set data.channels={kind.channels}."
            )
            break
        if kind.alpha in ("outline", "graded"):
            fix = f"set data.channels={count + 1}" if len(with_alpha) == 1 else "give it to all"
            notes.append(
                f"Warning: the alpha channel, as in {file}, is dropped as transparency. If it is "
                f"a band, such as infrared, {fix}."
            )
            break
    return bands, notes


def read_as(path: str | Path, page: int, bands: Bands | None) -> Tensor:
    """A page as `MaskedImages.image` gives it. Without `bands`, as a viewer shows the file."""
    if bands is None:
        return read_image(path)
    return in_bands(read_joined(path) if bands.paged else read_page(path, page), bands, path)


def read_joined(path: str | Path) -> Page:
    """All pages of a file as the bands of one."""
    if (count := describe(path).pages) > MAX_BANDS:
        raise UserError(f"{path} has {count:,} pages, above the limit of {MAX_BANDS:,} bands.")
    pages = [read_page(path, number) for number in range(count)]
    if len({(page.pixels.shape, page.pixels.dtype) for page in pages}) > 1:
        raise UserError(f"The pages of {path} differ in size or type, so they are not its bands.")
    return pages[0]._replace(pixels=np.dstack([page.pixels for page in pages]), alpha=False)


def in_bands(page: Page, bands: Bands, name: str | Path) -> Tensor:
    """C x H x W: uint8 for `RGB`, or else float32 over `full_scale`, with NaN for no data."""
    pixels, count = page.pixels, bands.channels
    own = pixels.shape[2] - page.alpha
    if not _can_give(own, page.alpha, count):
        raise UserError(
            f"{name} has {_counted(pixels.shape[2])}, but the model takes {count}. Give it images "
            "with the bands that it was trained on, in the same order."
        )
    pixels = pixels[..., : count if own + page.alpha == count else own]
    if bands == RGB:
        image = torch.from_numpy(to_bytes(pixels, name)).permute(2, 0, 1)
        return image.expand(3, -1, -1).contiguous()
    with np.errstate(over="ignore"):
        values = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
        if page.no_data is not None:
            missing = values == np.float32(page.no_data)
            # 0 and 255 are also measurements, unless all bands have them.
            values[missing & missing.all(0) if pixels.dtype.kind == "u" else missing] = np.nan
    image = torch.from_numpy(values).div_(full_scale(pixels.dtype))
    if pixels.dtype.kind == "f":
        image.nan_to_num_(torch.nan, torch.nan, torch.nan)
    if len(image) == 3 and count == 1:
        return torch.tensordot(torch.tensor([LUMA]), image, 1)
    return image.expand(count, -1, -1).contiguous()


def as_floats(images: Tensor) -> Tensor:
    """What a model takes, of images as `in_bands` gives them."""
    return images if images.is_floating_point() else images / 255


def shown(image: Tensor, bands: Bands | None = None) -> Tensor:
    """An image as uint8 RGB: its first three bands, or its first one. No data is black.

    Unless `bands` says that it had 8 bits, it is stretched between its 1st and 99th percentile.
    """
    if not image.is_floating_point():
        return image
    image = image[: 3 if len(image) >= 3 else 1].cpu()
    if bands is None or bands.dtype != "uint8":
        values = image.flatten()[:: image.numel() // 100_003 + 1]
        low, high = values.nanquantile(torch.tensor([0.01, 0.99]))
        if not low < high:
            low, high = values.nanquantile(torch.tensor([0.0, 1.0]))
        image = (image - low) / (high - low)
    return image.nan_to_num().clamp(0, 1).mul(255).round().byte().expand(3, -1, -1)


def _can_give(own: int, alpha: bool, count: int) -> bool:
    """Grey and colour stand in for each other, and alpha can be kept or dropped."""
    return count in (own, own + alpha) or {own, count} == {1, 3}


def _counted(bands: int) -> str:
    return f"{bands} band{'s' * (bands != 1)}"
