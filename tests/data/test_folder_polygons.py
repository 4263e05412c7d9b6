"""COCO, LabelMe and YOLO labels, against rectangles that are painted by slicing."""

import itertools
import json
import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_codes

from tests.data.mask_folders import advice, again, assert_masks, create, lay_out, photo, stop, truth


def boxes(n):
    """Of `truth(n)`: the class, and the edges of its pixels."""
    return [(1, 3 + n, 2, 15 + n, 13), (2, 21, 14, 34, 23)]


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def polygon(n, index):
    return [np.ravel(ring(*boxes(n)[index - 1][1:])).tolist()]


def runs(n, index):
    lengths = [len(list(run)) for _, run in itertools.groupby(truth(n).ravel("F") == index)]
    return {"size": [24, 36], "counts": lengths}


def compressed(n, index):
    code = coco_codes.encode(np.asfortranarray(truth(n) == index))
    return code | {"counts": code["counts"].decode()}


def coco(path, numbers=range(5), outline=polygon, name="{n}.png", ids=(3, 17)):
    content = {
        "images": [
            {"id": 100 + n, "file_name": name.format(n=n), "width": 36, "height": 24}
            for n in numbers
        ],
        "categories": [{"id": ids[1], "name": "stem [2]"}, {"id": ids[0], "name": "Leaf"}],
        "annotations": [
            {"image_id": 100 + n, "category_id": ids[index - 1], "segmentation": outline(n, index)}
            for n in numbers
            for index in (1, 2)
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return content


def labelme(path, n, kind="polygon", order=1):
    shapes = []
    for index, left, top, right, bottom in boxes(n)[::order]:
        points = ring(left, top, right - 1, bottom - 1)  # LabelMe paints the outline too
        points = points[::-2] if kind == "rectangle" else points
        shapes.append({"label": NAMES[index], "points": points, "shape_type": kind})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"shapes": shapes, "imageWidth": 36, "imageHeight": 24}))


def yolo(path, n):
    corners = {index - 1: np.divide(ring(*edges), [36, 24]).ravel() for index, *edges in boxes(n)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{k} {' '.join(f'{v:.6f}' for v in c)}\n" for k, c in corners.items()))


NAMES = ["background", "Leaf", "stem [2]"]


def assert_read(source, names=NAMES):
    assert source.class_names == names
    for copy in source, again(source), pickle.loads(pickle.dumps(source)):
        assert_masks(copy, map(truth, range(5)))


@pytest.mark.parametrize("outline", [polygon, runs, compressed])
@pytest.mark.parametrize("name", ["{n}.png", "images/{n}.png", "C:\\work\\images\\{n}.png"])
def test_coco(tmp_path, outline, name):
    lay_out(tmp_path, {"images/{n}.png": photo})
    coco(tmp_path / "annotations/instances_default.json", outline=outline, name=name)
    assert_read(create(tmp_path))


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("{s}/{n}.png", "{s}/_annotations.coco.json"),
        ("{s}2017/{n}.png", "annotations/instances_{s}2017.json"),
        ("images/{n}.png", "{s}.json"),
    ],
)
def test_coco_files_give_the_splits(tmp_path, image, labels):
    for split, numbers, ids in ("train", [0, 1, 2], (1, 2)), ("val", [3, 4], (0, 5)):
        lay_out(tmp_path, {image: photo}, numbers, s=split)
        coco(tmp_path / labels.format(s=split), numbers, ids=ids)
    assert_read(source := create(tmp_path))
    assert source.listing()["val"] == [image.format(s="val", n=n) for n in (3, 4)]


