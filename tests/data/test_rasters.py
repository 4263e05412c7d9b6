import struct
import zlib

import imagecodecs
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import torch
from PIL import Image, ImageOps

from unpoolx.data.formats.bands import RGB, Bands, choose_bands, format_of, read_as
from unpoolx.data.formats.rasters import describe, read_page
from unpoolx.data.images import read_image
from unpoolx.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(0).integers(0, 65536, shape).astype(dtype)


def assert_holds(path, pages):
    pages = [np.atleast_3d(page) for page in pages]
    assert describe(path) == (*pages[0].shape, pages[0].dtype.name, len(pages))
    for number, page in enumerate(pages):
        np.testing.assert_array_equal(read_page(path, number).pixels, page, strict=True)


def write_with_gdal(path, pixels, **options):
    height, width, count = pixels.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **options
    ) as f:
        f.write(pixels.transpose(2, 0, 1))


@pytest.mark.parametrize(("bands", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_png_of_16_bits(tmp_path, bands, colour_type):
    pixels = noise(12, 20, bands)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 20, 12, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)),
        b"IEND",
    ]
    body = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    assert_holds(tmp_path / "a.png", [pixels])
    assert read_page(tmp_path / "a.png").alpha == (bands in (2, 4))


@pytest.mark.parametrize("bands", [1, 3])
def test_other_formats_of_16_bits(tmp_path, bands):
    pixels = noise(12, 20, bands)
    header = b"P%d 20 12 65535\n" % (5 if bands == 1 else 6)
    (tmp_path / "a.pnm").write_bytes(header + pixels.astype(">u2").tobytes())
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True))
    assert_holds(tmp_path / "a.pnm", [pixels])
    assert_holds(tmp_path / "a.jp2", [pixels])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("bands", [1, 3, 4, 7])
@pytest.mark.parametrize(
    "options",
    [{}, {"interleave": "band", "endianness": "big"}, {"compress": "lzw", "tiled": True}],
)
def test_tiffs_that_gdal_writes(tmp_path, dtype, bands, options):
    pixels = noise(12, 20, bands, dtype=dtype)
    write_with_gdal(tmp_path / "a.tif", pixels, **options)
    assert_holds(tmp_path / "a.tif", [pixels])


def test_overviews_and_masks_are_no_pages(tmp_path):
    write_with_gdal(tmp_path / "a.tif", pixels := noise(64, 64, 3))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(tmp_path / "a.tif", "r+") as f:
        f.write_mask(pixels[..., 0] > 9)
        f.build_overviews([2, 4])
    assert_holds(tmp_path / "a.tif", [pixels])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_stacks(tmp_path, compression):
    path, stack = tmp_path / "a.tif", noise(5, 2, 12, 20)
    tifffile.imwrite(path, stack[:, 0], compression=compression)
    assert_holds(path, stack[:, 0])
    assert read_as(path, 0, Bands(5, "uint16", paged=True)).shape == (5, 12, 20)
    for kind in ("imagej", "ome"):
        path, options = tmp_path / f"{kind}.tif", {kind: True, "compression": compression}
        tifffile.imwrite(path, stack, metadata={"axes": "ZCYX"}, **options)
        assert_holds(path, stack.transpose(0, 2, 3, 1))
    tifffile.imwrite(tmp_path / "last.tif", noise(24, 20, 6), compression=compression)
    assert_holds(tmp_path / "last.tif", [noise(24, 20, 6)])


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "1"])
def test_stacks_that_pillow_writes(tmp_path, mode):
    pages = [Image.fromarray(page).convert(mode) for page in noise(3, 12, 20, 3, dtype="uint8")]
    pages.insert(1, pages[0].resize((9, 7)))
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    shown = {"P": "RGB", "1": "L"}.get(mode, mode)
    assert_holds(tmp_path / "a.tif", [np.array(page.convert(shown)) for page in pages])
    if mode == "P":
        assert (read_page(tmp_path / "a.tif", 2, codes=True).pixels[..., 0] == pages[2]).all()


