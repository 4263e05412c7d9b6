import io
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.data.mask_folders import (
    COLOUR_TABLE,
    COLOURS,
    again,
    build,
    create,
    expected,
    grey,
    masks,
    palette,
    photo,
    renumbered,
    rgb,
    truth,
    with_alpha,
)
from unpoolx.errors import UserError

BINARY = {
    **{
        mode: lambda mask, mode=mode: grey(0, 255)(mask).convert(mode)
        for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F")
    },
    "0/1": grey(0, 1),
    "0/1 RGB": lambda mask: grey(0, 1)(mask).convert("RGB"),
    "0/255 in 16 bits": grey(0, 255, dtype=np.uint16),
    "0/65535": grey(0, 65535, dtype=np.uint16),
    "web palette": lambda mask: grey(0, 255)(mask).convert("RGB").convert("P"),
    "white first": lambda mask: palette(1 - mask, [[255] * 3, [0] * 3]),
    "black on clear": with_alpha("black"),
    "white on clear": with_alpha("white"),
}


@pytest.mark.parametrize("table", [None, "background\nobject", "object"])
@pytest.mark.parametrize("form", BINARY)
def test_binary_masks_in_any_mode(tmp_path, form, table):
    suffix = "tif" if form in ("CMYK", "I", "F") else "png"
    source = create(build(tmp_path, BINARY[form], 2, suffix, table))
    assert source.class_names == ["background", "object"]
    np.testing.assert_array_equal(masks(source), expected(2))
    np.testing.assert_array_equal(masks(again(source)), expected(2))


VALUES = {
    "ids": grey(0, 1, 2),
    "from one": grey(1, 2, 3),
    "sparse": grey(0, 7, 26),
    "greys": grey(0, 128, 255),
    "16 bits": grey(0, 300, 4000, dtype=np.uint16),
    "ids as RGB": lambda mask: Image.fromarray(mask).convert("RGB"),
    "palette": palette,
    "palette of one colour": lambda mask: palette(mask, [[0] * 3] * 3),
    "optimised greys": lambda mask: palette(2 - mask, [[26] * 3, [7] * 3, [0] * 3]),
    "ids in alpha": with_alpha("black", (0, 1, 2)),
}
PAINTED = {
    "RGB": rgb,
    "RGBA": lambda mask: rgb(mask).convert("RGBA"),
    "on clear": lambda mask: Image.fromarray(
        np.array([[9, 9, 9, 0], [0, 90, 200, 128], [200, 30, 10, 128]], np.uint8)[mask]
    ),
    "renumbered palettes": renumbered,
}


@pytest.mark.parametrize(
    ("form", "table"),
    [(form, table) for form in VALUES for table in (None, "a\nb\nc")]
    + [(form, table) for form in PAINTED for table in (None, COLOUR_TABLE)]
    + [("ids", COLOUR_TABLE), ("palette", COLOUR_TABLE), ("palette", "a,9,9,9\nb,1,1,1\nc,5,0,0")],
)
def test_every_encoding_gives_the_clean_masks(tmp_path, form, table):
    source = create(build(tmp_path, (VALUES | PAINTED)[form], table=table))
    assert len(source.class_names) == len(source.class_colours) == 3
    for copy in source, again(source), pickle.loads(pickle.dumps(source)):
        np.testing.assert_array_equal(masks(copy), expected())
        np.testing.assert_array_equal(masks(copy, "val"), expected(numbers=[3]))


@pytest.mark.parametrize(
    ("paint", "table", "options", "ids", "names"),
    [
        (grey(0, 1, 255), None, {}, [0, 1, 255], "background object"),
        (grey(0, 7, 255), "a\nb", {}, [0, 1, 255], "a b"),
        (grey(0, 1, 65535, dtype=np.uint16), "a\nb", {}, [0, 1, 255], "a b"),
        (grey(0, 1, 255), "a\nb\nabsent", {}, [0, 1, 255], "a b absent"),
        (grey(0, 1, 255), "0 a\n1 b\n255 void", {}, [0, 1, 255], "a b"),
        (grey(0, 1, 255), "0 a\n1 b\n255 c", {}, [0, 1, 2], "a b c"),
        (grey(0, 1, 255), None, {"ignore": []}, [0, 1, 2], "class 0 class 1 class 255"),
        (grey(0, 1, 2), "a\nb", {"ignore": [0]}, [255, 0, 1], "a b"),
        (grey(0, 1, 2), "a\nb", {"ignore": 2}, [0, 1, 255], "a b"),
        (grey(0, 1, 2), "a\nVoid\nc", {}, [0, 1, 2], "a Void c"),
        (grey(0, 1, 2), "a\nVoid\nc", {"ignore": ["void"]}, [0, 255, 1], "a c"),
        (grey(0, 2, 3), "a\nabsent\nb\nc", {}, [0, 2, 3], "a absent b c"),
        (grey(0, 7, 26), "c,26\na,0\nb,7", {}, [1, 2, 0], "c a b"),
        (grey(0, 7, 26), "a,0\nb,7\na,26", {}, [0, 1, 0], "a b"),
        (grey(0, 7, 26), None, {"encoding": "binary"}, [0, 1, 1], "background object"),
        (grey(0, 1, 2), "x\ny", {"classes": ["a", "b", "c"]}, [0, 1, 2], "a b c"),
        (rgb, "c,200,30,10\na,0,0,0\nb,0,90,200", {}, [1, 2, 0], "c a b"),
        (palette, "c,200,30,10\na,0,0,0\nb,0,90,200", {}, [1, 2, 0], "c a b"),
        (rgb, "a,0,0,0\nb,0,90,200", {"ignore": [[200, 30, 10]]}, [0, 1, 255], "a b"),
    ],
)
def test_ids_and_void(tmp_path, paint, table, options, ids, names):
    source = create(build(tmp_path, paint, table=table), **options)
    assert " ".join(source.class_names) == names
    np.testing.assert_array_equal(masks(source), expected(ids=ids))
    np.testing.assert_array_equal(masks(again(source)), expected(ids=ids))


