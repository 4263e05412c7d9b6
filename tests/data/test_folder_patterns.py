"""File patterns, and folders with two readings. Advice is tested by following it."""

import numpy as np
import pytest

from tests.data.mask_folders import (
    advice,
    again,
    assert_masks,
    create,
    lay_out,
    photo,
    put,
    rgb,
    stop,
    truth,
)


def binary(n):
    return truth(n, 2) * 255


def field_of_view(_):
    return np.pad(np.full((20, 32), 255, np.uint8), 2)


def only(index):
    return lambda n: (truth(n) == index).astype(np.uint8) * 255


def truths(classes=3, numbers=range(5)):
    return [truth(n, classes) for n in numbers]


def assert_paired(source, classes=3, numbers=range(5)):
    assert_masks(source, truths(classes, numbers))
    number_of = {photo(n).tobytes(): n for n in numbers}
    for split in map(source.split, source.splits):
        for index in range(len(split)):
            n = number_of[split.image(index).permute(1, 2, 0).numpy().tobytes()]
            np.testing.assert_array_equal(split.mask(index), truth(n, classes))


@pytest.mark.parametrize(
    ("image", "mask", "images", "masks"),
    [
        ("raw/a{n}.tif", "out/b{n}.png", "raw/a*.tif", "out/b*.png"),
        ("raw/{n:02}.tif", "labels/labels{n:08}.png", "raw/*.tif", "labels/labels*.png"),
        ("x{n}.png", "x{n}y.png", "*.png", "*y.png"),
        ("p{n}/a.png", "p{n}/b.png", "*/a.png", "*/b.png"),
        ("p{n}/a.png", "p{n}/b.png", "a.png", "b.png"),
        ("p{n}/a.png", "done/p{n}.png", "*/a.png", "done/*.png"),
        ("a/s{n}/t_7.png", "b/s{n}-7.png", "a/s*/t_*.png", "b/s*-*.png"),
        ("a/deep/er/{n}.png", "b/{n}.png", "a/**/*.png", "b/*.*"),
        ("A/X{n}.PNG", "b/y{n}.png", "a/x?.png", "b/y?.png"),
        ("a/{n}.png", "b/y{n}.png", "a", "y*.png"),
        ("a/x{n}.png", "masks/{n}.png", "x*.png", None),
        ("a/{n}.png", "a/y{n}.png", None, "y*.png"),
        ("a/{n}.png", "a/b/{n}.png", "a", "b"),
        ("a/{n}.png", "a/{n}_mask.png", "a", "a"),
        ("a [1]/{n}.png", "b (2)/{n}.png", "a [1]", "b (2)/*.png"),
        ("a/{n}.png", "b/{n}.png", "a\\*.png", "b\\*.png"),
    ],
)
def test_files_pair_by_what_the_wildcards_match(tmp_path, image, mask, images, masks):
    lay_out(tmp_path, {image: photo, mask: truth})
    source = create(tmp_path, images=images, masks=masks)
    assert_paired(source)
    assert_paired(again(source))


def test_a_pattern_gives_the_split_and_leaves_files_out(tmp_path):
    for split, numbers in ("train", [0, 1, 2]), ("val", [3, 4]):
        lay_out(tmp_path, {"x_{s}_{n}.png": photo, "y_{s}_{n}.png": truth}, numbers, s=split)
    put(tmp_path / "x_train_old.png", photo(9))
    source = create(tmp_path, images="x_{split}_*.png|!*_old.png", masks="y_{split}_*.png")
    assert source.listing()["val"] == ["x_val_3.png", "x_val_4.png"]
    assert_paired(source)


def test_patterns_that_pair_nothing_show_what_they_matched(tmp_path):
    lay_out(tmp_path, {"a/x{n}.png": photo, "b/y{n}.png": truth})
    message = stop(tmp_path, images="a/*.png", masks="b/*.png")
    assert "['x0']" in message and "['y0']" in message
    assert "a/x0.png" in stop(tmp_path, images="a/*.jpg", masks="b/*.png")
    assert "wildcards" in stop(tmp_path, images="*a" * 20 + ".png")


