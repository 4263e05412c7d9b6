"""No held-out score includes an image that the weights were trained on, by any route."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import unpoolx
from tests.data.mask_folders import build, photo, put, truth
from unpoolx import UserError, data, registry
from unpoolx.checkpoints import held_out
from unpoolx.data.fingerprints import Fingerprint, KnownImages, from_text, perceptual_hash

MODEL = {"name": "segnet_basic", "width": 0.125}
TRAINER = {"max_steps": 1, "batch_size": 2, "workers": 0, "device": "cpu"}


def train(run_dir, root, model=MODEL, **keys):
    keys = {"data": {"name": "folder", "root": str(root)}, "trainer": TRAINER} | keys
    return unpoolx.train(model=model, run_dir=str(run_dir), **keys)


def evaluate(run, **keys):
    return unpoolx.evaluate(run, **{"split": "val", "boundary_f1": False, "workers": 0} | keys)


def pixels(scores):
    return [each["pixels"] for each in scores["classes"]]


def pixels_of(*numbers):
    """Each number's mask has its own count, so the sum says which were scored."""
    return np.bincount(np.concatenate([marked(n).ravel() for n in numbers])).tolist()


def marked(number):
    mask = truth(number)
    mask[:2].flat[: 2**number] = 1
    return mask


def folder(root, **splits):
    """The images of `all` are in no split."""
    places = {"." if name == "all" else name: numbers for name, numbers in splits.items()}
    build(root, splits=places)
    for place, numbers in places.items():
        for n in numbers:
            put(root / place / f"masks/{n}.png", marked(n))
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("held_out")
    train(home / "run", folder(home / "data", train=[0, 1, 2], val=[3, 4]))
    return home / "run"


@pytest.fixture
def own_parts(monkeypatch):
    registry.names("data"), registry.names("model")
    monkeypatch.setattr(registry, "_PARTS", {k: dict(v) for k, v in registry._PARTS.items()})


def test_a_list_that_names_training_images_scores_only_the_others(run, tmp_path):
    root = folder(tmp_path / "data", all=range(6))
    (root / "val.txt").write_text("1\n3\n5\n")
    scores = evaluate(run, data={"root": str(root)}, per_image=tmp_path / "each.csv")
    assert (scores["images"], scores["left_out"], pixels(scores)) == (2, 1, pixels_of(3, 5))
    rows = csv.DictReader((tmp_path / "each.csv").read_text().splitlines())
    assert [Path(row["image"]).stem for row in rows] == ["3", "5"]


def test_a_renamed_copy_and_a_resaved_one_are_known_but_a_namesake_is_scored(run, tmp_path):
    root = folder(tmp_path, test=[0, 1, 2, 5])
    for role in "images", "masks":
        (root / f"test/{role}/0.png").rename(root / f"test/{role}/copy.png")
    (root / "test/images/1.png").unlink()
    Image.fromarray(photo(1)).save(root / "test/images/1.jpg", quality=90)
    put(root / "test/images/2.png", photo(99))
    scores = evaluate(run, data={"root": str(root)}, split="test")
    assert (scores["left_out"], pixels(scores)) == (2, pixels_of(2, 5))


def test_a_fixed_cameras_namesakes_are_other_images():
    def frames(seed):
        scenes = photo(0) / 2 + np.random.default_rng(seed).normal(0, 4, (20, 24, 36, 3))
        hashes = (perceptual_hash(each.transpose(2, 0, 1)) for each in scenes)
        return [Fingerprint(f"{k}", f"{seed}-{k}", each) for k, each in enumerate(hashes)]

    trained, later = frames(1), frames(2)
    assert sum(new in KnownImages([old]) for old, new in zip(trained, later, strict=True)) > 15
    assert sum(new in KnownImages(trained) for new in later) <= 1


def test_a_split_of_training_images_alone_is_refused(run, tmp_path):
    with pytest.raises(UserError, match="trained on all 2 images of the val split"):
        evaluate(run, data={"root": str(folder(tmp_path, val=[0, 1]))})


def test_the_training_split_says_that_it_is_not_held_out(run):
    assert evaluate(run, split="train")["held_out"] is False
    assert not {"held_out", "left_out"} & evaluate(run).keys()


def test_validation_leaves_out_the_users_own_copies(tmp_path):
    outcome = train(tmp_path / "run", folder(tmp_path / "data", train=[0, 1], val=[1, 2]))
    assert pixels(outcome.scores) == pixels(evaluate(outcome.best)) == pixels_of(2)
    assert json.loads((tmp_path / "run/splits.json").read_text())["val"] == ["val/images/2.png"]
    source = data.create("folder", root=str(tmp_path / "data"))
    held_out.leave_out_own_training(source, "val")
    assert len(source.image_groups("val")) == 1


def test_fine_tuned_weights_remember_every_run_before_them(run, tmp_path):
    second = train(tmp_path / "b", folder(tmp_path / "2", train=[3, 4], val=[0, 5]), init=str(run))
    assert pixels(second.scores) == pixels_of(5)
    root = folder(tmp_path / "3", train=[5], val=[1, 3, 6], test=[2, 4, 5, 6])
    third = train(tmp_path / "c", root, init=str(second.best))
    assert pixels(third.scores) == pixels(evaluate(third.best, split="test")) == pixels_of(6)


def test_fine_tuning_with_nothing_left_to_validate_on_stops_before_it_trains(run, tmp_path):
    with pytest.raises(UserError, match="repeat that run's splits"):
        train(tmp_path / "run", folder(tmp_path / "data", train=[3], val=[0]), init=str(run))
    assert not (tmp_path / "run").exists()