@pytest.mark.parametrize(
    ("paint", "table", "message"),
    [
        (grey(0, 100, 255), None, r"0\.png holds 255.*data\.ignore=\[\]"),
        (grey(0, 1, 2), "a\nb", r"0\.png holds the unknown value 2.*background too"),
        (rgb, "a,0,0,0\nb,0,90,200", r"0\.png holds the unknown colour \(200, 30, 10\)"),
        (rgb, "a\nb\nc", "its colour"),
        (rgb, COLOUR_TABLE + "\nd,0,0,0", "to both 'a' and 'd'"),
        (grey(0, 0, 0), None, "only one scored class"),
        (grey(0, 255, 255), "a\nb\nc", "only one scored class"),
        (grey(0, 0.5, 1, dtype=np.float32), None, "fractions"),
        (lambda mask: Image.fromarray(mask[:, :30]), None, "is 30x24, but .* is 36x24"),
        (
            lambda mask: Image.fromarray(np.arange(864, dtype=np.uint16).reshape(24, 36)),
            None,
            "limit is 255",
        ),
    ],
)
def test_what_is_ambiguous_or_broken_stops(tmp_path, paint, table, message):
    suffix = "tif" if message == "fractions" else "png"
    with pytest.raises(UserError, match=message):
        create(build(tmp_path, paint, suffix=suffix, table=table))


def test_mixed_binary_styles_need_a_choice(tmp_path):
    build(tmp_path, grey(0, 1), 2)
    grey(0, 255)(truth(1, 2)).save(tmp_path / "train/masks/1.png")
    with pytest.raises(UserError, match=r"1\.png holds 0 and 255.*data\.encoding=binary"):
        create(tmp_path)
    np.testing.assert_array_equal(masks(create(tmp_path, encoding="binary")), expected(2))
    assert masks(create(tmp_path, ignore=[255]))[1].max() == 255


def test_a_wholly_void_mask_is_fine(tmp_path):
    build(tmp_path, grey(0, 1), 2)
    Image.new("L", (36, 24), 255).save(tmp_path / "train/masks/1.png")
    assert (masks(create(tmp_path))[1] == 255).all()


def test_palettes_that_differ_need_a_choice(tmp_path):
    build(tmp_path, palette, 2)
    palette(truth(1, 2), COLOURS[[0, 2]]).save(tmp_path / "train/masks/1.png")
    with pytest.raises(UserError, match=r"data\.encoding=index"):
        create(tmp_path)
    np.testing.assert_array_equal(masks(create(tmp_path, encoding="index")), expected(2))
    assert masks(create(tmp_path, encoding="colour"))[1].max() == 2


def test_a_class_absent_from_training_keeps_its_id(tmp_path, capsys):
    build(tmp_path, grey(0, 26, 26))
    build(tmp_path, grey(0, 7, 26), splits={"val": [3]})
    np.testing.assert_array_equal(masks(create(tmp_path)), expected(ids=[0, 2, 2]))
    assert "in no training mask: class 7" in capsys.readouterr().out


def once_a_jpeg(mask):
    file = io.BytesIO()
    grey(0, 255)(mask).save(file, "jpeg", quality=95)
    return Image.open(file)


def blurred(mask):
    return grey(0, 255)(mask).resize((47, 31), Image.BILINEAR).resize((36, 24), Image.BILINEAR)


@pytest.mark.parametrize(
    ("paint", "classes", "suffix", "table"),
    [
        (grey(0, 255), 2, "jpg", None),
        (lambda mask: grey(0, 255)(mask).convert("RGB"), 2, "jpg", "background\nobject"),
        (rgb, 3, "jpg", COLOUR_TABLE),
        (grey(0, 128, 255), 3, "jpg", "a,0\nb,128\nc,255"),
        (blurred, 2, "png", None),
        (once_a_jpeg, 2, "png", None),
    ],
)
def test_smeared_masks_are_snapped_only_when_asked(tmp_path, paint, classes, suffix, table):
    build(tmp_path, paint, classes, suffix, table)
    with pytest.raises(UserError, match=rf"0\.{suffix} .*smeared.*data\.snap=true"):
        create(tmp_path)
    source = create(tmp_path, snap=True)
    assert (masks(source) == expected(classes)).mean() > 0.99
    np.testing.assert_array_equal(masks(again(source)), masks(source))


