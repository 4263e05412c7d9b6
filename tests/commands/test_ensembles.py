"""checkpoint=[A,B], and predict's probabilities."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix

import unpoolx
from tests.commands import test_held_out as held_out
from unpoolx import UserError, data
from unpoolx.commands.main import run_command

IMAGE = np.random.default_rng(0).integers(256, size=(70, 90, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def runs(train, finished_run, tmp_path_factory):
    return [finished_run, train(tmp_path_factory.mktemp("a b") / "é", "model=enet", "seed=1")]


@torch.no_grad()
def mean_probabilities(runs, image):
    return sum(unpoolx.load(run)(image[None] / 255)[0].softmax(0) for run in runs) / len(runs)


def test_eval_scores_the_mean_probability(runs, tmp_path):
    out = tmp_path / "scores.json"
    run_command("eval", [f"checkpoint=[{runs[0]},{runs[1]}]", f"out={out}", "workers=0"])
    images = data.create("scenes", size=[32, 48], test_images=7).split("test")
    found = torch.stack([mean_probabilities(runs, images.image(k)).argmax(0) for k in range(7)])
    truth = torch.stack([images.mask(k) for k in range(7)])
    expected = confusion_matrix(truth.flatten(), found.flatten(), labels=range(7))
    scored = np.array(json.loads(out.read_text())["confusion"])
    alone = (unpoolx.evaluate(run, workers=0)["confusion"] for run in runs)
    assert np.abs(scored - expected).sum() < 20 < min(np.abs(expected - a).sum() for a in alone)


def test_each_kind_of_file_gets_its_probabilities(runs, tmp_path):
    (inputs := tmp_path / "in").mkdir()
    Image.fromarray(IMAGE).save(inputs / "image.png")
    tifffile.imwrite(inputs / "stack.tif", np.stack([IMAGE] * 2), photometric="rgb")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 100, 0, -2, 900)}
    with rasterio.open(inputs / "map.tif", "w", "GTiff", 90, 70, 3, dtype="uint8", **place) as file:
        file.write(IMAGE.transpose(2, 0, 1))
    expected = mean_probabilities(runs, torch.tensor(IMAGE).permute(2, 0, 1)).numpy()

    for _ in range(2):  # the second replaces the first
        out = unpoolx.predict(runs, inputs, out=tmp_path / "out", probabilities=True)
    image, stack = (tifffile.imread(out / f"probabilities/{n}.tif") for n in ("image", "stack"))
    with rasterio.open(out / "probabilities/map.tif") as file:
        assert file.transform == place["transform"]
        saved = [image, *stack, file.read()]
    returned = unpoolx.predict(runs, [IMAGE, inputs / "map.tif"], probabilities=True)
    for found in saved + returned:
        assert (np.abs(found - expected) < 1e-4).mean() > 0.99
    np.testing.assert_array_equal(Image.open(out / "image.png"), image.argmax(0))


@pytest.mark.parametrize("keys", [{"flips": "both"}, {"size": [32, 48]}], ids=str)
def test_probabilities_give_the_classes_of_predict(finished_run, keys):
    found = unpoolx.predict(finished_run, IMAGE, probabilities=True, **keys)
    np.testing.assert_allclose(found.sum(0), 1, atol=1e-5)
    assert (found.argmax(0) == unpoolx.predict(finished_run, IMAGE, **keys)).mean() > 0.999


def test_members_must_agree(train, finished_run, tmp_path):
    with pytest.raises(UserError, match="its classes are sky, building"):
        unpoolx.predict([finished_run, "enet_camvid"], IMAGE)
    both = [finished_run, train(tmp_path, "task.size=[16,24]")]
    with pytest.raises(UserError, match=r"its task\.size is \[16, 24\], not None"):
        unpoolx.evaluate(both)
    assert unpoolx.predict(both, IMAGE, size=None).shape == (70, 90)


def test_numbered_classes_must_agree_too(finished_run, tmp_path):
    saved = torch.load(finished_run / "best.pt")
    for last in 6, 9:
        saved["data"]["class_names"] = [f"class {k}" for k in (*range(6), last)]
        torch.save(saved, tmp_path / f"{last}.pt")
    with pytest.raises(UserError, match="class 9, not class 0"):
        unpoolx.predict([tmp_path / "6.pt", tmp_path / "9.pt"], IMAGE)


def test_no_members_training_image_is_scored(tmp_path):
    first = held_out.folder(tmp_path / "first", train=[0, 1], val=[2], test=[3, 4, 5])
    second = held_out.folder(tmp_path / "second", train=[0, 4], val=[2], test=[3])
    runs = [held_out.train(tmp_path / f"run_{root.name}", root).best for root in (first, second)]
    scores = unpoolx.evaluate(runs, workers=0)
    assert (scores["images"], scores["left_out"]) == (2, 1)