def test_a_first_stages_images_are_left_out(tmp_path):
    first = {"data": {"root": str(folder(tmp_path / "first", train=[0, 1], val=[2]))}}
    root = folder(tmp_path / "second", train=[3], val=[1, 2])
    assert pixels(train(tmp_path / "run", root, first_stage=first).scores) == pixels_of(2)


def test_a_resumed_run_remembers_images_that_have_moved_to_val(tmp_path):
    root = folder(tmp_path / "data", train=[0, 1, 2], val=[3])
    train(tmp_path / "run", root)
    for role in "images", "masks":
        (root / f"train/{role}/2.png").rename(root / f"val/{role}/2.png")
    unpoolx.train(resume=str(tmp_path / "run"), trainer={"max_steps": 2})
    assert pixels(torch.load(tmp_path / "run/last.pt")["scores"]) == pixels_of(3)
    assert pixels(evaluate(tmp_path / "run/last.pt")) == pixels_of(3)


def test_a_loaded_model_inside_a_users_own_brings_its_history(run, tmp_path, own_parts):
    unpoolx.register("model", "wrapped")(lambda num_classes: torch.nn.Sequential(unpoolx.load(run)))
    root = folder(tmp_path / "data", train=[3, 4], val=[0, 5])
    assert pixels(train(tmp_path / "run", root, "wrapped").scores) == pixels_of(5)


def test_a_checkpoint_without_a_history_knows_its_own_folder(run, tmp_path):
    saved = torch.load(run / "best.pt")
    del saved["trained_on"]
    torch.save(saved, tmp_path / "old.pt")
    root = folder(tmp_path / "data", val=[2, 5])
    assert pixels(evaluate(tmp_path / "old.pt", data={"root": str(root)})) == pixels_of(5)


def test_a_users_own_set_is_held_to_the_same_rule(tmp_path, own_parts, refusal):
    class Numbered(data.MaskedImages):
        def __init__(self, numbers):
            self.numbers = numbers

        def __len__(self):
            return len(self.numbers)

        def image(self, index):
            return torch.tensor(photo(self.numbers[index])).permute(2, 0, 1)

        def mask(self, index):
            return torch.tensor(marked(self.numbers[index]))

    @unpoolx.register("data", "numbered")
    class Numbers(data.SegmentationSource):
        class_names, splits = ("a", "b", "c"), ("train", "val")

        def __init__(self, val=(1, 2)):
            self.val = val

        def open_split(self, name):
            return Numbered(self.val if name == "val" else [0, 1])

    outcome = train(tmp_path / "run", None, data="numbered")
    assert pixels(outcome.scores) == pixels_of(2)
    assert pixels(evaluate(outcome.best, data={"val": [0, 3]})) == pixels_of(3)
    assert evaluate(outcome.best, data={"val": [0]})["held_out"] is False
    keys = "data=numbered", "data.val=[0]", f"run_dir={tmp_path / 'table'}"
    assert "val split are training images" in refusal("compare", *keys)


@pytest.mark.parametrize("name", ["own_enet_camvid", "own_segnet_basic_camvid"])
def test_shipped_weights_know_camvids_training_images(real_data, name):
    camvid = data.create("camvid", root=str(real_data / "camvid_original"))
    (entry,) = held_out.history_of(unpoolx.load(name))
    known = KnownImages(from_text(entry["images"]))
    assert all(image in known for image in camvid.fingerprints("train"))
    assert not any(image in known for image in camvid.fingerprints("test"))


@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_another_fold_of_a_built_in_set_lacks_the_trained_images(real_data, has_fingerprints):
    def crackforest(**keys):
        return data.create("crackforest", root=str(real_data / "crackforest"), **keys)

    trained, scored = crackforest(folds=2, fold=0), crackforest()
    if has_fingerprints:
        trained.split("train")
    (entry,) = history = held_out.with_training_on(trained, [])
    assert ("images" in entry) == has_fingerprints
    held_out.leave_out_trained(scored, "val", history)
    unseen = sorted(set(scored.numbers["val"]) - set(trained.numbers["train"]))
    val = scored.split("val")
    assert [val.image_name(k) for k in range(len(val))] == [f"{n:03}.jpg" for n in unseen]
    assert 0 < len(val) < len(scored.numbers["val"])


def test_a_built_in_sets_images_are_known_in_a_folder_at_another_size(real_data, tmp_path):
    trained = data.create("crackforest", root=str(real_data / "crackforest"))
    trained.split("train")
    for name in "001", "005":  # of train and of test
        image = Image.open(real_data / f"crackforest/image/{name}.jpg").resize((144, 96))
        for split, own, angle in ("train", f"turned{name}", 9), ("val", name, 0):
            put(tmp_path / f"{split}/images/{own}.png", image.rotate(angle))
            put(tmp_path / f"{split}/masks/{own}.png", np.tile(truth(0), (4, 4)))
    source = data.create("folder", root=str(tmp_path))
    held_out.leave_out_trained(source, "val", held_out.with_training_on(trained, []))
    assert source.listing()["val"] == ["val/images/005.png"]


def test_views_that_were_trained_on_cannot_be_held_out_by_other_keys():
    history = held_out.with_training_on(data.create("toy_chairs", models=2, hold_out=8), [])
    assert held_out.leave_out_trained(data.create("toy_chairs", models=1), "val", history)
    with pytest.raises(UserError, match="Repeat the data keys"):
        held_out.leave_out_trained(data.create("toy_chairs", models=2, hold_out=5), "val", history)


def test_other_class_names_are_not_matched_by_position(finished_run, tmp_path):
    saved = torch.load(shutil.copy(finished_run / "best.pt", tmp_path))
    saved["data"]["class_names"][1] = "giraffe"
    torch.save(saved, tmp_path / "best.pt")
    with pytest.raises(UserError, match="the checkpoint's is giraffe"):
        evaluate(tmp_path / "best.pt")
