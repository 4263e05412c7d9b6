"""A folder's images at full depth, and its stacks."""

import json
import sys

import nibabel
import numpy as np
import pytest
import tifffile

import unpoolx
from tests.data.mask_folders import (
    advice,
    again,
    assert_masks,
    create,
    lay_out,
    masks,
    photo,
    stop,
    truth,
)
from unpoolx.commands.main import run_command


def save(root, image, mask=truth, count=4, **options):
    for role, paint, own in ("images", image, options), ("masks", mask, {}):
        (root / role).mkdir(parents=True, exist_ok=True)
        for n in range(count):
            own = {"photometric": "minisblack"} | own
            tifffile.imwrite(root / role / f"{n}.tif", paint(n), **own)
    return root


@pytest.mark.parametrize(
    ("bands", "dtype", "scale", "options"),
    [
        (1, "uint8", 255, {}),
        (1, "uint16", 65535, {}),
        (1, "float32", 1, {}),
        (1, "int16", 1, {}),
        (3, "uint16", 65535, {"photometric": "rgb"}),
        (4, "uint8", 255, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (4, "uint16", 65535, {"planarconfig": "contig"}),
        (13, "float32", 1, {"planarconfig": "contig", "compression": "zlib"}),
    ],
)
def test_every_band_keeps_every_level(tmp_path, bands, dtype, scale, options):
    def image(n):
        levels = np.random.default_rng(n).integers(0, 181, (24, 36, bands))
        return (levels + 30_000 * (dtype != "uint8")).astype(dtype).squeeze()

    source = create(save(tmp_path / "data", image, **options))
    for copy in source, again(source):
        n = int(copy.listing()["val"][0][len("images/")])
        found = copy.split("val").image(0).permute(1, 2, 0).squeeze() * scale
        np.testing.assert_array_equal(found.round(), image(n))
    run_command("check-data", [f"data.root={tmp_path}/data", f"out={tmp_path}/a.json"])
    assert json.loads((tmp_path / "a.json").read_text())["channels"] == bands


def test_transparency_is_dropped_with_a_warning(tmp_path):
    forms = {"images/{n}.png": lambda n: np.dstack([photo(n), truth(n, 2) * 255])}
    source = create(lay_out(tmp_path, forms | {"masks/{n}.png": truth}))
    assert len(source.split("val").image(0)) == 3
    kept = create(tmp_path, **advice(source.warnings[0], "channels")).split("val")
    np.testing.assert_array_equal(kept.image(0)[3], kept.mask(0) > 0)


def test_images_of_other_bands_are_named(tmp_path):
    save(tmp_path, lambda n: np.zeros((24, 36, 4 + (n == 2)), np.uint16), planarconfig="contig")
    assert "has 4 bands, but" in (message := stop(tmp_path)) and "2.tif has 5" in message


def test_an_object_in_the_low_byte_is_learned(tmp_path):
    def mask(n):
        top, left = np.random.default_rng(n).integers(0, 18, 2)
        return np.pad(np.ones((14, 14), np.uint8), ((top, 18 - top), (left, 18 - left)))

    def image(n):
        return np.random.default_rng(n).integers(0x7500, 0x7520, (32, 32), np.uint16) + 60 * mask(n)

    assert {byte for n in range(21) for byte in (image(n) >> 8).flat} == {0x75}
    run = unpoolx.train(
        model={"name": "unet", "width": 0.125},
        data={"name": "folder", "root": save(tmp_path / "data", image, mask, 20)},
        optim={"name": "adam", "lr": 0.01},
        trainer={"max_steps": 40, "batch_size": 4, "device": "cpu", "workers": 0},
        run_dir=tmp_path / "run",
    )
    assert run.scores["miou"] > 0.9
    assert unpoolx.evaluate(run.best, split="val")["miou"] == pytest.approx(run.scores["miou"])
    tifffile.imwrite(tmp_path / "new.tif", image(20))
    assert (np.asarray(unpoolx.predict(run.best, tmp_path / "new.tif")) == mask(20)).mean() > 0.9


def stack(pages):
    """Page N holds the mask of number N, and an image that shows it."""
    labels = np.stack([truth(n) for n in pages])
    return labels.astype(np.uint16) * 1000 + 7, labels


def assert_pages(source, count):
    assert_masks(source, map(truth, range(count)))
    for split in map(source.split, source.splits):
        for index in range(len(split)):
            levels = (split.image(index)[0] * 65535).round()
            np.testing.assert_array_equal(levels, split.mask(index).int() * 1000 + 7)


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True, "metadata": {"axes": "ZYX"}}, {"compression": "zlib"}]
)
def test_pages_are_samples_and_stacks_stay_whole(tmp_path, options):
    stacks = [stack(range(5 * n, 5 * n + 5)) for n in range(3)]
    source = create(save(tmp_path, lambda n: stacks[n][0], lambda n: stacks[n][1], 3, **options))
    for copy in source, again(source):
        assert_pages(copy, 15)
        assert [len(copy.listing()[split]) for split in ("train", "val")] == [2, 1]


@pytest.mark.parametrize(
    "names",
    [
        ("train-volume.tif", "train-labels.tif"),
        ("training.tif", "training_groundtruth.tif"),
        ("volume.tif", "labels.tif"),
        ("images/em.tif", "masks/em.tif"),
    ],
)
def test_one_pair_of_stacks_is_a_set(tmp_path, names):
    for name, pages in zip(names, stack(range(10)), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / name, pages)
    source = create(tmp_path)
    assert_pages(source, 10)
    for copy in source, again(source):
        assert copy.listing()["val"] == [f"{names[0]}#8", f"{names[0]}#9"]
    assert "runs of pages are held out" in source.warnings[0]


def test_stacks_that_are_named_for_their_split(tmp_path):
    for split, pages in ("training", range(10)), ("testing", range(10, 15)):
        for ending, values in zip(("", "_groundtruth"), stack(pages), strict=True):
            tifffile.imwrite(tmp_path / f"{split}{ending}.tif", values)
    assert_pages(source := create(tmp_path), 15)
    assert source.listing()["test"] == ["testing.tif"]


def test_slices_that_were_saved_as_channels(tmp_path):
    image, mask = stack(range(5))
    assert "as slices" in stop(save(tmp_path, lambda _: image, lambda _: mask, imagej=True))


def test_pages_beside_one_mask_may_be_bands(tmp_path):
    save(tmp_path, lambda n: stack(range(n, n + 5))[0])
    message = stop(tmp_path)
    assert "has 1 page, but its image 0.tif has 5" in message
    source = create(tmp_path, **advice(message, "channels"))
    for copy in source, again(source):
        image = (copy.split("val").image(0) * 65535).round()
        assert len(image) == 5
        np.testing.assert_array_equal(image[0], masks(copy, "val")[0].astype(int) * 1000 + 7)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_volumes_are_read_as_slices(tmp_path, suffix, monkeypatch):
    def write(role, n, values, axes=(1, 1, 1, 1)):
        (tmp_path / role).mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(values.T, np.diag(axes)), tmp_path / role / f"{n}{suffix}")

    for n in range(2):
        for role, values in zip(
            ("imagesTr", "labelsTr"), stack(range(3 * n, 3 * n + 3)), strict=True
        ):
            write(role, n, values)
    assert_pages(create(tmp_path), 6)
    write("labelsTr", 0, stack(range(3))[1], (-1, 1, 1, 1))
    assert "other axes" in stop(tmp_path)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    assert "pip install" in (message := stop(tmp_path)) and "[nifti]" in message
