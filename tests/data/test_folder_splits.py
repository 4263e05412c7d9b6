"""Groups, folds and the held-out test split."""

import json
import re

import pytest

from tests.data.mask_folders import advice, again, create, photo, put, stop, truth
from unpoolx.commands.main import run_command

COPIES = ["", "_flip", "_blur", "_dark", "_noise"]
FORMS = {
    "folder": ("scans/case_G{g}/{k}.png", "scans/case_G{g}/{k}_mask.png"),
    "below the role": ("images/G{g}/{k}.png", "masks/G{g}/{k}.png"),
    "name": ("images/G{g}_slice{k}.png", "masks/G{g}_slice{k}.png"),
    "first number": ("images/G{g}{word}.png", "masks/G{g}{word}.png"),
    "later number": ("images/2021_G{g}_{k}.png", "masks/2021_G{g}_{k}.png"),
    "copies": ("train/G{g}_jpg.rf.{k}a{g}.jpg", "train/G{g}_jpg.rf.{k}a{g}_mask.png"),
}


def grouped(root, form="folder", sizes=(4, 4, 5, 3, 4, 4)):
    for g, size in enumerate(sizes):
        for k in range(size):
            for name, pixels in zip(FORMS[form], (photo(10 * g + k), truth(k)), strict=True):
                put(root / name.format(g=g, k=k, word=COPIES[k]), pixels)
    return root


def groups(listing):
    return {split: {re.search(r"G\d", n)[0] for n in names} for split, names in listing.items()}


def assert_apart(listing):
    assert sum(map(len, groups(listing).values())) == 6
    assert len({name for names in listing.values() for name in names}) == 24


@pytest.mark.parametrize("form", FORMS)
def test_grouped_files_stay_apart_unasked(tmp_path, form):
    grouped(tmp_path, form)
    for seed in range(3):
        source = create(tmp_path, split_seed=seed)
        assert_apart(source.listing())
        assert not source.warnings
    loose = groups(create(tmp_path, group=False).listing())
    assert loose["train"] & loose["val"]


def test_one_other_name_hides_no_groups(tmp_path):
    put(grouped(tmp_path, "name") / "images/extra.png", photo(99))
    put(tmp_path / "masks/extra.png", truth(0))
    listing = create(tmp_path).listing()
    assert_apart({split: set(names) - {"images/extra.png"} for split, names in listing.items()})


def test_files_that_are_not_grouped_get_none(tmp_path):
    for n in range(20):
        put(tmp_path / f"images/IMG_2024_{n}.png", photo(n))
        put(tmp_path / f"masks/IMG_2024_{n}.png", truth(n))
    assert not create(tmp_path).warnings


@pytest.mark.parametrize("count", [1, 6])
def test_copies_across_a_users_own_splits_are_not_trained_on(tmp_path, count):
    grouped(tmp_path, "copies")
    (tmp_path / "valid").mkdir()
    for path in sorted(tmp_path.glob("train/*.rf.0a*"))[: 2 * count]:
        path.rename(tmp_path / "valid" / path.name)
    if count == 1:
        source = create(tmp_path)
        assert groups(source.listing()) == {"train": {"G1", "G2", "G3", "G4", "G5"}, "val": {"G0"}}
        assert len(source.split("val")) == 1 and "3 of the 23" in source.warnings[0]
    else:
        source = create(tmp_path, **advice(stop(tmp_path), "folds"))
        assert_apart(source.listing())
    (other := again(source)).split("train")
    assert other.listing() == source.listing()
    assert len(create(tmp_path, group=False).split("train")) == 24 - count


@pytest.mark.parametrize("group", [False, None, "folder", r"case_(G\d)"])
def test_each_image_is_validated_on_once_and_the_test_split_stays(tmp_path, group):
    grouped(tmp_path)
    sources = [create(tmp_path, folds=4, fold=k, test_fraction=0.2, group=group) for k in range(4)]
    listings = [source.listing() for source in sources]
    test, every = listings[0]["test"], sorted(n for names in listings[0].values() for n in names)
    assert len(every) == len(set(every)) == 24 and 3 <= len(test) <= 7
    assert sorted([name for listing in listings for name in listing["val"]] + test) == every
    for source, listing in zip(sources, listings, strict=True):
        assert listing["test"] == test and again(source).listing() == listing
        if group is not False:
            assert_apart(listing)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fold": 1}, "needs data.folds"),
        ({"folds": 1}, "data.folds"),
        ({"folds": 3, "fold": 3}, "data.fold"),
        ({"folds": 7, "group": "folder"}, "makes 6 of the 7 groups"),
        ({"test_fraction": 1}, "data.test_fraction"),
        ({"group": "("}, "regular expression"),
        ({"group": "G[0-4]"}, "is not found in"),
    ],
)
def test_splits_that_cannot_be_made(tmp_path, options, cause):
    assert cause in stop(grouped(tmp_path), **options)


def test_a_run_lists_its_splits_and_scores_its_test_split(tmp_path):
    root, run = grouped(tmp_path / "data", "name"), tmp_path / "run"
    model = ["model=segnet_basic", "model.width=0.125", "trainer.workers=0", "trainer.max_steps=2"]
    folder = ["data=folder", f"data.root={root}", "data.images=images/*_slice?.png"]
    folder += ["data.masks=masks/*_slice?.png"]
    folder += [r"data.group=^(G\d{1,3})_", "data.test_fraction=0.2", "trainer.batch_size=2"]
    run_command("train", [*model, *folder, "trainer.batch_norm_batches=1", f"run_dir={run}"])
    assert_apart(listing := json.loads((run / "splits.json").read_text()))
    assert all((root / name).is_file() for name in listing["train"])
    run_command("eval", [f"checkpoint={run}", "split=test", "workers=0", f"out={tmp_path}/e.json"])
    assert json.loads((tmp_path / "e.json").read_text())["images"] == len(listing["test"])
    run_command("train", [f"resume={run}", "trainer.max_steps=3"])
    assert json.loads((run / "splits.json").read_text()) == listing
