import json

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from PIL import Image

import unpoolx
from unpoolx import data
from unpoolx.checkpoints import checkpoint
from unpoolx.prediction.overlay import with_palette
from unpoolx.prediction.palette import mask_palette

COLOURS = np.array([[0, 0, 0], [9, 9, 9], [200, 30, 10]], np.uint8)


def folder(root, paint, classes=3, table=None):
    for role in "images", "masks":
        (root / role).mkdir(parents=True)
    for k, name in enumerate(["ant", "bee", "cat", "dog", "eel"]):
        mask = np.zeros((24, 36), np.uint8)
        mask[2:12, k : 12 + k], mask[14:22, 20:34] = 1, classes - 1
        image = np.random.default_rng(k).integers(0, 256, (24, 36, 3), np.uint8)
        Image.fromarray(image).save(root / f"images/{name}.png")
        paint(mask).save(root / f"masks/{name}.png")
    if table:
        (root / "classes.csv").write_text(table)
    return root


def values(table, dtype=np.uint8):
    return lambda mask: Image.fromarray(np.array(table, dtype)[mask])


def indexed(mask):
    image = Image.fromarray(mask)
    image.putpalette(COLOURS.tobytes())
    return image


def described(root, **options):
    source = data.create("folder", root=str(root), **options)
    about = {"arguments": source.arguments, "class_colours": source.class_colours}
    return {"data": {"name": "folder", "class_names": source.class_names, **about}}


def greys(*levels):
    return [[level] * 3 for level in levels]


@pytest.mark.parametrize(
    ("paint", "classes", "table", "options", "expected"),
    [
        (values([0, 255]), 2, None, {}, greys(0, 255)),
        (values([0, 255]), 2, "name\nground\ncrack", {}, greys(0, 255)),
        (values([0, 1], bool), 2, None, {}, greys(0, 255)),
        (values(greys(0, 255)), 2, None, {}, greys(0, 255)),
        (values([0, 65535], np.uint16), 2, None, {}, greys(0, 255)),
        (values([0, 100, 200]), 3, None, {"encoding": "binary"}, greys(0, 255)),
        (values([0, 100, 200]), 3, None, {}, greys(0, 100, 200)),
        (values([0, 100, 200]), 3, None, {"ignore": [100]}, greys(0, 200)),
        (values([1, 2, 3]), 3, None, {}, greys(1, 2, 3)),
        (values([0, 100, 200]), 3, "id,name\n200,a\n0,b\n100,a", {}, None),
        (values(COLOURS), 3, None, {}, COLOURS.tolist()),
        (indexed, 3, None, {}, COLOURS.tolist()),
        (values([0, 1, 2]), 3, None, {}, "the classes' colours"),
        (values([0, 1000, 2000], np.uint16), 3, None, {}, "the classes' colours"),
    ],
)
def test_the_palette_shows_the_users_values(tmp_path, paint, classes, table, options, expected):
    saved = described(folder(tmp_path, paint, classes, table), **options)
    palette = np.array(mask_palette(saved)).tolist()
    if isinstance(expected, str):
        expected = np.array(saved["data"]["class_colours"]).tolist()
    if expected is None:  # either of a's values
        shown = dict(zip(saved["data"]["class_names"], palette, strict=True))
        assert shown["b"] == [0, 0, 0] and shown["a"] in greys(100, 200)
    else:
        assert palette == expected


def test_polygons_have_no_values_of_their_own(tmp_path):
    folder(tmp_path, Image.fromarray)
    for mask in list((tmp_path / "masks").iterdir()):
        mask.unlink()
        boxes = {"a": [[1, 1], [9, 9]], "b": [[12, 12], [20, 20]]}
        shapes = [{"label": k, "points": v, "shape_type": "rectangle"} for k, v in boxes.items()]
        mask.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))
    saved = described(tmp_path, ignore=["a"])
    assert mask_palette(saved) == saved["data"]["class_colours"]


def test_masks_read_as_the_users_and_keep_their_indices(lively, saved_as, tmp_path):
    root = folder(tmp_path / "set", values([0, 100, 200]))
    path = saved_as(tmp_path / "best.pt", lively("segnet_basic", num_classes=3, width=0.125))
    saved = torch.load(path) | described(root)
    checkpoint.write(path, saved)
    image = np.array(Image.open(root / "images/ant.png"))
    tifffile.imwrite(root / "images/stack.tif", np.stack([image, image]), photometric="rgb")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 100, 0, -2, 900)}
    with rasterio.open(
        root / "images/map.tif", "w", "GTiff", 36, 24, 3, dtype="uint8", **place
    ) as f:
        f.write(image.transpose(2, 0, 1))
    classes = unpoolx.predict(path, image)
    assert len(np.unique(classes)) > 1

    out = unpoolx.predict(path, root / "images", out=tmp_path / "out", opacity=1)
    for name in "ant.png", "stack.tif", "map.tif":
        with Image.open(out / name) as mask:
            np.testing.assert_array_equal(mask, classes)
            np.testing.assert_array_equal(mask.convert("L"), 100 * classes)
    drawn = np.array(Image.open(out / "overlays/ant.png"))[:24, :36]
    np.testing.assert_array_equal(drawn, np.array(saved["data"]["class_colours"])[classes])


@pytest.mark.parametrize("levels", [[0, 255], [0, 100, 200], [1, 2, 3], [0, 1, 2]])
def test_a_predicted_mask_can_join_the_training_masks(tmp_path, levels):
    def masks():
        source = data.create("folder", root=str(tmp_path))
        splits = [source.split(name) for name in source.splits]
        return {each.image_name(k): each.mask(k) for each in splits for k in range(len(each))}

    palette = mask_palette(described(folder(tmp_path, values(levels), len(levels))))
    before = masks()
    with_palette(Image.fromarray(before["images/ant.png"].byte().numpy()), palette).save(
        tmp_path / "masks/ant.png", bits=8
    )
    torch.testing.assert_close(masks(), before)
