import json
import os
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF
from PIL import Image

import unpoolx
from unpoolx.commands.main import run_command
from unpoolx.prediction import inference
from unpoolx.prediction.overlay import overlay, with_palette
from unpoolx.tasks.tiles import Tiling


def photo(path, height=21, width=34):
    """Saves noise, and returns what the file holds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy()).save(path)
    return TF.pil_to_tensor(Image.open(path))


def predict(checkpoint, given, out, *overrides):
    paths = [f"checkpoint={checkpoint}", f"input={given}", f"out={out}"]
    run_command("predict", [*paths, "device=cpu", *overrides])


def pixels(path):
    return torch.from_numpy(np.array(Image.open(path)))


def tree(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def agreement(first, second):
    assert first.shape == second.shape
    assert len(first.unique()) > 1
    return (first == second).float().mean()


def test_the_png_holds_the_models_classes_in_their_colours(segnet, tmp_path):
    image = photo(tmp_path / "street.png")
    predict(segnet, tmp_path / "street.png", tmp_path / "out")
    assert tree(tmp_path / "out") == {"street.png", "overlays/street.png"}

    classes = pixels(tmp_path / "out/street.png")
    assert agreement(classes, unpoolx.load(segnet)(image[None] / 255).argmax(1)[0]) > 0.99
    palette = torch.tensor(torch.load(segnet)["data"]["class_colours"])
    shown = np.array(Image.open(tmp_path / "out/street.png").convert("RGB"))
    assert np.array_equal(shown, palette[classes.long()])

    drawn, colours = pixels(tmp_path / "out/overlays/street.png"), palette[classes.long()]
    assert (drawn[:21, :34] - (image.permute(1, 2, 0) + colours) / 2).abs().max() <= 1
    in_legend = [k for k in range(4) if (drawn[21:] == palette[k]).all(2).sum() > 50]
    assert in_legend == classes.unique().tolist()


def test_the_legend_numbers_a_class_whose_name_its_font_cannot_draw():
    image, classes = Image.new("RGB", (9, 9)), with_palette(Image.new("L", (9, 9)), [[9, 9, 9]])
    chinese, numbered, greek = (
        overlay(image, classes, [name], 0.5).tobytes() for name in ("道路", "class 0", "οδός")
    )
    assert chinese == numbered != greek


def test_a_phone_photo_is_turned_upright(segnet, tmp_path):
    upright = TF.to_pil_image(photo(tmp_path / "in/upright.png"))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).convert("RGBA").save(tmp_path / "in/phone.PNG", exif=exif)
    photo(tmp_path / "in/dot.png", 1, 1)
    predict(segnet, tmp_path / "in", tmp_path / "out")
    assert torch.equal(pixels(tmp_path / "out/phone.png"), pixels(tmp_path / "out/upright.png"))
    assert pixels(tmp_path / "out/dot.png").shape == (1, 1)


def test_the_model_sees_the_size_that_it_trained_at(segnet, saved_as, tmp_path, monkeypatch):
    monkeypatch.setattr("unpoolx.tasks.tiles.STRIP_VALUES", 2000)
    model, image = unpoolx.load(segnet), photo(tmp_path / "a.png", 47, 61)
    resizing = saved_as(tmp_path / "best.pt", model, size=[20, 28])
    predict(resizing, tmp_path / "a.png", tmp_path / "auto")
    logits = F.interpolate(model(TF.resize(image, [20, 28])[None] / 255), (47, 61), mode="bilinear")
    assert agreement(pixels(tmp_path / "auto/a.png"), logits.argmax(1)[0]) > 0.995
    predict(resizing, tmp_path / "a.png", tmp_path / "own", "size=null")
    assert agreement(pixels(tmp_path / "own/a.png"), model(image[None] / 255).argmax(1)[0]) > 0.99


def test_flips_are_averaged_as_in_validation(segnet, saved_as, tmp_path):
    model, image = unpoolx.load(segnet), photo(tmp_path / "a.png")[None] / 255
    plain, mirrored = model(image).softmax(1), model(image.flip(3)).softmax(1).flip(3)
    flipping = saved_as(tmp_path / "best.pt", model, flips="horizontal")
    for flips, expected in {"auto": plain + mirrored, "none": plain}.items():
        predict(flipping, tmp_path / "a.png", tmp_path / flips, f"flips={flips}")
        assert agreement(pixels(tmp_path / flips / "a.png"), expected.argmax(1)[0]) > 0.99
    assert agreement(plain.argmax(1), (plain + mirrored).argmax(1)) < 0.95


def test_an_unreadable_file_is_reported_and_the_rest_are_done(segnet, tmp_path, refusal, capsys):
    for name in ("a.png", "b.jpg", "c.png"):
        photo(tmp_path / "in" / name)
    (tmp_path / "in/b.jpg").write_bytes((tmp_path / "in/b.jpg").read_bytes()[:700])
    (tmp_path / "in/._a.png").write_bytes(b"a resource fork")
    (tmp_path / "in/d.heic").write_bytes(b"no format of Pillow's")
    paths = [f"checkpoint={segnet}", f"input={tmp_path / 'in'}", f"out={tmp_path / 'out'}"]
    assert "1 of 3 files could not be read" in refusal("predict", *paths, "overlay=false")
    printed = capsys.readouterr()
    assert "b.jpg is truncated" in printed.err
    assert "d.heic" in printed.out
    assert tree(tmp_path / "out") == {"a.png", "c.png"}


def test_no_two_inputs_share_an_output(segnet, tmp_path):
    names = ["a.jpg", "A.png", "a.jpg.bmp", "b.png", "night/b.png", "overlays/b.png"]
    for height, name in enumerate(names, 3):
        photo(tmp_path / "in" / name, height)
    (tmp_path / "in/night/loop").symlink_to(tmp_path / "in")
    predict(segnet, tmp_path / "in", tmp_path / "out")
    outputs = ["a.jpg", "A.png", "a.jpg.2", "b", "night/b", "overlays/b.2"]
    assert [len(pixels(tmp_path / f"out/{name}.png")) for name in outputs] == list(range(3, 9))
    assert len(tree(tmp_path / "out")) == 12


def test_an_output_leaves_room_for_a_folder_of_its_name(segnet, tmp_path):
    for name in ("a.jpg", "a.png/b.jpg"):
        photo(tmp_path / "in" / name)
    predict(segnet, tmp_path / "in", tmp_path / "out", "overlay=false")
    assert tree(tmp_path / "out") == {"a.2.png", "a.png/b.png"}


def test_a_file_where_a_folder_goes_stops_all_writing(segnet, tmp_path, refusal):
    photo(tmp_path / "a.jpg")
    (tmp_path / "overlays").write_text("notes")
    paths = [f"checkpoint={segnet}", f"input={tmp_path / 'a.jpg'}", f"out={tmp_path}"]
    assert "overlays is a file" in refusal("predict", *paths)
    assert tree(tmp_path) == {"a.jpg", "overlays"}


def test_a_folder_that_may_not_be_read(segnet, tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # root may read all
    assert "may not be read" in refusal("predict", f"checkpoint={segnet}", f"input={tmp_path}")


def test_earlier_predictions_are_no_inputs_nor_replaced_in_silence(segnet, tmp_path, capsys):
    photo(tmp_path / "a.jpg")
    for out in ("first", "second"):
        predict(segnet, tmp_path, tmp_path / out)
        assert tree(tmp_path / out) == {"a.png", "overlays/a.png"}
    printed = capsys.readouterr().out
    assert f"Passing over earlier predictions: {tmp_path / 'first/a.png'} (and 1 more)" in printed
    assert "Replacing" not in printed
    predict(segnet, tmp_path / "a.jpg", tmp_path / "first")
    assert f"Replacing earlier predictions: {tmp_path / 'first/a.png'}" in capsys.readouterr().out


def test_a_glob_in_a_folder_with_brackets(segnet, tmp_path):
    for name in ("x/1.jpg", "y/1.jpg", "y/2.png"):
        photo(tmp_path / "trip [2024], é" / name)
    predict(segnet, tmp_path / "trip [2024], é/*/*.jpg", tmp_path / "out", "overlay=false")
    assert tree(tmp_path / "out") == {"x/1.png", "y/1.png"}


def test_only_earlier_predictions_are_replaced(segnet, tmp_path, refusal):
    photo(tmp_path / "in/a.jpg")
    for _ in range(2):
        predict(segnet, tmp_path / "in", tmp_path / "in")
        assert tree(tmp_path / "in") == {"a.jpg", "a.png", "overlays/a.png"}

    photo(tmp_path / "in/b.jpg")
    before = photo(tmp_path / "in/b.png")
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for name, message in [("a.png", "inputs"), ("b.png", "inputs"), ("b.jpg", "did not write")]:
        paths = [f"input={tmp_path / 'in' / name}", f"out={tmp_path / 'link'}"]
        assert message in refusal("predict", f"checkpoint={segnet}", *paths)
    assert torch.equal(TF.pil_to_tensor(Image.open(tmp_path / "in/b.png")), before)


@pytest.mark.parametrize("grid", [1, 6, 32, 256])
def test_tiles_cover_each_pixel_once_and_stay_on_the_grid(grid):
    for height, width in product([1, 127, 129, 500], [1, 128, 300, 20_000]):
        covered = torch.zeros(height, width, dtype=torch.uint8)
        for seen, kept, place in Tiling(128, 16).tiles(height, width, grid):
            covered[seen][kept] += 1
            assert covered[place].all()
            assert seen[0].start % grid == seen[1].start % grid == 0
            assert covered[seen].numel() <= max(128, 3 * grid) ** 2
        assert (covered == 1).all()


def test_mirrored_tiles_are_pooled_as_the_mirrored_image_is(lively):
    model = lively("segnet_basic", num_classes=4, width=0.0625)
    image = torch.randint(256, (3, 75, 1411), dtype=torch.uint8)
    for flips, each in {"horizontal": image, "vertical": image.mT}.items():
        whole, tiled = (
            inference.Predictor(model, tiling, flips=flips).segment(each)
            for tiling in (Tiling(512, 0), Tiling(320, 120))
        )
        assert len(whole.unique()) > 1 and agreement(whole, tiled) > 0.995


def test_tiles_leave_no_seams_unless_they_may(segnet, tmp_path):
    photo(tmp_path / "a.png", 101, 733)
    for name, options in {
        "whole": [],
        "tiled": ["tile=64", "margin=0"],
        "cut": ["tile=64", "margin=0", "seams=true"],
    }.items():
        predict(segnet, tmp_path / "a.png", tmp_path / name, "overlay=false", *options)
    whole, tiled, cut = (pixels(tmp_path / name / "a.png") for name in ("whole", "tiled", "cut"))
    assert agreement(whole, cut) < 0.95 < 0.995 < agreement(whole, tiled)


def test_a_large_size_is_tiled_too(segnet):
    model, seen = unpoolx.load(segnet), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(max(inputs[0].shape)))
    image = torch.randint(256, (3, 150, 170), dtype=torch.uint8)
    whole, tiled = (
        inference.Predictor(model, Tiling(tile, 96), [61, 1333]).segment(image)
        for tile in (512, 256)
    )
    assert seen[0] == 1333 and max(seen[-3:]) < 600
    assert agreement(whole, tiled) > 0.995


def test_bayesian_segnet_adds_its_uncertainty(lively, saved_as, tmp_path):
    model = lively("bayesian_segnet", num_classes=4, width=0.125, basic=True, samples=3)
    path, image = saved_as(tmp_path / "best.pt", model), photo(tmp_path / "a.png")
    predict(path, tmp_path / "a.png", tmp_path / "out", "seed=5")
    probabilities, variance = unpoolx.load(path).sample(image[None] / 255, seed=5)
    assert agreement(pixels(tmp_path / "out/a.png"), probabilities.argmax(1)[0]) > 0.99
    shown = pixels(tmp_path / "out/uncertainty/a.png") / 255
    assert shown.max() > 0.1
    assert (shown - (variance[0] * 16 / 3).sqrt()).abs().mean() < 0.003
    predict(path, tmp_path / "a.png", tmp_path / "once", "samples=0", "overlay=false")
    assert tree(tmp_path / "once") == {"a.png"}


def test_an_autoencoder_reconstructs_in_tiles_or_at_a_size(lively, saved_as, tmp_path):
    model = lively("swwae", num_classes=4, maps=[[3]], pool=3)
    grey = photo(tmp_path / "a.png", 70, 131)[:1]
    TF.to_pil_image(grey).save(tmp_path / "a.png")
    predict(saved_as(tmp_path / "best.pt", model), tmp_path / "a.png", tmp_path / "out", "tile=64")
    expected = model(grey[None] / 255)[0, 0].clamp(0, 1) * 255
    assert expected.std() > 10
    assert (pixels(tmp_path / "out/a.png") - expected).abs().max() < 1

    predict(tmp_path / "best.pt", tmp_path / "a.png", tmp_path / "small", "size=[28,28]")
    expected = model(TF.resize(grey, [28, 28])[None] / 255)[0, 0].clamp(0, 1) * 255
    assert (pixels(tmp_path / "small/a.png") - expected).abs().max() < 1


def test_classes_are_added_to_those_of_earlier_runs(lively, saved_as, tmp_path, refusal):
    model = lively("swwae", channels=3, num_classes=4, maps=[[3]], reconstruct=False)
    path, listed = saved_as(tmp_path / "best.pt", model), tmp_path / "predicted_classes.json"
    names, expected = torch.load(path)["data"]["class_names"], {}
    for name, size, seen in [("a.png", (21, 34), [21, 34]), ("thin.png", (1, 16384), [1, 8192])]:
        image = TF.resize(photo(tmp_path / name, *size), seen)
        expected[name] = names[model.classify(image[None] / 255).argmax()]
        predict(path, tmp_path / name, tmp_path, "tile=64")
    assert json.loads(listed.read_bytes()) == expected

    listed.write_text("[1, 2]")
    paths = [f"checkpoint={path}", f"input={tmp_path / 'a.png'}", f"out={tmp_path}"]
    assert "did not write" in refusal("predict", *paths)
    assert listed.read_text() == "[1, 2]"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("input=nowhere", "There is no file or folder nowhere"),
        ("input=*.webp", "No image matches"),
        ("out=a.png", "must name a folder"),
        ("tile=7", "tile must be a whole number from 64"),
        ("margin=1000", "margin must be a whole number from 0 to 576"),
        ("size=360", "must be [height,width]"),
        ("flips=diagonal", "Unknown flips"),
        ("samples=4", "draws no samples"),
    ],
)
def test_mistakes(segnet, tmp_path, refusal, monkeypatch, mistake, message):
    monkeypatch.chdir(tmp_path)
    photo(tmp_path / "a.png")
    assert message in refusal("predict", f"checkpoint={segnet}", "input=a.png", mistake)
    assert tree(tmp_path) == {"a.png"}