def test_two_coco_files_need_a_choice(tmp_path):
    lay_out(tmp_path, {"{n}.png": photo})
    coco(tmp_path / "new.json")
    coco(tmp_path / "old.json", outline=lambda n, index: polygon(n + 1, index))
    assert_read(create(tmp_path, **advice(stop(tmp_path), "new.json")))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda c: c["annotations"][3].update(segmentation=[]),
            "only a box for a 'stem [2]' in 1.png",
        ),
        (lambda c: [a.pop("segmentation") for a in c["annotations"]], "Boxes do not show outlines"),
        (lambda c: c["annotations"][0].update(category_id=9), "category 9 is used but not listed"),
        (lambda c: c["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 5, 5]]), "far outside"),
        (lambda c: c["annotations"][0]["segmentation"]["counts"].pop(), "do not add up"),
        (lambda c: c["images"][0].update(file_name="gone.png"), "not there: gone.png"),
        (lambda c: c["categories"][0].update(name=None), "a class has no name"),
        (lambda c: c["images"][0].update(id=101), "two images have one id"),
    ],
)
def test_faults_in_coco_are_named(tmp_path, spoil, cause):
    lay_out(tmp_path, {"{n}.png": photo})
    spoil(content := coco(tmp_path / "labels.json", outline=runs))
    (tmp_path / "labels.json").write_text(json.dumps(content))
    assert cause in stop(tmp_path)


@pytest.mark.parametrize("kind", ["polygon", "rectangle"])
@pytest.mark.parametrize(
    ("image", "labels"), [("{n}.jpg", "{n}.json"), ("photos/{n}.png", "json/{n}.png.json")]
)
def test_labelme(tmp_path, kind, image, labels):
    lay_out(tmp_path, {image: photo})
    for n in range(5):
        labelme(tmp_path / labels.format(n=n), n, kind, order=(-1) ** (n + 1))
    assert_read(create(tmp_path))
    assert_read(create(tmp_path, images=image.format(n="*"), masks=labels.format(n="*")))


def test_a_table_orders_the_classes_of_polygons(tmp_path):
    lay_out(tmp_path, {"{n}.jpg": photo})
    for n in range(5):
        labelme(tmp_path / f"{n}.json", n)
    (tmp_path / "labels.txt").write_text("__ignore__\n_background_\nstem [2]\nLeaf\n")
    source = create(tmp_path)
    assert source.class_names == ["_background_", "stem [2]", "Leaf"]
    assert_masks(source, [np.array([0, 2, 1])[truth(n)] for n in range(5)])
    assert "has the class 'Leaf', which data.classes lacks" in stop(tmp_path, classes=["stem [2]"])
    (tmp_path / "3.json").write_text('{"shapes": [')
    assert "3.json cannot be read" in stop(tmp_path)


@pytest.mark.parametrize(
    ("clean", "typed"), [("stem [2]", " stem\\u00a0[2] "), ("Leaf", "Leaf\\u200b"), ("36", '"36"')]
)
def test_what_cannot_be_seen_makes_no_difference(tmp_path, clean, typed):
    lay_out(tmp_path, {"{n}.jpg": photo})
    for n in range(5):
        labelme(path := tmp_path / f"{n}.json", n)
    path.write_text(path.read_text().replace(clean, typed))
    assert_read(create(tmp_path))


def test_polygons_of_another_folder_are_matched_by_name(tmp_path):
    for n in range(5):
        labelme(lay_out(tmp_path / "a", {"{n}.jpg": photo}, [n]) / f"{n}.json", n)
    lay_out(tmp_path / "b", {"{n}.png": photo}, [7, 8])
    coco(tmp_path / "b/labels.json", [7, 8], ids=(9, 1))
    other = again(create(tmp_path / "a"), tmp_path / "b").split("test")
    np.testing.assert_array_equal([other.mask(0), other.mask(1)], [truth(7), truth(8)])


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("data.yaml", "names:\n  0: Leaf\n  1: stem [2]\n", NAMES),
        ("data.yaml", "nc: 2\nnames: [no, 01]\n", ["background", "no", "01"]),
        ("labels/classes.txt", "Leaf\nstem [2]\n", NAMES),
        ("README.txt", "Leaves and stems", ["background", "class 0", "class 1"]),
    ],
)
def test_yolo(tmp_path, name, text, names):
    for n, split in enumerate(["train"] * 3 + ["val"] * 2):
        lay_out(tmp_path, {"images/{s}/{n}.jpg": photo}, [n], s=split)
        yolo(tmp_path / f"labels/{split}/{n}.txt", n)
    (tmp_path / name).write_text(text)
    assert_read(create(tmp_path), names)


