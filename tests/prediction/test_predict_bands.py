"""`predict` on any bands at full depth, on stacks and on volumes."""

import json
import subprocess
import sys

import imagecodecs
import nibabel
import numpy as np
import onnxruntime
import pytest
import rasterio
import tifffile
import torch
from PIL import Image, ImageSequence

import unpoolx
from unpoolx import UserError
from unpoolx.commands.main import run_command
from unpoolx.data.formats.bands import RGB


def noise(*shape, dtype="uint16", low=30000, high=30180):
    return np.random.default_rng(0).integers(low, high, shape).astype(dtype)


def photo(*shape):
    return noise(*shape, dtype="uint8", low=0, high=256)


def save(path, pixels, **options):
    plain = {"photometric": "minisblack", "planarconfig": "contig" if pixels.shape[2] > 1 else None}
    tifffile.imwrite(path, pixels.squeeze(), **plain | options)
    return path


def assert_agrees(ours, theirs):
    assert np.shape(ours) == np.shape(theirs) and len(np.unique(theirs)) > 1
    assert (np.asarray(ours) == theirs).mean() > 0.99


@pytest.mark.parametrize(
    ("bands", "dtype"),
    [(1, "uint16"), (3, "uint16"), (4, "uint8"), (7, "uint16"), (2, "float32"), (5, "int16")],
)
def test_files_arrays_and_tensors_at_full_depth(trained_on, tmp_path, capsys, bands, dtype):
    pixels = noise(24, 40, bands, dtype=dtype)
    model, expected = trained_on(pixels)
    out = unpoolx.predict(model, save(tmp_path / "a.tif", pixels), out=tmp_path / "out")
    assert_agrees(Image.open(out / "a.png"), expected)
    forms = [tmp_path / "a.tif", pixels, torch.from_numpy(pixels).permute(2, 0, 1)]
    if dtype == "uint16":
        forms.append(pixels / 65535)
    if bands <= 4 and dtype[0] == "u":
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
        forms.append(tmp_path / "a.png")
    for classes in unpoolx.predict(model, forms):
        assert_agrees(classes, expected)
    assert not capsys.readouterr().err

    unpoolx.predict(model, tmp_path / "a.tif", out=out, opacity=0)
    shown = np.array(Image.open(out / "overlays/a.png"))[:24, :40, 0]
    assert np.corrcoef(shown.flat, pixels[..., 0].flat)[0, 1] > 0.999 and np.ptp(shown) > 170


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (noise(9, 9, 4), noise(9, 9, 3), "has 3 bands, but the model takes 4"),
        (noise(9, 9, 1), noise(9, 9, 5), "has 5 bands, but the model takes 1"),
        (noise(9, 9, 1), photo(9, 9, 1), "holds uint8 values, but the model was trained on uint16"),
        (noise(9, 9, 2), photo(9, 9, 2) / 255, "holds float64 values, but .* on uint16"),
        (noise(9, 9, 2, dtype="float32"), noise(9, 9, 2), "holds uint16 values, but .* float32"),
        (photo(9, 9, 1), noise(9, 9, 1, low=0, high=4096), "come to 1[56] grey levels"),
        (photo(9, 9, 1), photo(9, 9, 1) * 1.0, "holds float64 values, but .* on uint8"),
    ],
)
def test_a_file_that_does_not_fit_is_named(trained_on, tmp_path, trained, given, message):
    model, _ = trained_on(np.tile(trained, (3, 3, 1)))
    with pytest.raises(UserError, match=rf"a\.tif .*{message}"):
        unpoolx.predict(model, save(tmp_path / "a.tif", given))


def test_8_and_16_bits_stand_in_for_each_other_over_the_full_range(trained_on, capsys):
    shallow = photo(24, 40, 1)
    deep = shallow.astype("uint16") * 257
    for trained, given in (shallow, deep), (deep, shallow):
        model, expected = trained_on(trained)
        assert_agrees(unpoolx.predict(model, given), expected)
    assert "Its 255 is taken for 65535" in capsys.readouterr().err


