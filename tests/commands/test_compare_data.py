"""The runs of one table have learnt from the same data, and are scored on the same."""

import json
import shutil

import numpy as np
import pytest
import torch

from tests.commands.test_held_out import folder, marked, pixels, pixels_of, train
from tests.data.mask_folders import photo, put
from unpoolx import data
from unpoolx.commands.main import run_command
from unpoolx.comparison import running
from unpoolx.comparison.same_data import Contents

KEYS = "model=segnet_basic model.width=0.125 data=folder decoders=[zero] seeds=[0] "
KEYS += "trainer.max_steps=2 trainer.batch_size=2 trainer.workers=0 trainer.device=cpu"
RUN = "compared/zero/seed_0"


@pytest.fixture(scope="module", autouse=True)
def no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "write_report", lambda *_: "")
        yield


def command(home, *more):
    return [*KEYS.split(), f"data.root={home / 'data'}", f"run_dir={home / 'compared'}", *more]


def scores(home, run=RUN):
    in_file = json.loads((home / run / "test_scores.json").read_text())
    assert in_file == json.loads((home / run / "record.json").read_text())["scores"]["test"]
    return in_file


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("original") / "home"
    folder(home / "data", train=[0, 1], val=[2], test=[3, 4])
    run_command("compare", command(home))
    return home.rename(home.with_name("moved"))


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original, tmp_path / "home")


def without_digests(home):
    """As runs were stored before they had any."""
    (home / RUN / "data_digests.json").unlink()
    record = json.loads((home / RUN / "record.json").read_text())
    del record["data"], record["scored_on"]
    (home / RUN / "record.json").write_text(json.dumps(record))


def keep(home, pattern):
    for file in (home / RUN).iterdir():
        if not file.match(pattern):
            shutil.rmtree(file) if file.is_dir() else file.unlink()


CHANGES = {
    "added": lambda root, split, n: folder(root, **{split: [5]}),
    "image": lambda root, split, n: put(root / f"{split}/images/{n}.png", photo(99)),
    "label": lambda root, split, n: put(root / f"{split}/masks/{n}.png", np.flipud(marked(n))),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("split", "number"), [("train", 1), ("val", 2)])
def test_changed_data_is_refused_before_any_training(home, refusal, change, split, number):
    keep(home, "record.json")
    CHANGES[change](home / "data", split, number)
    said = refusal("compare", *command(home, "decoders=[switch,zero]"))
    assert f"The {split[:3]}" in said and "have changed since" in said
    assert not (home / "compared/switch").exists()


@pytest.mark.parametrize("change", CHANGES)
def test_changed_test_images_are_scored_again_or_else_refused(home, refusal, change):
    before = scores(home)
    CHANGES[change](home / "data", "test", 3)
    run_command("compare", command(home))
    assert scores(home) != before
    put(home / "data/test/images/4.png", photo(98))
    keep(home, "record.json")
    assert "weights are gone" in refusal("compare", *command(home))


def test_a_training_image_that_is_copied_to_test_is_not_scored(home):
    folder(home / "data", test=[0])
    run_command("compare", command(home))
    assert (scores(home)["left_out"], pixels(scores(home))) == (1, pixels_of(3, 4))


def test_data_that_changes_while_the_command_runs_is_refused(home, refusal, monkeypatch):
    def after_a_change(*arguments, train=running.train):
        CHANGES["label"](home / "data", "train", 0)
        return train(*arguments)

    monkeypatch.setattr(running, "train", after_a_change)
    assert "have changed since" in refusal("compare", *command(home, "seeds=[1]"))


@pytest.mark.parametrize(
    ("kept", "change", "split", "number"),
    [
        ("*", "image", "train", 0),
        ("*.json", "added", "train", 0),
        ("record.json", "added", "test", 3),
        ("record.json", "count", "test", 3),
    ],
)
def test_runs_without_digests_go_on_unless_what_they_kept_shows_a_change(
    home, refusal, capsys, kept, change, split, number
):
    without_digests(home)
    keep(home, kept)
    run_command("compare", command(home))
    assert "is finished" in capsys.readouterr().out
    recount = {"count": lambda root, split, n: put(root / f"{split}/masks/{n}.png", marked(5))}
    (CHANGES | recount)[change](home / "data", split, number)
    assert "have changed since" in refusal("compare", *command(home))


def test_renamed_training_files_are_the_same_data(home, capsys):
    for role in "images", "masks":
        (home / f"data/train/{role}/0.png").rename(home / f"data/train/{role}/z.png")
    run_command("compare", command(home))
    assert "is finished" in capsys.readouterr().out


def test_a_users_set_that_draws_random_numbers_has_one_digest():
    class Noise(data.MaskedImages):
        __len__ = lambda self: 2  # noqa: E731
        image = mask = lambda self, index: torch.randint(2, (3, 4, 4))

    class Noisy(data.SegmentationSource):
        class_names, open_split = "ab", lambda self, name: Noise()

    assert Contents(Noisy()).digest("train") == Contents(Noisy()).digest("train")


def test_a_run_that_was_killed_does_not_go_on_with_other_labels(home, refusal, monkeypatch):
    def killed(*arguments, train=running.train):
        train(*arguments)
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises((MemoryError, SystemExit)):
        patch.setattr(running, "train", killed)
        run_command("compare", command(home, "seeds=[1]"))
    CHANGES["label"](home / "data", "train", 0)
    assert "have changed since" in refusal("compare", *command(home, "seeds=[1]"))


def test_all_rows_share_the_weights_of_init_and_leave_out_its_images(home, tmp_path, refusal):
    start = train(tmp_path / "start", folder(tmp_path / "other", train=[3, 5], val=[6])).best
    shutil.rmtree(home / "compared")
    run_command("compare", command(home, f"init={start}"))
    assert pixels(scores(home)) == pixels_of(4)
    shutil.copy(home / RUN / "best.pt", start)
    assert "other weights" in refusal("compare", *command(home, f"init={start}", "seeds=[0,1]"))


def test_no_fold_is_scored_on_an_image_that_another_was_trained_on(home):
    folder(home / "data", test=[0])  # of two folds, just one trains on it
    shutil.rmtree(home / "compared")
    run_command("compare", command(home, "data.folds=2"))
    for fold in range(2):
        assert pixels(scores(home, f"compared/zero/fold_{fold}/seed_0")) == pixels_of(3, 4)


def test_a_test_mask_that_is_edited_between_two_runs_is_refused(home, refusal, monkeypatch):
    def after_a_change(*arguments, train=running.train):
        put(home / "data/test/masks/3.png", marked(5))
        return train(*arguments)

    both = command(home, "decoders=[zero,switch]")
    with monkeypatch.context() as patch:
        patch.setattr(running, "train", after_a_change)
        assert "scored on different test images or labels" in refusal("compare", *both)
    run_command("compare", both)
    assert pixels(scores(home)) == pixels_of(5, 4)
