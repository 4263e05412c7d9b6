import resource
import sys

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import torch
from PIL import Image
from rasterio.control import GroundControlPoint

import unpoolx
from unpoolx import UserError
from unpoolx.commands.main import run_command

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PLACE = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.5, 0.1, 500_000, 0.1, -0.5, 4e6)}


def noise(height, width, bands, dtype="uint8"):
    return np.random.default_rng(0).integers(1, 256, (height, width, bands)).astype(dtype)


def save(path, pixels, mask=None, place=PLACE, **options):
    height, width, count = pixels.shape
    options |= place | {"dtype": pixels.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, count, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return path


def read(path):
    with rasterio.open(path) as file:
        assert (file.crs, file.transform) == (PLACE["crs"], PLACE["transform"])
        return file.read(masked=True)


def test_windows_give_what_the_whole_image_does(trained_on, tmp_path, monkeypatch):
    pixels = noise(301, 333, 5, "uint16")
    model, expected = trained_on(pixels)
    scene = save(tmp_path / "a.tif", pixels, tiled=True, compress="lzw")
    monkeypatch.setattr(
        "unpoolx.data.formats.page.MAX_PIXELS", 256**2
    )  # so it cannot be read whole
    for _ in range(2):
        out = unpoolx.predict(model, tmp_path, out=tmp_path / "out", tile=256, margin=96)
    assert sorted(out.rglob("*.*")) == [out / "a.tif", out / "overlays/a.tif"]
    (classes,) = read(out / "a.tif").filled()
    assert (classes == expected).mean() > 0.995
    np.testing.assert_array_equal(unpoolx.predict(model, scene, tile=256, margin=96), classes)
    about = torch.load(model)["data"]
    with rasterio.open(out / "a.tif") as file:
        assert [list(file.colormap(1)[k][:3]) for k in range(4)] == about["class_colours"]
        assert [file.tags(1)[f"CLASS_{k}"] for k in range(4)] == about["class_names"]


@pytest.mark.parametrize("how", ["value", "mask", "alpha", "nan", "negative"])
def test_the_no_data_area_is_kept(segnet, tmp_path, how):
    pixels, missing = noise(100, 150, 3), np.tri(100, 150, 20, bool)
    pixels[missing], pixels[0, -1, 0] = 0, 0  # no red is a colour, not a gap
    floats = np.where(missing[..., None], np.nan, pixels / 255).astype("float32")
    alpha = np.dstack([pixels, 255 * ~missing]).astype("uint8")
    given, options = {
        "value": (pixels, {"nodata": 0}),
        "mask": (pixels, {"mask": ~missing}),
        "alpha": (alpha, {"photometric": "RGB", "alpha": "YES"}),
        "nan": (floats, {}),
        "negative": (np.nan_to_num(floats, nan=-9999), {"nodata": -9999}),
    }[how]
    scene = save(tmp_path / "a.tif", given, **options)
    out = unpoolx.predict(segnet, scene, out=tmp_path / "out", tile=64)
    (classes,), drawn = read(out / "a.tif"), read(out / "overlays/a.tif")
    np.testing.assert_array_equal(classes.mask, missing)
    np.testing.assert_array_equal(drawn.mask[0], missing)
    assert (classes == unpoolx.predict(segnet, pixels, tile=64)).all()
    colours = np.array(torch.load(segnet)["data"]["class_colours"])[classes.filled(0)]
    assert np.abs(drawn[:3].transpose(1, 2, 0) - (pixels + colours) / 2).max() <= 1


def test_infrared_that_is_called_alpha_is_a_band_and_no_mask(trained_on, tmp_path):
    pixels = noise(40, 50, 4)
    pixels[:9, :, 3] = 0
    model, expected = trained_on(pixels)
    scene = save(tmp_path / "a.tif", pixels, photometric="RGB", alpha="YES")
    assert (unpoolx.predict(model, scene) == expected).mean() > 0.99


def test_no_data_reaches_the_model_as_in_training(trained_on, tmp_path):
    pixels = noise(40, 50, 2, "float32")
    pixels[:9], pixels[20:30, :, 1] = np.nan, np.nan
    model, expected = trained_on(pixels)
    expected[:9] = 255
    scene = save(tmp_path / "a.tif", np.nan_to_num(pixels, nan=-3.4e38), nodata=-3.4e38)
    assert (unpoolx.predict(model, scene) == expected).mean() > 0.99


def test_a_palette_gives_its_colours(segnet, tmp_path):
    codes, table = noise(40, 50, 1), noise(1, 256, 3)[0]
    with rasterio.open(scene := save(tmp_path / "a.tif", codes), "r+") as file:
        file.write_colormap(1, dict(enumerate(map(tuple, table))))
    expected = unpoolx.predict(segnet, table[codes[..., 0]])
    np.testing.assert_array_equal(unpoolx.predict(segnet, scene), expected)


def test_control_points_and_world_files(segnet, tmp_path):
    points = [GroundControlPoint(row, col, 7 + col, 50 - row) for row, col in np.eye(3, 2) * 9]
    save(tmp_path / "points.tif", noise(40, 50, 3), place={"gcps": points, "crs": "EPSG:4326"})
    tifffile.imwrite(tmp_path / "world.tif", noise(40, 50, 3))
    (tmp_path / "world.tfw").write_text("2\n0\n0\n-2\n101\n899\n")  # the first pixel's centre
    out = unpoolx.predict(segnet, tmp_path, out=tmp_path / "out", overlay=False)
    with rasterio.open(out / "points.tif") as file:
        kept, crs = file.gcps
    assert crs == "EPSG:4326"
    assert [(p.row, p.col, p.x, p.y) for p in kept] == [(p.row, p.col, p.x, p.y) for p in points]
    with rasterio.open(out / "world.tif") as file:
        assert tuple(file.bounds) == (100, 820, 200, 900)


def test_a_size_is_of_the_whole_scene(segnet, tmp_path, capsys, monkeypatch):
    scene = save(tmp_path / "a.tif", pixels := noise(100, 150, 3))
    expected = unpoolx.predict(segnet, pixels, size=[40, 60])
    np.testing.assert_array_equal(unpoolx.predict(segnet, scene, size=[40, 60], tile=64), expected)
    assert "size=null keeps its scale" in capsys.readouterr().err
    monkeypatch.setattr("unpoolx.prediction.maps.MAX_PIXELS", 999)
    with pytest.raises(UserError, match="size=null"):
        unpoolx.predict(segnet, scene, size=[40, 60])


def test_a_scene_is_not_shrunk_to_the_size_of_a_chip_unasked(segnet, saved_as, tmp_path):
    model = saved_as(tmp_path / "best.pt", unpoolx.load(segnet), size=[40, 60])
    scene = save(tmp_path / "a.tif", pixels := noise(100, 150, 3))
    np.testing.assert_array_equal(unpoolx.predict(model, scene), unpoolx.predict(model, pixels))
    with pytest.raises(UserError, match=r"size=null keeps its scale.* size=\[40,60\] to scale"):
        unpoolx.predict(model, scene, tile=64)


def test_uncertainty_is_a_map_too(lively, saved_as, tmp_path):
    model = lively("bayesian_segnet", num_classes=4, width=0.125, basic=True, samples=3)
    path, pixels = saved_as(tmp_path / "best.pt", model), noise(40, 50, 3)
    save(tmp_path / "a.tif", pixels)
    Image.fromarray(pixels).save(tmp_path / "b.png")
    out = unpoolx.predict(path, tmp_path, out=tmp_path / "out") / "uncertainty"
    np.testing.assert_array_equal(read(out / "a.tif")[0].filled(), Image.open(out / "b.png"))


def test_without_rasterio_the_position_is_said_to_be_lost(segnet, tmp_path, monkeypatch, capsys):
    scene = save(tmp_path / "a.tif", noise(40, 50, 3))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert (unpoolx.predict(segnet, scene, out=tmp_path / "out") / "a.png").exists()
    printed = capsys.readouterr().err
    assert "on the map is lost" in printed and "pip install rasterio" in printed


@pytest.mark.parametrize(
    ("name", "options"), [("a.jp2", {}), ("a.png", {}), ("a.jpg", {"worldfile": "yes"})]
)
def test_other_formats_say_that_their_position_is_lost(segnet, tmp_path, capsys, name, options):
    rasterio.shutil.copy(save(tmp_path / "a.tif", noise(40, 50, 3)), tmp_path / name, **options)
    if name != "a.png":
        (tmp_path / f"{name}.aux.xml").unlink(missing_ok=True)
    unpoolx.predict(segnet, tmp_path / name, out=tmp_path / "out")
    assert f"{name} on the map is lost" in capsys.readouterr().err


def test_a_cut_map_is_reported_and_the_rest_are_done(segnet, tmp_path, capsys):
    whole = save(tmp_path / "b.tif", noise(200, 150, 3)).read_bytes()
    (tmp_path / "a.tif").write_bytes(whole[: len(whole) * 3 // 4])
    with pytest.raises(UserError, match="1 of 2 files"):
        unpoolx.predict(segnet, tmp_path, out=tmp_path / "out", tile=64, overlay=False)
    assert "a.tif is truncated" in capsys.readouterr().err
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["b.tif"]


@pytest.mark.parametrize("room", [100, 3000, 70_000])
def test_a_full_disk_leaves_the_earlier_result(segnet, tmp_path, refusal, capsys, room):
    scene = save(tmp_path / "a.tif", noise(200, 150, 3))
    keys = [f"checkpoint={segnet}", f"input={scene}", f"out={tmp_path / 'out'}"]
    run_command("predict", keys)  # capsys keeps what is printed off the disk
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        message = refusal("predict", *keys)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not write" in message
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