def test_an_export_agrees_on_floats_with_gaps(trained_on, tmp_path):
    pixels = noise(32, 32, 2, dtype="float32")
    pixels[:5, :, 1] = np.nan
    (model, _), path = trained_on(pixels), save(tmp_path / "a.tif", pixels)
    keys = [f"input={path}", "end_to_end=true", "size=[32,32]", "batch_size=1"]
    run_command("export", [f"checkpoint={model}", f"out={tmp_path / 'a.onnx'}", *keys])
    (classes,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(
        None, {"image": pixels[None]}
    )
    assert_agrees(unpoolx.predict(model, path), classes[0])


def test_other_units_are_warned_of(trained_on, capsys):
    pixels = photo(24, 40, 2).astype("float32") / 255
    unpoolx.predict(trained_on(pixels)[0], pixels * [1, 10_000])
    assert "band 2 of The image is about" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pixels", "options", "warning"),
    [
        (photo(24, 40, 4), {"photometric": "rgb", "extrasamples": [2]}, "looks like a band"),
        (photo(24, 40, 4), {"photometric": "rgb", "extrasamples": [0]}, "only the first 3"),
        (noise(24, 40, 3, low=0, high=1024), {"photometric": "rgb"}, "come to 4 grey levels"),
    ],
)
def test_a_released_checkpoint_sees_what_pillow_shows_and_says_what_is_lost(
    segnet, saved_as, tmp_path, capsys, pixels, options, warning
):
    segnet = saved_as(tmp_path / "best.pt", unpoolx.load(segnet), "folder")
    path = save(tmp_path / "a.tif", pixels, **options)
    shown = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)
    expected = unpoolx.load(segnet)(shown[None] / 255).argmax(1)[0].numpy()
    assert (unpoolx.predict(segnet, path) == expected).mean() > 0.99
    assert warning in capsys.readouterr().err


def test_a_model_of_photographs_refuses_what_would_be_nearly_black(segnet, tmp_path):
    image = Image.fromarray(noise(24, 40, 1, low=0, high=1024)[..., 0])
    image.save(tmp_path / "a.png")
    for given in image, tmp_path / "a.png":
        with pytest.raises(UserError, match="come to 4 grey levels"):
            unpoolx.predict(segnet, given)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_released_checkpoint_takes_a_tiff_that_pillow_cannot_decode(segnet, tmp_path):
    grey = photo(24, 40)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 40, 24, 1, dtype="uint16", interleave="band"
    ) as file:
        file.write(grey.astype("uint16") * 257, 1)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags["PlanarConfiguration"].overwrite(2)
    assert_agrees(unpoolx.predict(segnet, tmp_path / "a.tif"), unpoolx.predict(segnet, grey))


def test_an_rgb_model_refuses_a_multispectral_file(segnet, saved_as, tmp_path):
    newer = saved_as(tmp_path / "best.pt", unpoolx.load(segnet), bands=RGB)
    save(tmp_path / "a.tif", noise(24, 40, 5))
    save(tmp_path / "b.tif", photo(5, 24, 40), planarconfig="separate")
    for model in (segnet, newer):
        for name in ("a.tif", "b.tif"):
            with pytest.raises(UserError, match="has 5 bands, but the model takes 3"):
                unpoolx.predict(model, tmp_path / name)


