import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from unpoolx.data.images import open_image, read_image
from unpoolx.errors import UserError

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def pixels(path):
    return read_image(path).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_photos_come_upright(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(RGB).save(path, exif=exif)
    assert pixels(path).shape == ((20, 12, 3) if 5 <= orientation <= 8 else (12, 20, 3))
    with path.open("rb") as file:
        np.testing.assert_array_equal(pixels(path), ImageOps.exif_transpose(Image.open(file)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_of_one_row_comes_upright(tmp_path, orientation):
    exif, path = Image.Exif(), tmp_path / "row.png"
    exif[0x0112] = orientation
    Image.fromarray(RGB[:1]).save(path, exif=exif)
    with path.open("rb") as file:
        np.testing.assert_array_equal(pixels(path), ImageOps.exif_transpose(Image.open(file)))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("alpha.png", Image.fromarray(GREY).convert("LA")),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("shifted.tif", Image.fromarray(GREY.astype(np.uint16) << 8)),
        ("big_endian.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2"))),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
    ],
)
def test_grey_modes(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(pixels(tmp_path / name), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("CMYK", "tif")])
def test_colour_modes(tmp_path, mode, suffix):
    Image.fromarray(RGB).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels(tmp_path / f"a.{suffix}"), RGB)


def test_floats_of_unknown_scale_are_refused(tmp_path):
    Image.fromarray(GREY.astype(np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="brightness scale"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "gif"])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.8])
def test_truncated_files_are_named(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(UserError, match=rf"cut\.{suffix} is (truncated|not an image)"):
        open_image(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"<html>404</html>", "is not an image"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
    ],
)
def test_other_files_are_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UserError, match=f"a.png {cause}"):
        open_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [11_000, 100_000])
def test_the_pixel_limit_is_read_from_the_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match="limit of 120,000,000 pixels"):
        open_image(path)