def test_yolo_images_without_objects_and_with_boxes(tmp_path):
    lay_out(tmp_path, {"images/{n}.jpg": photo}, range(7))
    for n in range(5):
        yolo(tmp_path / f"labels/{n}.txt", n)
    (tmp_path / "labels/5.txt").touch()
    source, wanted = create(tmp_path), [*map(truth, range(5)), 0 * truth(5)]
    assert_masks(source, [*wanted, 0 * truth(6)])
    assert_masks(create(tmp_path, **advice(source.warnings[0], "skip_unpaired")), wanted)
    (tmp_path / "labels/2.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    assert "2.txt has a box in line 1" in stop(tmp_path)


@pytest.mark.parametrize("folder", ["{s}", "images"])
def test_a_coco_test_file_without_annotations_is_not_all_background(tmp_path, folder):
    lay_out(tmp_path, {folder + "/{n}.png": photo}, s="train")
    lay_out(tmp_path, {folder + "/{n}.png": photo}, [5, 6], s="test")
    coco(tmp_path / "train.json")
    blank = json.dumps(coco(tmp_path / "test.json", [5, 6]) | {"annotations": []})
    (tmp_path / "test.json").write_text(blank)
    assert_read(source := create(tmp_path))
    assert source.splits == ("train", "val")


def test_a_split_of_only_background_gets_a_warning(tmp_path):
    lay_out(tmp_path, {"{n}.png": photo}, range(7))
    coco(tmp_path / "train.json")
    blank = json.dumps(coco(tmp_path / "val.json", [5, 6]) | {"annotations": []})
    (tmp_path / "val.json").write_text(blank)
    assert "'val' has only 'background'" in create(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("name", "form"), [("data.yaml", "names: [{}, {}]"), ("classes.txt", "{}\n{}")]
)
def test_each_yolo_export_numbers_its_own_classes(tmp_path, name, form):
    for n, export in enumerate("AAABB"):
        lay_out(tmp_path / export, {"images/{n}.jpg": photo}, [n])
        yolo(tmp_path / export / f"labels/{n}.txt", n)
    (tmp_path / "A" / name).write_text(form.format("leaf", "stem"))
    (tmp_path / "B" / name).write_text(form.format("stem", "leaf"))
    source = create(tmp_path)
    assert source.class_names == ["background", "leaf", "stem"]
    assert_masks(source, [truth(n) if n < 3 else -truth(n).astype(int) % 3 for n in range(5)])


def test_two_lists_of_yolo_classes_need_a_choice(tmp_path):
    lay_out(tmp_path, {"images/{n}.jpg": photo})
    for n in range(5):
        yolo(tmp_path / f"labels/{n}.txt", n)
    (tmp_path / "example.yaml").write_text("names: [person, bicycle]")
    (tmp_path / "mine.yaml").write_text("names: [Leaf, 'stem [2]']")
    assert "Name the right one data.yaml" in stop(tmp_path)
    (tmp_path / "mine.yaml").rename(tmp_path / "data.yaml")
    assert_read(create(tmp_path))


def test_yolo_may_count_a_tables_background_or_not(tmp_path):
    lay_out(tmp_path, {"images/{n}.jpg": photo})
    (tmp_path / "labels").mkdir()
    for n in range(5):
        (tmp_path / f"labels/{n}.txt").write_text("1 0 0 0.5 0 0.5 1 0 1")
    (tmp_path / "classes.txt").write_text("background\nrust\ncrack")
    assert "may be 'rust' or 'crack'" in stop(tmp_path)
    (tmp_path / "data.yaml").write_text("names: [background, rust, crack]")
    source = create(tmp_path)
    assert source.class_names[source.split("train").mask(0)[0, 0]] == "rust"


def test_polygons_of_which_few_were_exported_get_a_warning(tmp_path):
    lay_out(tmp_path, {"a{n}.jpg": photo})
    lay_out(tmp_path, {"a{n}_json/img.png": photo, "a{n}_json/label.png": truth}, range(2))
    for n in range(5):
        labelme(tmp_path / f"a{n}.json", n)
    assert_read(create(tmp_path, **advice(create(tmp_path).warnings[0], "json")))