def test_a_stack_gives_a_stack(segnet, tmp_path):
    stack = photo(4, 24, 40)
    tifffile.imwrite(tmp_path / "cells.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    pages = torch.from_numpy(stack)[:, None].expand(-1, 3, -1, -1)
    expected = unpoolx.load(segnet)(pages / 255).argmax(1).numpy()
    assert_agrees(unpoolx.predict(segnet, tmp_path / "cells.tif"), expected)
    for _ in range(2):  # the second run replaces the first one's files, and takes none for input
        out = unpoolx.predict(segnet, tmp_path, out=tmp_path / "out")
    assert sorted(out.rglob("*.*")) == [out / "cells.tif", out / "overlays/cells.tif"]
    assert_agrees(classes := tifffile.imread(out / "cells.tif"), expected)
    colours = np.array(torch.load(segnet)["data"]["class_colours"])[classes]
    shown = [
        np.array(p.convert("RGB")) for p in ImageSequence.Iterator(Image.open(out / "cells.tif"))
    ]
    np.testing.assert_array_equal(shown, colours)
    drawn = tifffile.imread(out / "overlays/cells.tif")[:, :24, :40]
    assert np.abs(drawn - (stack[..., None] + colours) / 2).max() <= 1

    with pytest.raises(UserError, match="is one of the inputs"):
        unpoolx.predict(segnet, tmp_path / "cells.tif", out=tmp_path)
    tifffile.imwrite(out / "cells.tif", stack[0])
    with pytest.raises(UserError, match="did not write"):
        unpoolx.predict(segnet, tmp_path / "cells.tif", out=out)


def test_a_cut_stack_is_reported_and_leaves_no_part_of_a_result(segnet, tmp_path, capsys):
    tifffile.imwrite(tmp_path / "a.tif", photo(5, 24, 40), compression="zlib")
    (tmp_path / "b.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-300])
    (tmp_path / "c.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:2000])
    with pytest.raises(UserError, match="2 of 3 files"):
        unpoolx.predict(segnet, tmp_path, out=tmp_path / "out", overlay=False)
    assert capsys.readouterr().err.count(".tif is truncated") == 2
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["a.tif"]


def test_pages_are_bands_for_a_model_that_was_trained_so(trained_on, tmp_path):
    pixels = noise(24, 40, 5)
    model, expected = trained_on(pixels, paged=True)
    tifffile.imwrite(tmp_path / "a.tif", pixels.transpose(2, 0, 1))
    out = unpoolx.predict(model, tmp_path / "a.tif", out=tmp_path / "out")
    assert_agrees(Image.open(out / "a.png"), expected)


def test_an_autoencoder_takes_each_page_of_a_stack(lively, saved_as, tmp_path):
    model, stack = lively("swwae", num_classes=4, maps=[[3]]), photo(2, 24, 40)
    tifffile.imwrite(tmp_path / "a.tif", stack)
    path = saved_as(tmp_path / "best.pt", model)
    out = unpoolx.predict(path, tmp_path / "a.tif", out=tmp_path / "out")
    expected = model(torch.from_numpy(stack)[:, None] / 255)[:, 0].clamp(0, 1) * 255
    assert np.abs(tifffile.imread(out / "a.tif") - expected.detach().numpy()).max() < 1
    assert list(json.loads((out / "predicted_classes.json").read_text())) == [
        "a.tif[0]",
        "a.tif[1]",
    ]


@pytest.mark.parametrize(
    ("name", "kind", "bands"),
    [("a.nii", nibabel.Nifti1Image, 1), ("a.nii.gz", nibabel.Nifti2Image, 2)],
)
def test_a_volume_gives_a_volume_on_its_grid(trained_on, tmp_path, monkeypatch, name, kind, bands):
    monkeypatch.setattr("unpoolx.data.formats.nifti.SLAB_VALUES", 2 * 40 * 24 * bands)
    stored = noise(40, 24, 3, bands, dtype="int16")
    affine = np.array([[0, -0.5, 0, 9], [0.7, 0, 0, -4], [0, 0, 3, 2], [0, 0, 0, 1]])
    volume = kind(stored.squeeze(), affine)
    volume.header.set_slope_inter(2, -1024)
    nibabel.save(volume, tmp_path / name)
    slices = (2.0 * stored - 1024).astype("float32").transpose(2, 1, 0, 3)
    model, _ = trained_on(slices[0])
    expected = unpoolx.load(model)(torch.from_numpy(slices).permute(0, 3, 1, 2)).argmax(1).numpy()
    for _ in range(2):
        out = unpoolx.predict(model, tmp_path, out=tmp_path / "out")
    assert sorted(out.rglob("*.*")) == [out / name, out / "overlays/a.tif"]
    result = nibabel.load(out / name)
    assert result.get_data_dtype() == np.uint8
    assert_agrees(result.get_fdata().T, expected)
    np.testing.assert_allclose(result.affine, affine, atol=1e-6)
    assert_agrees(unpoolx.predict(model, tmp_path / name), expected)


def test_an_ordinary_image_loads_no_heavy_library(segnet, tmp_path):
    Image.fromarray(photo(24, 40, 3)).save(tmp_path / "a.jpg")
    heavy = {
        "av",
        "rasterio",
        "nibabel",
        "tifffile",
        "imagecodecs",
        "torchvision",
        "scipy",
        "sympy",
    }
    code = (
        "import sys; from unpoolx.commands.main import run_command; "
        f"run_command('predict', sys.argv[1:]); sys.exit({heavy} & {{*sys.modules}} or 0)"
    )
    keys = [f"checkpoint={segnet}", f"input={tmp_path / 'a.jpg'}", f"out={tmp_path / 'out'}"]
    subprocess.run([sys.executable, "-c", code, *keys], check=True)