@pytest.mark.parametrize(
    ("image", "right", "wrong", "word"),
    [
        (
            "images/{n}_training.tif",
            "1st_manual/{n}_manual1.gif",
            "mask/{n}_training_mask.gif",
            "1st",
        ),
        ("images/{n}.png", "expert/{n}.png", "masks/{n}.png", "expert"),
        ("images/{n}.png", "masks/{n}.png", "fov/{n}.png", "='masks/"),
        ("images/{n}.png", "masks/{n}_vessels.png", "masks/{n}_fov.png", "vessels"),
        ("images/{n}.png", "masks/anna/{n}.png", "masks/ben/{n}.png", "anna"),
        ("images/{n}.png", "masks/{n}_1.png", "masks/{n}_2.png", "*_1"),
        ("{n}.png", "{n}_truth.png", "{n}_mask.png", "masks='*_truth"),
        ("p{n}/image.png", "p{n}/vessels.png", "p{n}/mask.png", "masks=vessels"),
        ("raw/{n}.png", "gt/{n}.png", "labels/{n}.png", "='gt/"),
        ("raw/{n}.tif", "walls/{n}.png", "labels/labels0{n}.png", "masks='walls"),
        ("01/t{n}.tif", "01_GT/TRA/man_track{n}.tif", "01_GT/SEG/man_seg{n}.tif", "track"),
    ],
)
def test_two_sets_of_masks_need_a_choice(tmp_path, image, right, wrong, word):
    lay_out(tmp_path, {image: photo, right: binary, wrong: field_of_view})
    message = stop(tmp_path, skip_unpaired=True)
    assert right.format(n=0) in message and wrong.format(n=0) in message
    assert_paired(create(tmp_path, **advice(message, word)), 2)


@pytest.mark.parametrize(("right", "count"), [("vessels/{n}.jpg", 5), ("spots/{n}_EX.png", 2)])
def test_lossy_or_few_masks_are_rivals_too(tmp_path, right, count):
    lay_out(tmp_path, {"images/{n}.png": photo, "mask/{n}.png": field_of_view})
    lay_out(tmp_path, {right: binary}, range(count))
    options = advice(stop(tmp_path), right.partition("/")[0])
    assert_paired(create(tmp_path, snap=True, skip_unpaired=True, **options), 2, range(count))


def test_a_reading_may_have_other_names_in_each_split(tmp_path):
    forms = {"{s}/images/{n}_{s}.tif": photo, "{s}/mask/{n}_{s}_mask.gif": field_of_view}
    for split, numbers in ("training", [0, 1, 2]), ("test", [3, 4]):
        lay_out(tmp_path, forms | {"{s}/1st_manual/{n}_manual1.gif": binary}, numbers, s=split)
    lay_out(tmp_path, {"test/2nd_manual/{n}_manual2.gif": only(1)}, [3, 4])
    for options in advice(stop(tmp_path), "1st_manual"), {"masks": "1st_manual"}:
        assert_paired(source := create(tmp_path, **options), 2)
        assert len(source.split("test")) == 2


def test_three_kinds_of_mask_in_one_folder(tmp_path):
    stem = "gtFine/train/town/town_{n:06}_000019_gtFine"
    forms = {
        "leftImg8bit/train/town/town_{n:06}_000019_leftImg8bit.png": photo,
        stem + "_labelIds.png": truth,
        stem + "_color.png": lambda n: rgb(truth(n, 2)),
        stem + "_instanceIds.png": field_of_view,
    }
    lay_out(tmp_path, forms)
    for options in {}, {"masks": "gtFine"}:
        assert_paired(create(tmp_path, **advice(stop(tmp_path, **options), "labelIds")))


