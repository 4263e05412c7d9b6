"""Masks and tables that could be misread. Advice is tested by following it."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.data.mask_folders import (
    COLOURS,
    advice,
    again,
    assert_masks,
    build,
    create,
    expected,
    grey,
    lay_out,
    masks,
    palette,
    photo,
    put,
    rgb,
    stop,
    truth,
)
from unpoolx.commands.main import run_command


@pytest.mark.parametrize("classes", [None, ["background", "crack"]])
@pytest.mark.parametrize(("value", "pixels"), [(1, 1), (2, 5), (1, 12), (100, 1), (254, 3)])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_stray_pixels_never_cost_the_object(tmp_path, classes, value, pixels, mode):
    build(tmp_path, lambda mask: grey(0, 255)(mask).convert(mode), 2)
    spoiled = truth(1, 2) * 255
    spoiled[(3 if value > 127 else 0), 5 : 5 + pixels] = value
    Image.fromarray(spoiled).convert(mode).save(tmp_path / "train/masks/1.png")
    message = stop(tmp_path, classes=classes)
    assert f"1.png has a few stray pixels of value {value}" in message
    source = create(tmp_path, classes=classes, **advice(message, "snap"))
    np.testing.assert_array_equal(masks(source), expected(2))


@pytest.mark.parametrize("classes", [None, ["background", "crack"]])
def test_nor_does_a_stray_stroke(tmp_path, classes):
    build(tmp_path, grey(0, 255), 2)
    spoiled = truth(1, 2) * 255
    spoiled[3:6, 5:15] = 1
    put(tmp_path / "train/masks/1.png", spoiled)
    message = stop(tmp_path, classes=classes)
    assert "1.png holds 1" in message
    source = create(tmp_path, classes=classes, **advice(message, "binary"))
    np.testing.assert_array_equal(masks(source), expected(2))


@pytest.mark.parametrize("classes", [None, ["background", "a", "b"]])
def test_nor_does_a_stray_pixel_among_three_greys(tmp_path, classes):
    build(tmp_path, grey(0, 128, 255))
    spoiled = np.array(grey(0, 128, 255)(truth(1)))
    spoiled[0, 0] = 1
    put(tmp_path / "train/masks/1.png", spoiled)
    message = stop(tmp_path, classes=classes)
    assert "1.png has a few stray pixels of value 1" in message
    source = create(tmp_path, classes=classes, **advice(message, "snap"))
    np.testing.assert_array_equal(masks(source), expected())


def test_stray_strokes_in_half_of_the_masks_get_a_warning(tmp_path):
    build(tmp_path, grey(0, 255), 2)
    for n in 0, 1:
        spoiled = truth(n, 2) * 255
        spoiled[3:6, 5:15] = 1
        put(tmp_path / f"train/masks/{n}.png", spoiled)
    source = create(tmp_path, **advice(create(tmp_path).warnings[0], "binary"))
    np.testing.assert_array_equal(masks(source), expected(2))


def test_tiny_objects_beside_void_can_be_declared(tmp_path):
    def paint(mask):
        mask = mask * 255
        mask[0, :3] = 1
        return Image.fromarray(mask)

    build(tmp_path, paint, 2)
    source = create(tmp_path, **advice(stop(tmp_path), "ignore"))
    np.testing.assert_array_equal(masks(source)[0], paint(truth(0, 2)))


@pytest.mark.parametrize("paint", [grey(0, 3, 2), lambda mask: grey(0, 3, 2)(mask).convert("RGB")])
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("machine.json", json.dumps({"brick": [1, 1, 1], "moss": [2, 2, 2], "crack": [3, 3, 3]})),
        ("t.csv", "name,r,g,b\nbrick,1,1,1\nmoss,2,2,2\ncrack,3,3,3"),
    ],
)
def test_grey_colours_in_a_table_are_the_values(tmp_path, paint, name, table):
    (build(tmp_path, paint) / name).write_text(table)
    source = create(tmp_path, classes=name)
    assert source.class_names == ["background", "brick", "moss", "crack"]
    np.testing.assert_array_equal(masks(source), expected(ids=[0, 3, 2]))
    np.testing.assert_array_equal(masks(again(source)), expected(ids=[0, 3, 2]))


@pytest.mark.parametrize("names", [["fence", "barn", "cloud"], ["a, b", "Crack [3]", "no"]])
def test_names_may_count_from_one(tmp_path, names):
    build(tmp_path, table="\n".join(names))
    message = stop(tmp_path, ignore=[0])
    source = create(tmp_path, **advice(message, "classes"))
    assert source.class_names == names
    np.testing.assert_array_equal(masks(source), expected(ids=[255, 0, 1]))
    assert create(tmp_path, **advice(message.splitlines()[-1], "ignore")).class_names == names[1:]


def test_names_may_count_from_one_where_no_mask_holds_zero(tmp_path):
    build(tmp_path, grey(1, 2, 3), table="a\nb\nc\nd")
    source = create(tmp_path, **advice(stop(tmp_path), "classes"))
    assert source.class_names == ["a", "b", "c", "d"]
    np.testing.assert_array_equal(masks(source), expected())


@pytest.mark.parametrize("ignore", [None, [0]])
def test_names_may_count_from_one_where_a_middle_one_has_no_mask(tmp_path, ignore):
    build(tmp_path, grey(0, 1, 3), table="fence\nbarn\ncloud")
    message = stop(tmp_path, ignore=ignore)
    source = create(tmp_path, **advice(message, "classes"))
    assert source.class_names == ["fence", "barn", "cloud"]
    np.testing.assert_array_equal(masks(source), expected(ids=[255, 0, 2]))
    assert "'cloud,3'" in message
    (tmp_path / "classes.txt").write_text("fence,0\nbarn,1\ncloud,3")
    np.testing.assert_array_equal(masks(create(tmp_path)), expected())


def test_names_may_count_from_one_where_every_one_has_a_mask(tmp_path):
    build(tmp_path, table="fence\nbarn")
    source = create(tmp_path, **advice(stop(tmp_path), "classes"))
    assert source.class_names == ["fence", "barn"]
    np.testing.assert_array_equal(masks(source), expected(ids=[255, 0, 1]))


@pytest.mark.parametrize(
    ("values", "names"),
    [((0, 1, 2), ["fence", "barn", "a, b", "meadow"]), ((0, 1, 3), ["a", "b", "c"])],
)
def test_names_may_count_from_one_where_a_first_or_last_one_has_no_mask(tmp_path, values, names):
    message = stop(build(tmp_path, grey(*values), table="\n".join(names)))
    source = create(tmp_path, **advice(message, "unlabelled"))
    assert source.class_names[masks(source)[0, 5, 5]] == names[values[1] - 1]
    source = create(tmp_path, **advice(message, "value:"))
    assert source.class_names[masks(source)[0, 5, 5]] == names[1]


@pytest.mark.parametrize("table", ["label_names.txt", "classes.txt"])
def test_each_image_may_number_its_own_classes(tmp_path, table):
    for n in range(5):
        names, ids = (["boat", "pier"], [0, 1, 2]) if n % 2 else (["pier", "boat"], [0, 2, 1])
        own = palette(np.array(ids, np.uint8)[truth(n)])
        forms = {"img.png": photo(n), "label.png": own, "label_viz.png": photo(n + 9)}
        for name, pixels in forms.items():
            put(tmp_path / f"shot{n}_json" / name, pixels)
        (tmp_path / f"shot{n}_json" / table).write_text("\n".join(["_background_", *names]))
    source = create(tmp_path)
    assert source.class_names == ["_background_", "boat", "pier"]
    assert_masks(source, map(truth, range(5)))
    assert_masks(again(source), map(truth, range(5)))
    (tmp_path / "shot2_json" / table).unlink()
    assert "shot2_json" in stop(tmp_path)


@pytest.mark.parametrize(("step", "in_colour"), [(0, False), (30, False), (30, True)])
def test_object_numbers_are_no_classes(tmp_path, step, in_colour):
    def cells(n):
        numbers = np.zeros((4, 6), np.uint16)
        numbers.flat[: 15 + n] = 1 + step * n + np.arange(15 + n)
        return np.kron(numbers, np.pad(np.ones((4, 4), np.uint16), 1))

    colours = np.random.default_rng(0).integers(1, 256, (200, 3), np.uint8)
    colours[0] = 0
    paint = (lambda n: colours[cells(n)]) if in_colour else cells
    lay_out(tmp_path, {"images/{n}.tif": photo, "masks/{n}.tif": paint})
    source = create(tmp_path, **advice(stop(tmp_path), "binary"))
    assert_masks(source, [cells(n) > 0 for n in range(5)])


@pytest.mark.parametrize("classes", [None, ["background", "cell"]])
@pytest.mark.parametrize(("most", "dtype"), [(255, np.uint8), (1500, np.uint16)])
def test_many_object_numbers_are_no_smear(tmp_path, most, dtype, classes):
    def cells(n):
        numbers = np.zeros((40, 40), dtype)
        numbers.flat[: most - n] = 1 + np.arange(most - n)
        return np.kron(numbers, np.pad(np.ones((2, 2), dtype), (0, 1)))

    forms = {"images/{n}.png": lambda n: np.resize(photo(n), (120, 120, 3)), "masks/{n}.png": cells}
    message = stop(lay_out(tmp_path, forms, range(3)), classes=classes)
    source = create(tmp_path, classes=classes, **advice(message, "binary"))
    assert_masks(source, [cells(n) > 0 for n in range(3)])


def test_a_negative_value_may_mark_no_data(tmp_path):
    build(tmp_path, grey(0, 1, -9999, dtype=np.int32), suffix="tif")
    source = create(tmp_path, **advice(create(tmp_path).warnings[0], "ignore"))
    np.testing.assert_array_equal(masks(source), expected(ids=[0, 1, 255]))


def test_a_table_of_other_colours(tmp_path):
    build(tmp_path, lambda mask: Image.fromarray(COLOURS[mask + 1]))
    listed = {"lake": "#40D0B0", "sand": "#E0A020", "other": "#FAFA00"}
    rows = [{"title": name, "color": colour} for name, colour in listed.items()]
    (tmp_path / "classes.json").write_text(json.dumps({"classes": rows}))
    message = stop(tmp_path)
    assert "not those of the masks" in message
    source = create(tmp_path, **advice(message, "classes"))
    np.testing.assert_array_equal(masks(source), expected())


def test_a_row_of_totals_is_no_class(tmp_path):
    table = "name,r,g,b\na,0,0,0\nb,0,90,200\nc,200,30,10\nTotal,200,120,"
    assert create(build(tmp_path, rgb, table=table + "210")).class_names == ["a", "b", "c"]
    assert create(build(tmp_path, rgb, table=table + "0")).class_names[3] == "Total"


NAMES = [
    ["ground", "Building (2020)", "Crack [3]"],
    ["ground", "Zone (1, 2)", "[unknown]"],
    ["ground", "NaN", "Ölfleck 2.0"],
    ["ground", "5' pipe", "a  b"],
]


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{name}"),
        ("", '{n},"{name}"'),
        ("", "{r} {g} {b} {name}"),
        ("name,r,g,b\n", '"{name}",{r},{g},{b}'),
        ("name;colour\n", "{name};({r}, {g}, {b})"),
        ("id\tname\n", "{n}\t{name}"),
    ],
)
def test_names_stay_as_typed_in_a_table(tmp_path, names, header, row):
    colours = [dict(zip("rgb", colour, strict=True)) for colour in COLOURS]
    rows = [row.format(n=n, name=name, **colours[n]) for n, name in enumerate(names)]
    build(tmp_path, rgb if "{r}" in row else Image.fromarray)
    (tmp_path / "classes.csv").write_text(header + "\n".join(rows), "utf-8")
    assert create(tmp_path).class_names == names


@pytest.mark.parametrize("names", [["007", "1.50", "true"], ["null", "1e3", "Haus (alt)"]])
def test_names_stay_as_typed_in_a_command(tmp_path, names):
    build(tmp_path / "data")
    options = [f"data.classes=[{','.join(names)}]", f"out={tmp_path}/a.json"]
    run_command("check-data", [f"data.root={tmp_path}/data", *options])
    assert json.loads((tmp_path / "a.json").read_text())["classes"] == names


@pytest.mark.parametrize("is_view", [True, False])
def test_a_field_of_view_taken_for_labels_gets_a_warning(tmp_path, is_view):
    view = np.pad(np.full((20, 30), 255, np.uint8), ((2, 2), (3, 3)))
    forms = {"images/{n}.png": photo, "masks/{n}.png": lambda n: view if is_view else truth(n, 2)}
    root = lay_out(tmp_path / "data", forms)
    run_command("check-data", [f"data.root={root}", f"out={tmp_path}/a.json"])
    warnings = json.loads((tmp_path / "a.json").read_text())["warnings"]
    assert any("field of view" in each for each in warnings) == is_view


@pytest.mark.parametrize("white", [255, (255, 0, 0)])
def test_a_background_that_is_named_second_may_be_either_value(tmp_path, white):
    def mask(n):
        return np.multiply.outer(truth(n, 2), white).astype(np.uint8)

    root = lay_out(tmp_path, {"images/{n}.png": photo, "masks/{n}.png": mask})
    _, *choices = stop(root, classes=["crack", "background"]).split("\n- ")
    first, second = (create(root, **advice(each, "crack")).split("val").mask(0) for each in choices)
    assert (first != second).all()
