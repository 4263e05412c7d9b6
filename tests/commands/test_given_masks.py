"""eval predictions=, on generated folders."""

import nibabel
import numpy as np
import pytest
from PIL import Image

import unpoolx
from tests.commands.test_held_out import folder, train
from tests.tasks.test_cases import by_monai
from unpoolx import UserError

RANDOM = np.random.default_rng(0)


def blocks(values):
    return np.kron(RANDOM.choice(values, (4, 5)), np.ones((6, 6))).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def labelled(root, values):
    """Returns the test split's masks, by name."""
    masks = {}
    for split, name in zip(["train"] * 3 + ["val", "test", "test"], "abcdef", strict=True):
        save(root / split / f"images/{name}.png", RANDOM.integers(256, size=(24, 30, 3), dtype="B"))
        masks[name] = blocks(values)
        save(root / split / f"masks/{name}.png", masks[name])
    return {name: masks[name] for name in "ef"}


def score(root, predictions, **keys):
    data = {"name": "folder", "root": root}
    return unpoolx.evaluate(predictions=predictions, data=data, workers=0, **keys)


def test_our_own_masks_score_as_their_checkpoint(tmp_path):
    root = folder(tmp_path / "data", train=[0, 1], val=[2], test=[3, 4])
    run = train(tmp_path / "run", root).best
    out = unpoolx.predict(run, root / "test/images", out=tmp_path / "out", probabilities=True)
    keys = {"distances": True, "workers": 0}
    expected = unpoolx.evaluate(run, **keys) | {"model": "predictions"}
    assert unpoolx.evaluate(run, predictions=out, **keys) == expected
    assert score(root, out, distances=True, per_image=tmp_path / "each.csv") == expected
    assert (tmp_path / "each-worst.png").exists()


@pytest.mark.parametrize(
    ("values", "written"),
    [([0, 255], [0, 255]), ([0, 255], [0, 1]), ([0, 1], [0, 255]), ([0, 100, 200], [0, 1, 2])],
)
def test_indices_or_the_true_masks_values(tmp_path, values, written):
    masks = labelled(tmp_path / "data", values)
    for name, mask in masks.items():
        given = np.array(written, np.uint8)[np.searchsorted(values, mask)]
        given[0] = written[0]
        save(tmp_path / f"theirs/{name}.tif", given)
    expected = np.zeros((len(values),) * 2, int)
    for k, value in enumerate(values):
        expected[k, 0] += sum((mask[0] == value).sum() for mask in masks.values())
        expected[k, k] += sum((mask[1:] == value).sum() for mask in masks.values())
    assert score(tmp_path / "data", tmp_path / "theirs")["confusion"] == expected.tolist()


def test_two_readings_are_not_guessed_between(tmp_path):
    for name in labelled(tmp_path / "data", [1, 2, 3]):
        save(tmp_path / f"theirs/{name}.png", np.ones((24, 30), np.uint8))
    with pytest.raises(UserError, match=r"e\.png may hold .* encoding=indices"):
        score(tmp_path / "data", tmp_path / "theirs")
    for encoding, column in ("indices", 1), ("values", 0):
        found = score(tmp_path / "data", tmp_path / "theirs", encoding=encoding)["confusion"]
        assert np.sum(found, 0)[column] == 2 * 24 * 30


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("g.png", np.zeros((24, 30)), r"no mask for test/images/f\.png"),
        ("f.png", np.zeros((30, 24)), r"f\.png is 30x24, but the true mask is 24x30"),
        ("f.png", np.full((24, 30), 7), r"f\.png holds the value 7"),
        ("e.tif", np.zeros((24, 30)), r"Both .*e\.png and .*e\.tif"),
    ],
)
def test_a_fault_names_its_file(tmp_path, name, pixels, cause):
    save(tmp_path / "theirs/e.png", labelled(tmp_path / "data", [0, 1, 2])["e"])
    save(tmp_path / "theirs" / name, pixels.astype(np.uint8))
    with pytest.raises(UserError, match=cause):
        score(tmp_path / "data", tmp_path / "theirs")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_volume_is_one_case_in_its_own_spacing(torchscript, tmp_path):
    def write(path, values):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(values, np.diag([0.5, 1.5, 4, 1])), tmp_path / path)

    for split in "train", "val", "test":
        truth, theirs = (np.dstack([blocks([0, 0, 1]) for _ in range(3)]) for _ in "ab")
        write(f"data/{split}/images/{split}.nii.gz", RANDOM.random(truth.shape, np.float32))
        write(f"data/{split}/masks/{split}.nii.gz", truth)
    write("theirs/test.nii.gz", theirs)
    scores = score(tmp_path / "data", tmp_path / "theirs", distances=True, tolerance=2)
    assert (scores["images"], scores["cases"], scores["distance_unit"]) == (3, 1, "spacing")
    assert scores["case_dice"] == pytest.approx(2 * (truth & theirs).sum() / (truth + theirs).sum())
    expected = by_monai(truth > 0, theirs > 0, [0.5, 1.5, 4.0], 2)
    assert (scores["hd95"], scores["surface_dice"]) == pytest.approx(expected, rel=1e-5)

    turned = nibabel.load(tmp_path / "theirs/test.nii.gz").as_reoriented([[0, -1], [1, 1], [2, 1]])
    nibabel.save(turned, tmp_path / "test.nii.gz")
    (tmp_path / "test.nii.gz").replace(tmp_path / "theirs/test.nii.gz")
    with pytest.raises(UserError, match=r"theirs/test\.nii\.gz has other axes"):
        score(tmp_path / "data", tmp_path / "theirs")