def test_a_plane_whose_ome_header_lists_other_files(tmp_path):
    planes = noise(3, 12, 20)
    header = tifffile.OmeXml()
    header.addimage(planes.dtype, planes.shape, (3, 1, 1, 12, 20, 1), axes="ZYX")
    tifffile.imwrite(
        tmp_path / "z1.ome.tif", planes[1], description=header.tostring(), metadata=None
    )
    assert_holds(tmp_path / "z1.ome.tif", planes[1:2])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_slices(tmp_path, name):
    volume = noise(20, 12, 3, dtype="int16")
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / name)
    assert_holds(tmp_path / name, volume.T)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pages_come_upright(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(noise(12, 20, 3, dtype="uint8")).save(path, exif=exif)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    np.testing.assert_array_equal(read_page(path).pixels, expected)


@pytest.mark.parametrize(
    "kind", ["L.png", "LA.png", "P.png", "1.png", "RGBA.png", "CMYK.jpg", "CMYK.tif", "P.gif"]
)
def test_rgb_is_what_a_viewer_shows(tmp_path, kind):
    path = tmp_path / kind
    Image.fromarray(noise(12, 20, 4, dtype="uint8")).convert(path.stem).save(path)
    assert torch.equal(read_as(path, 0, RGB), read_image(path))


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_cut_stack_is_named(tmp_path, share, compression):
    tifffile.imwrite(path := tmp_path / "cut.tif", noise(5, 12, 20), compression=compression)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(UserError, match=r"cut\.tif is truncated or damaged"):
        [read_page(path, page) for page in range(describe(path).pages)]


def with_tifffile(*shape, **options):
    return lambda path: tifffile.imwrite(path, noise(*shape, dtype="uint8"), **options)


def with_pillow(mode, **options):
    return lambda path: (
        Image.fromarray(noise(32, 32, dtype="uint8")).convert(mode).save(path, **options)
    )


TIFF_LAYOUTS = {
    "one strip": with_tifffile(32, 32, 3),
    "tiles": with_tifffile(32, 48, 3, tile=(16, 16)),
    "lzw strips": with_tifffile(32, 32, 3, rowsperstrip=8, compression="lzw"),
    "jpeg": with_tifffile(32, 32, 3, compression="jpeg"),
    "planes": with_tifffile(3, 32, 32, photometric="rgb", compression="packbits"),
    "stack": with_tifffile(2, 32, 32, compression="zlib"),
    "stack of one IFD": with_tifffile(2, 32, 32, truncate=True),
    "ImageJ stack of one IFD": with_tifffile(2, 32, 32, imagej=True, truncate=True),
    "OME stack": with_tifffile(2, 32, 32, ome=True),
    "OME channels": with_tifffile(2, 32, 32, ome=True, metadata={"axes": "CYX"}),
    "palette": with_pillow("P"),
    "header last": with_pillow("RGB", compression="tiff_lzw", strip_size=1024),
    "gdal": lambda path: write_with_gdal(path, noise(32, 32, 2), compress="lzw", nodata=7),
}


@pytest.mark.filterwarnings("ignore")  # Pillow's, about the tags that it cannot read
@pytest.mark.parametrize("layout", TIFF_LAYOUTS)
def test_a_tiff_that_is_cut_anywhere_is_whole_or_named(tmp_path, layout):
    def contents(path):
        pages = (read_page(path, page) for page in range(describe(path).pages))
        return [(page.pixels.tolist(), page.no_data) for page in pages]

    TIFF_LAYOUTS[layout](whole := tmp_path / "whole.tif")
    content, expected = whole.read_bytes(), contents(whole)
    for length in {*range(8, len(content), 97), *range(len(content) - 40, len(content), 3)}:
        (cut := tmp_path / f"cut{length}.tif").write_bytes(content[:length])
        try:
            assert contents(cut) == expected, f"{length} of {len(content)} bytes"
        except UserError as error:
            assert f"{cut} is truncated or damaged" in str(error)


@pytest.mark.parametrize("layout", ["one strip", "tiles", "lzw strips", "stack", "gdal"])
def test_a_cut_tiff_is_refused_by_its_header_whatever_the_decoder_does(tmp_path, layout):
    TIFF_LAYOUTS[layout](path := tmp_path / "cut.tif")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"cut\.tif is truncated or damaged"):
        describe(path)


def test_a_plane_that_keeps_its_stacks_description_is_no_damage(tmp_path):
    about = "ImageJ=1.53\nimages=5\nslices=5\n"
    with_pillow("L", description=about)(tmp_path / "a.tif")
    assert_holds(tmp_path / "a.tif", [noise(32, 32, dtype="uint8")])


def test_tiles_that_were_never_written_are_no_damage(tmp_path):
    pixels = noise(32, 32, 1)
    pixels[16:] = 0
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    write_with_gdal(tmp_path / "a.tif", pixels, sparse_ok=True, **tiles)
    np.testing.assert_array_equal(read_page(tmp_path / "a.tif").pixels, pixels)


def test_no_data_becomes_nan(tmp_path):
    pixels = noise(12, 20, 2, dtype="float32")
    pixels[0, 0, 0], pixels[0, 1, 1] = -9999, np.inf
    write_with_gdal(tmp_path / "a.tif", pixels, nodata=-9999)
    image = read_as(tmp_path / "a.tif", 0, Bands(2, "float32"))
    assert image.isnan().nonzero().tolist() == [[0, 0, 0], [1, 0, 1]]
    assert image[1, 5, 6] == pixels[5, 6, 1]


def chosen(folder, images, channels=None):
    looks = {}
    for number, pixels in enumerate(images):
        path = folder / f"{number}.tif"
        tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else None)
        looks[format_of(read_page(path))] = path
    bands, notes = choose_bands(looks, channels)
    return bands[:2], " ".join(notes)


def test_the_bands_of_a_set(tmp_path):
    infrared = noise(12, 20, 4, dtype="uint8")
    rgb, grey = infrared[..., :3], infrared[..., 0]
    opaque, outline = (np.dstack([rgb, 255 * (grey >= low).astype("uint8")]) for low in (0, 99))
    assert chosen(tmp_path, [rgb, grey, opaque]) == ((3, "uint8"), "")
    assert chosen(tmp_path, [grey])[0] == (1, "uint8")
    assert chosen(tmp_path, [grey, noise(12, 20)])[0] == (1, "uint16")
    for images, count, other in ([infrared, opaque], 4, 3), ([outline], 3, 4):
        bands, notes = chosen(tmp_path, images)
        assert bands == (count, "uint8") and f"data.channels={other}" in notes
        assert chosen(tmp_path, images, other)[0] == (other, "uint8")
    with pytest.raises(UserError, match="no common scale"):
        chosen(tmp_path, [grey, grey.astype("float32")])
    with pytest.raises(UserError, match=r"0\.tif has 3 bands, but data\.channels is 4"):
        chosen(tmp_path, [rgb], 4)
