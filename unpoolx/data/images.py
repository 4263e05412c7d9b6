"""Read pictures as a viewer shows them, in 8-bit RGB. `formats` reads them at full depth."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from unpoolx.errors import UserError

MAX_PIXELS = 120_000_000  # above a 108-megapixel phone photo
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".png", ".tga", ".tif", ".tiff"}
    | {".pbm", ".pgm", ".pnm", ".ppm", ".webp"}
)
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, struct.error)  # what Pillow's decoders raise


def open_image(path: str | Path) -> Image.Image:
    """The decoded image as it is stored: in the file's own mode, and not yet turned upright."""
    with opened(path) as image:
        image.load()
        return image


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """The image with only its header read."""
    with naming_faults(path), Path(path).open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it is below our limit
        image = Image.open(file)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


@contextmanager
def naming_faults(path: str | Path, damage: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turn a failure to read `path` into a `UserError`. `damage` is what else a decoder raises."""
    faults: tuple[type[Exception], ...] = (*_DAMAGE, *damage)
    try:
        yield
        return
    except UserError:
        raise
    except Image.DecompressionBombError:
        cause = f"has more than the limit of {MAX_PIXELS:,} pixels. Scale it down or cut it up."
    except (FileNotFoundError, NotADirectoryError):
        cause = "does not exist. Check the path, or restore the file."
    except IsADirectoryError:
        cause = "is a folder. Name an image file."
    except PermissionError:
        cause = "may not be read. Change its permissions."
    except UnidentifiedImageError:
        cause = _why_unidentified(Path(path))
    except faults as error:
        cause = f"is truncated or damaged ({error}). Copy or export it again, or remove it."
    raise UserError(f"{path} {cause}")


def read_image(path: str | Path) -> Tensor:
    """The picture as a viewer shows it: upright, RGB, uint8, 3 x H x W. Alpha is dropped."""
    image = open_image(path)
    return to_rgb(image, path, orientation(image))


def orientation(image: Image.Image) -> int:
    """The EXIF orientation from 1 (upright) to 8. Like viewers, take a broken tag for upright."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except _DAMAGE:
        return 1
    return int(tag) if tag and tag in range(1, 9) else 1


def upright(pixels: np.ndarray, exif_orientation: int) -> np.ndarray:
    """H x W x C pixels that are stored in this orientation, contiguous and in native byte order."""
    if exif_orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if exif_orientation in (3, 4, 7, 8) else 1
    columns = -1 if exif_orientation in (2, 3, 6, 7) else 1
    turned = pixels[::rows, ::columns]
    if -1 in (rows, columns):  # a reversed axis of length 1 passes for contiguous, but not in torch
        turned = turned.copy()
    return np.require(turned, pixels.dtype.newbyteorder("="), ["C", "W"])


def to_rgb(image: Image.Image, path: str | Path, exif_orientation: int = 1) -> Tensor:
    """An image of any mode as RGB, uint8, 3 x H x W. `path` is for errors."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if image.mode != "F" and 0 <= values.min() <= values.max() <= 65535:
            values = values.astype(np.uint16)  # Pillow keeps some 16-bit files in 32 bits
        image = Image.fromarray(to_bytes(values, path))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns about going straight to RGB
    try:
        pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    except ValueError:
        raise UserError(f"{path} is in the colour mode {image.mode}. Save it as RGB.") from None
    return torch.from_numpy(upright(pixels, exif_orientation)).permute(2, 0, 1).contiguous()


def to_bytes(pixels: np.ndarray, name: str | Path) -> np.ndarray:
    """Scale by the type's range, never by the image's own, which would differ from file to file."""
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        return np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"{name} has {pixels.dtype} values from {pixels.min():g} to {pixels.max():g}, so its "
            "brightness scale is unknown. Give uint8, uint16, or floats from 0 to 1."
        )
    return (pixels >> 8 if pixels.dtype == np.uint16 else pixels).astype(np.uint8, order="C")


def _why_unidentified(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        return "is empty. Copy or export it again, or remove it."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the image. Run `git lfs pull`."
    if start.startswith((b"\x89PNG", b"\xff\xd8")):
        return "is truncated or damaged in its header. Copy or export it again, or remove it."
    return "is not an image that Pillow reads. Convert it to PNG or JPEG, or remove it."


# torchvision has these two, but importing it takes longer than `predict` does.


def resized(image: Tensor, size: Sequence[int]) -> Tensor:
    """An image, C x H x W, by bilinear interpolation with antialiasing. NaN does not spread."""
    if image.shape[1:] == tuple(size):
        return image
    if image.is_floating_point() and (missing := image.isnan()).any():
        known = resized((~missing).to(image.dtype), size)
        return (resized(image.nan_to_num(), size) / known).masked_fill_(known < 0.5, torch.nan)
    return F.interpolate(image[None], tuple(size), mode="bilinear", antialias=True)[0]


def to_pil_image(image: Tensor) -> Image.Image:
    """Of a uint8 image that is H x W, or C x H x W with 1, 3 or 4 channels."""
    pixels = image if image.dim() == 2 else image.movedim(0, -1).squeeze(-1)
    return Image.fromarray(pixels.numpy())