@pytest.mark.parametrize(
    ("paint", "table", "message"),
    [(grey(0, 128, 255), None, "near no label"), (grey(0, 1, 2), "a\nb\nc", "cannot be snapped")],
)
def test_snapping_never_wipes_out_a_class(tmp_path, paint, table, message):
    with pytest.raises(UserError, match=message):
        create(build(tmp_path, paint, suffix="jpg", table=table), snap=True)


def test_smoothly_resized_ids_make_no_new_classes(tmp_path):
    def paint(mask):
        return grey(0, 7, 26)(mask).resize((47, 31), Image.NEAREST).resize((36, 24), Image.BILINEAR)

    with pytest.raises(UserError, match="smeared"):
        create(build(tmp_path, paint))


def test_a_few_specks_among_ids_are_classes(tmp_path):
    def paint(mask):
        mask[0, :5] = range(3, 8)
        return Image.fromarray(mask)

    assert len(create(build(tmp_path, paint)).class_names) == 8


def store_turned(root, number, orientation, mask_is):
    """Save a pair as a camera held that way would, with the mask upright, stored or tagged."""
    turns = {3: 2, 6: 1, 8: -1}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(np.rot90(photo(number), turns))
    image.save(root / f"train/images/{number}.png", exif=exif)
    mask = Image.fromarray(np.rot90(truth(number), 0 if mask_is == "upright" else turns))
    mask.save(root / f"train/masks/{number}.png", exif=exif if mask_is == "tagged" else None)


@pytest.mark.parametrize("mask_is", ["upright", "stored", "tagged"])
def test_masks_follow_rotated_photos(tmp_path, mask_is):
    build(tmp_path)
    for number, orientation in enumerate([6, 8, 3]):
        store_turned(tmp_path, number, orientation, mask_is)
    source = create(tmp_path)
    np.testing.assert_array_equal(masks(source), expected())
    for number in range(3):
        np.testing.assert_array_equal(
            source.split("train").image(number).permute(1, 2, 0), photo(number)
        )


@pytest.mark.parametrize("mask_is", ["upright", "stored"])
def test_a_half_turn_fits_both_ways(tmp_path, mask_is, capsys):
    store_turned(build(tmp_path), 1, 3, mask_is)
    assert (masks(create(tmp_path)) == expected()).all() == (mask_is == "upright")
    assert "data.mask_rotation=stored" in capsys.readouterr().out
    store_turned(tmp_path, 0, 6, "upright")
    store_turned(tmp_path, 2, 8, "stored")
    with pytest.raises(UserError, match=r"1\.png has an EXIF rotation.*data\.mask_rotation"):
        create(tmp_path)
    np.testing.assert_array_equal(masks(create(tmp_path, mask_rotation=mask_is)), expected())


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "rgb"},
        {"snap": "yes"},
        {"mask_rotation": 90},
        {"val_fraction": 1},
        {"ignore": [[1, 2]]},
        {"ignore": ["nobody"]},
        {"classes": "absent.txt"},
        {"masks": "/elsewhere"},
    ],
)
def test_wrong_options_are_named(tmp_path, options):
    with pytest.raises(UserError, match=f"data.{next(iter(options))}"):
        create(build(tmp_path), **options)


def test_camvid_colour_labels(tmp_path, real_data):
    folder = real_data / "camvid_full"
    shutil.copytree(folder, tmp_path / "test", copy_function=shutil.copyfile)
    source = create(tmp_path)
    table = [line.split() for line in (folder / "label_colors.txt").read_text().splitlines()]
    assert source.class_names == [row[3] for row in table]
    colours = np.array([row[:3] for row in table], int)
    label = Image.open(next(folder.glob("Labeled*/*.png"))).convert("RGB")
    np.testing.assert_array_equal(colours[masks(source, "test")[0]], label)


def test_voc_palette_and_grey_labels_together(tmp_path, real_data):
    folder = real_data / "voc2012/VOCdevkit/VOC2012"
    with pytest.raises(UserError, match=r"data\.masks='SegmentationClass/"):
        create(real_data / "voc2012")
    (tmp_path / "test/masks").mkdir(parents=True)
    (tmp_path / "test/JPEGImages").symlink_to(folder / "JPEGImages")
    labels = sorted(folder.glob("SegmentationClass*/*.png"), key=lambda path: path.name)
    for path in labels:
        shutil.copyfile(path, tmp_path / "test/masks" / path.name)
    split = create(tmp_path, classes=[f"c{n}" for n in range(21)]).split("test")
    for index, path in enumerate(labels):
        np.testing.assert_array_equal(split.mask(index), Image.open(path))
