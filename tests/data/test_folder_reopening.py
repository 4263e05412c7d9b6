"""A trained source, opened again on a folder that has changed, or on another."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.data.mask_folders import (
    COLOURS,
    again,
    build,
    create,
    expected,
    grey,
    lay_out,
    masks,
    palette,
    photo,
    renumbered,
    rgb,
    truth,
)
from unpoolx.checkpoints.migrations import folder_arguments
from unpoolx.errors import UserError


@pytest.mark.parametrize(
    ("trained_on", "scored_on", "ids"),
    [
        (grey(0, 7, 26), grey(0, 26, 26), [0, 2, 2]),
        (grey(0, 1, 2), grey(0, 2, 255), [0, 2, 255]),
        (grey(0, 128, 255), grey(0, 255, 255), [0, 2, 2]),
        (grey(0, 255, 255), grey(0, 1, 1), [0, 1, 1]),
        (grey(0, 1, 1), grey(0, 255, 255), [0, 1, 1]),
        (grey(0, 1, 255), grey(0, 255, 255), [0, 255, 255]),
        (grey(0, 1, 2), palette, [0, 1, 2]),
        (palette, Image.fromarray, [0, 1, 2]),
        (palette, rgb, [0, 1, 2]),
        (palette, renumbered, [0, 1, 2]),
        (rgb, lambda mask: rgb(2 * (mask > 0)), [0, 2, 2]),
        (rgb, lambda mask: palette((mask > 0).astype(np.uint8), COLOURS[[0, 2]]), [0, 2, 2]),
    ],
)
@pytest.mark.parametrize("place", ["test", "."])
def test_ids_mean_the_same_in_another_folder(tmp_path, trained_on, scored_on, ids, place):
    source = create(build(tmp_path / "old", trained_on))
    shutil.rmtree(tmp_path / "old")
    other = again(source, build(tmp_path / "new", scored_on, splits={place: [4, 5]}))
    assert other.class_names == source.class_names
    np.testing.assert_array_equal(masks(other, "test"), expected(ids=ids, numbers=[4, 5]))


def test_another_folders_table_is_matched_by_name(tmp_path):
    source = create(build(tmp_path / "old", table="a\nb\nc"))
    root = build(tmp_path / "new", grey(0, 1, 1), table="c\nA", splits={"test": [4]})
    np.testing.assert_array_equal(masks(again(source, root), "test"), expected(3, [2, 0, 0], [4]))
    (root / "classes.txt").write_text("c\nstranger")
    with pytest.raises(UserError, match=r"unknown value 1\. The checkpoint knows only"):
        again(source, root).split("test")


def test_trained_images_are_never_scored_unnoticed(tmp_path, capsys):
    source = create(build(tmp_path / "old", splits={".": range(10)}))
    held_out = masks(source, "val")
    with pytest.raises(UserError, match=r"no 'test' split.*split=val"):
        again(source).split("test")

    grown = again(source, build(tmp_path / "old", splits={".": [11, 12]}), split_seed=5)
    np.testing.assert_array_equal(masks(grown), masks(source))
    np.testing.assert_array_equal(masks(grown, "val"), held_out)
    np.testing.assert_array_equal(masks(grown, "test"), expected(numbers=[11, 12]))

    assert "Warning" not in capsys.readouterr().out
    again(source, build(tmp_path / "new", splits={"val": range(10)})).split("val")
    assert "'val' has copies of training images" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_test_labels_may_come_after_training(tmp_path, suffix):
    lay_out(build(tmp_path), {"test/images/{n}.png": photo}, [4, 5])
    source = create(tmp_path)
    lay_out(tmp_path, {"test/masks/{n}." + suffix: truth}, [4, 5])
    np.testing.assert_array_equal(masks(again(source), "test"), expected(numbers=[4, 5]))


def test_a_list_that_comes_after_training_is_followed(tmp_path):
    source = create(build(tmp_path, splits={".": range(5)}))
    (build(tmp_path, splits={".": [5, 6]}) / "val.txt").write_text("5\n6\n")
    np.testing.assert_array_equal(masks(again(source), "val"), expected(numbers=[5, 6]))


def as_first_released(source):
    """With the arguments that the first release stored, as a checkpoint's are once it is read."""
    spec, run = source.spec, source.arguments.pop("run")
    labels = {
        "names": spec.names,
        "colours": [each.colour for each in spec.classes],
        "lookup": {str(key): index for key, index in spec.lookup().items()},
        "readings": spec.masks.encoding,
        "ignored_names": [],
        "table": run["table"],
    } | dict.fromkeys(["binary", "from_alpha", "snap"], False)
    records = {"trained": run["train"], "held_out": run.get("val", "")}
    decided = {"labels": labels, "rotation": None, **records}
    source.arguments = folder_arguments(source.arguments | {"decided": decided})
    return source


def test_an_old_run_keeps_the_masks_that_it_took(tmp_path):
    forms = {"images/{n}.png": photo, "mask/{n}_mask.png": truth}
    source = as_first_released(create(lay_out(tmp_path, forms)))
    lay_out(tmp_path, {"manual/{n}.png": lambda n: truth(n + 7)})
    lay_out(tmp_path, {"mask/{n}_mask_1.png": lambda n: truth(n + 9)}, [2])
    old = again(source, skip_unpaired=True)
    assert old.listing() == source.listing() and "other ways" in old.warnings[0]
    np.testing.assert_array_equal(masks(old), masks(source))


def test_an_old_run_reads_first_pages_in_8_bits(tmp_path):
    forms = {"images/{n}.tif": lambda n: photo(n)[..., 0], "masks/{n}.tif": truth}
    source = as_first_released(create(lay_out(tmp_path, forms)))
    for n in range(5):
        pages = np.stack([photo(n + 9 * page)[..., 0] for page in range(2)]).astype(np.uint16)
        tifffile.imwrite(tmp_path / f"images/{n}.tif", pages * 256 + 9)
        tifffile.imwrite(tmp_path / f"masks/{n}.tif", np.stack([truth(n), truth(n + 9)]))
    old = again(source)
    assert old.listing() == source.listing() and "first page" in old.warnings[0]
    n = int(old.listing()["val"][0][len("images/")])
    np.testing.assert_array_equal(old.split("val").image(0), [photo(n)[..., 0]] * 3)


def test_an_old_run_keeps_its_spelling_of_names(tmp_path):
    source = create(build(tmp_path, table="id,name\n0,a\n1,b /2020/\n2,c /3/"))
    (tmp_path / "classes.txt").write_text("id,name\n0,a\n1,b (2020)\n2,c [3]")
    np.testing.assert_array_equal(masks(again(as_first_released(source))), expected())


def test_scoring_one_split_does_not_need_the_others(tmp_path):
    source = create(build(tmp_path))
    (tmp_path / "train/images/0.png").write_bytes(b"")
    assert len(again(source).split("val")) == 1
    with pytest.raises(UserError, match=r"0\.png is empty"):
        again(source).split("train")