@pytest.mark.parametrize(
    ("right", "wrong", "mask", "word"),
    [
        ("images/{n}.png", "images_filtered/{n}.png", "masks/{n}.png", "images='images/"),
        ("raw/{n}.png", "filtered/{n}.png", "masks/{n}.png", "raw"),
        ("imagesTr/a{n}_0001.png", "imagesTr/a{n}_0000.png", "labelsTr/a{n}.png", "*_0001"),
        ("{n}_red.png", "{n}_nir.png", "{n}_mask.png", "*_red"),
    ],
)
def test_two_sets_of_images_need_a_choice(tmp_path, right, wrong, mask, word):
    lay_out(tmp_path, {right: photo, wrong: lambda n: photo(n + 9), mask: truth})
    assert_paired(create(tmp_path, **advice(stop(tmp_path), word)))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a/{n}.png", "b/{n}.png"),
        ("{n}.png", "{n}_t.png"),
        ("images/cat{n}.png", "masks/dog{n}.png"),
    ],
)
def test_what_no_name_makes_sure_is_only_proposed(tmp_path, image, mask):
    lay_out(tmp_path, {image: photo, mask: truth})
    proposals = stop(tmp_path).partition("These would pair")[2]
    assert_paired(create(tmp_path, **advice(proposals, "data.")))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/tile_{a}_{b}.png", "labels/tile_{a}_{b}_L.png"),
        ("images/{n}.png", "part{a}/{n}_mask.png"),
        ("{a}/{n}.png", "masks/{a}/{n}.png"),
        ("x/{n}.tif", "x/{n}GT.png"),
    ],
)
def test_a_few_examples_give_the_patterns_for_all(tmp_path, image, mask):
    for n in range(16):
        lay_out(tmp_path, {image: photo, mask: truth}, [n], a=n // 4, b=n % 4)
    put(tmp_path / "logo.gif", photo(99))
    assert_paired(create(tmp_path), numbers=range(16))


def test_a_few_masks_are_found_among_many_images(tmp_path):
    lay_out(tmp_path, {"images/{n}.png": photo, "masks/{n}.png": truth})
    for k in range(400):
        put(tmp_path / f"images/{chr(97 + k // 20)}{chr(97 + k % 20)}.png", photo(9)[:2, :2])
    assert_paired(create(tmp_path, **advice(stop(tmp_path), "skip_unpaired")))


def test_depth_maps_never_replace_images_in_several_folders(tmp_path):
    forms = {"{k}/{n}.png": photo, "depth/{n}.png": lambda n: photo(n + 9), "masks/{n}.png": truth}
    for n in range(6):
        lay_out(tmp_path, forms, [n], k=("cat", "dog", "owl")[n % 3])
    assert "more than one way" in stop(tmp_path)


def test_what_is_no_mask_is_no_rival(tmp_path):
    others = dict.fromkeys(["depth/{n}.png", "masks/{n}_viz.png"], lambda n: photo(n + 9))
    lay_out(tmp_path, {"images/{n}.png": photo, "masks/{n}_m.png": truth} | others)
    lay_out(tmp_path, {"predictions/{n}.png": binary, "imagesTs/9{n}.png": photo})
    assert_paired(create(tmp_path))


def test_masks_of_missing_images_pair_with_no_neighbour(tmp_path):
    lay_out(tmp_path, {"images/p_{n}.png": photo, "masks/p_{n}.png": truth}, range(7))
    (tmp_path / "images/p_5.png").unlink()
    (tmp_path / "masks/p_6.png").unlink()
    assert_paired(create(tmp_path, **advice(stop(tmp_path), "skip_unpaired")))


@pytest.mark.parametrize(
    ("image", "first", "second"),
    [
        ("{k}/scan ({n}).png", "{k}/scan ({n})_mask.png", "{k}/scan ({n})_mask_1.png"),
        ("{n}.jpg", "{n}_mask.png", "{n}_mask2.png"),
        ("{n}.png", "{n}_mask.png", "{n}_mask_b.png"),
        ("images/{n}.png", "masks/{n}.png", "masks/{n}_2.png"),
        ("{k}/a{n}.png", "masks/a{n}.png", "masks/a{n} (2).png"),
        ("images/a{n}.png", "masks/a{n}_0.png", "masks/a{n}_1.png"),
    ],
)
@pytest.mark.parametrize("twice", [[1], [0, 1, 3]])
def test_a_second_mask_is_never_skipped(tmp_path, image, first, second, twice):
    for n in range(5):
        masks = {first: only(1), second: only(2)} if n in twice else {first: binary}
        lay_out(tmp_path, {image: photo} | masks, [n], k="benign" if n < 2 else "malignant")
    message = stop(tmp_path, skip_unpaired=True)
    assert "two masks" in message and message.count("data.masks") == 1
    assert_masks(create(tmp_path, **advice(message, "data.masks")), truths(2))


def test_nor_is_it_skipped_where_patterns_are_given(tmp_path):
    lay_out(tmp_path, {"{n}.png": photo, "{n}_mask.png": binary})
    lay_out(tmp_path, {"{n}_mask.png": only(1), "{n}_mask_1.png": only(2)}, [2])
    message = stop(tmp_path, images="*.png", masks="*_mask.png", skip_unpaired=True)
    assert_paired(create(tmp_path, **advice(message, "data.masks")), 2)


@pytest.mark.parametrize(
    "mask", ["masks/{c}/{n}.png", "masks/{n}_{c}.png", "masks/{c}-{n}.png", "{c}_masks/{n}.png"]
)
@pytest.mark.parametrize("without_stem", [[], [1]])
def test_a_mask_for_each_class(tmp_path, mask, without_stem):
    lay_out(tmp_path, {"images/{n}.png": photo, mask: only(1)}, c="Leaf")
    lay_out(tmp_path, {mask: only(2)}, set(range(5)) - set(without_stem), c="stem")
    source = create(tmp_path, **advice(stop(tmp_path), "{class}"))
    assert source.class_names == ["background", "Leaf", "stem"]
    wanted = [truth(n) % 2 if n in without_stem else truth(n) for n in range(5)]
    assert_masks(source, wanted)
    assert_masks(again(source), wanted)


@pytest.mark.parametrize(("inner", "outer"), [("cup", "disc"), ("tumour", "liver")])
def test_a_class_inside_another_stays(tmp_path, inner, outer):
    forms = {"images/{n}.png": photo, "{inner}/{n}.png": only(2)}
    forms["{outer}/{n}.png"] = lambda n: truth(n) > 0
    lay_out(tmp_path, forms, inner=f"masks/{inner}", outer=f"masks/{outer}")
    source = create(tmp_path, masks="masks/{class}/*.png")
    ids = np.array([0, *map(source.class_names.index, (outer, inner))])
    assert_masks(source, [ids[truth(n)] for n in range(5)])


def test_a_second_mask_may_be_numbered_in_front(tmp_path):
    lay_out(tmp_path, {"images/a{n}.png": photo, "masks/mask1_a{n}.png": only(1)})
    put(tmp_path / "masks/mask2_a3.png", only(2)(3))
    source = create(tmp_path, **advice(stop(tmp_path, skip_unpaired=True), "mask*"))
    assert_masks(source, [truth(n) > 0 if n == 3 else truth(n) == 1 for n in range(5)])


def test_the_setting_of_a_rival_with_its_own_names_is_enough(tmp_path):
    forms = {"images/im{n}.png": photo, "masks/im{n}.png": field_of_view}
    lay_out(tmp_path, forms | {"vessel/vessel{n}.png": binary})
    assert_paired(create(tmp_path, **advice(stop(tmp_path), "vessel")), 2)


def test_label_studio_names_masks_by_task(tmp_path):
    mask = "masks/task-{n}-annotation-7{n}-by-1-tag-{c}-0.png"
    lay_out(tmp_path, {"images/{n}0f-plant.png": photo, mask: only(1)}, c="leaf")
    lay_out(tmp_path, {mask: only(2)}, c="stem")
    message = stop(tmp_path)
    assert "a mask for each label (leaf, stem)" in message
    for n in range(5):
        (tmp_path / f"images/{n}0f-plant.png").rename(tmp_path / f"images/task-{n}.png")
    assert_paired(create(tmp_path, **advice(message, "{class}")))


def test_a_run_keeps_its_reading_when_other_masks_appear(tmp_path):
    source = create(lay_out(tmp_path, {"images/{n}.png": photo, "gt/{n}.png": binary}))
    lay_out(tmp_path, {"annotations/{n}.png": field_of_view})
    assert_paired(again(source), 2)
    assert_masks(again(source, masks="annotations"), [field_of_view(0) // 255] * 5)
