"""Labels mean what the tool that wrote them means."""

import gzip
import json

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as coco_codes

from tests.data.mask_folders import (
    advice,
    again,
    assert_masks,
    build,
    create,
    expected,
    grey,
    lay_out,
    masks,
    photo,
    put,
    stop,
    truth,
)
from tests.data.test_folder_polygons import coco, ring
from unpoolx.data.folder.shapes import coco_shapes

LUT = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))


def tiffs(root, paint, count=4, **options):
    lay_out(root, {"images/{n}.png": photo}, range(count))
    (root / "masks").mkdir()
    for n in range(count):
        tifffile.imwrite(root / f"masks/{n}.tif", paint(n), **options)
    return root


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.uint8([0, 255]), {"photometric": "miniswhite"}),
        (np.uint8([0, 1, 2]), {"photometric": "miniswhite", "compression": "lzw"}),
        (np.bool_([0, 1]), {"photometric": "miniswhite"}),
        (np.bool_([0, 1]), {"photometric": "minisblack"}),
        (np.uint8([0, 255]), {"photometric": "palette", "colormap": LUT}),
        (np.uint8([0, 1, 2]), {"bitspersample": 2}),
    ],
)
def test_a_tiff_mask_holds_its_stored_numbers(tmp_path, values, options):
    try:
        root = tiffs(tmp_path, lambda n: values[truth(n, len(values))], **options)
    except NotImplementedError:
        pytest.skip("this imagecodecs cannot write 2-bit files")
    source = create(root)
    for copy in source, again(source):
        assert_masks(copy, [truth(n, len(values)) for n in range(4)])


def test_a_fax_mask(tmp_path):
    lay_out(tmp_path, {"images/{n}.png": photo, "masks/{n}.tif": truth})
    for n in range(5):
        Image.fromarray(truth(n) > 0).save(tmp_path / f"masks/{n}.tif", compression="group4")
    assert_masks(create(tmp_path), [truth(n, 2) for n in range(5)])


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (np.int16([0, 1, -9999]), [0, 1, 255]),
        (np.uint8([0, 1, 15]), [0, 1, 255]),
        (np.float32([0, 1, np.nan]), [0, 1, 255]),
        (np.uint8([0, 255, 255]), [0, 1, 1]),
        (np.uint8([1, 0, 0]), [1, 0, 0]),
    ],
)
def test_no_data_is_not_scored_unless_it_is_one_of_two_values(tmp_path, values, ids):
    tag = (42113, "s", 0, str(values[2]), True)
    source = create(tiffs(tmp_path, lambda n: values[truth(n)], extratags=[tag]))
    assert_masks(source, expected(ids=ids, numbers=range(4)))


def test_a_channel_for_each_class(tmp_path):
    def channels(n):
        return np.stack([truth(n) == 1, truth(n) == 2, truth(n) == 3]).astype(np.uint8) * 255

    metadata = {"axes": "CYX", "Labels": ["Stroma", "Tumor", "Vessel"]}
    source = create(tiffs(tmp_path, channels, imagej=True, metadata=metadata))
    assert source.class_names[:3] == ["background", "Stroma", "Tumor"]
    assert_masks(again(source), map(truth, range(4)))


@pytest.mark.parametrize("bands", [1, 2])
def test_nnunet(tmp_path, bands):
    forms = {f"imagesTr/a_{{n}}_000{k}.png": lambda n, k=k: photo(n)[..., k] for k in range(bands)}
    lay_out(tmp_path, forms | {"labelsTr/a_{n}.png": truth})
    labels = {"background": 0, "liver": 1, "ignore": 2}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels, "channel_names": {}}))
    source = again(create(tmp_path))
    assert source.class_names == ["background", "liver"]
    assert_masks(source, expected(ids=[0, 1, 255], numbers=range(5)))
    n, image = int(source.listing()["val"][0][11]), source.split("val").image(0)
    np.testing.assert_array_equal((image.permute(1, 2, 0) * 255).round(), photo(n)[..., :bands])


@pytest.mark.parametrize(
    ("image", "mask", "table", "start"),
    [
        ("{n}_json/img.png", "{n}_json/label.png", "{n}_json/info.yaml", "label_names:\n- "),
        ("images/{n}.png", "masks/{n}.png", "masks/{n}_label_names.txt", ""),
    ],
)
def test_each_mask_may_have_its_own_names(tmp_path, image, mask, table, start):
    lay_out(tmp_path, {image: photo, mask: lambda n: np.uint8([0, 1 + n % 2, 2 - n % 2])[truth(n)]})
    for n in range(5):
        names = ["_background_", *["cat", "dog"][:: 1 - 2 * (n % 2)]]
        (tmp_path / table.format(n=n)).write_text(start + ("\n" + start[-2:]).join(names))
    assert_masks(create(tmp_path), map(truth, range(5)))


@pytest.mark.parametrize("names", [["paper", "name", "date"], ["paper", "stamp", "labels"]])
def test_a_class_may_sound_like_a_header(tmp_path, names):
    assert create(build(tmp_path, table="\n".join(names))).class_names == names


@pytest.mark.parametrize("level", [20, 50, 100])
def test_255_beside_a_painted_grey_needs_a_choice(tmp_path, level):
    message = stop(build(tmp_path, grey(0, level, 255)))
    np.testing.assert_array_equal(masks(create(tmp_path, **advice(message, "[]"))), expected())


def test_one_stray_pixel_is_no_class(tmp_path):
    spoiled = truth(1)
    spoiled[0, 0] = 7
    put(build(tmp_path) / "train/masks/1.png", spoiled)
    assert "1.png has a few stray pixels of value 7" in (message := stop(tmp_path))
    assert len(create(tmp_path, **advice(message, "[7]")).class_names) == 3


def test_a_field_of_view_with_nothing_outside_it_stops(tmp_path):
    view = np.pad(np.ones((20, 30), np.uint8), ((2, 2), (3, 3)))
    forms = {"images/{n}.png": lambda n: photo(n) * view[..., None], "mask/{n}.png": lambda _: view}
    assert "field of view" in stop(lay_out(tmp_path, forms))
    assert create(tmp_path, masks="mask").warnings


def test_fastais_codes_count_from_zero(real_data):
    folder = real_data / "camvid_index"
    source = create(folder)
    assert source.class_names == (folder / "codes.txt").read_text().split()
    assert_masks(source, map(Image.open, (folder / "labels").iterdir()))


def with_shapes(root, first, second):
    lay_out(root, {"{n}.png": photo})
    coco(root / "a.json", outline=lambda n, k: [np.ravel(ring(*(first, second)[k - 1])).tolist()])
    return root


@pytest.mark.parametrize(
    ("first", "least", "most"),
    [((2.6, 2.6, 3.4, 3.4), 1, 4), ((2, 2.6, 30, 3.4), 28, 58), ((12, 12, 16, 16), 16, 16)],
    ids=["speck", "crack", "covered"],
)
def test_every_shape_keeps_its_pixels(tmp_path, first, least, most):
    drawn = masks(create(with_shapes(tmp_path, first, (8, 8, 30, 22))))[0]
    assert least <= (drawn == 1).sum() <= most and (drawn == 2).sum() >= 22 * 14 - 16


@pytest.mark.parametrize(
    ("kind", "points", "box", "area"),
    [
        ("circle", [[15, 12], [15, 20]], (7, 4, 24, 21), np.pi * 8.5**2),
        ("point", [[15, 12]], (10, 7, 21, 18), np.pi * 5.5**2),
        ("line", [[4, 12], [30, 12]], (4, 8, 31, 18), 27 * 10),
    ],
)
def test_labelmes_other_shapes(tmp_path, kind, points, box, area):
    for n in range(5):
        shape = {"label": "a", "shape_type": kind, "points": points}
        (tmp_path / f"{n}.json").write_text(json.dumps({"shapes": [shape]}))
    drawn = masks(create(lay_out(tmp_path, {"{n}.jpg": photo})))[0]
    assert Image.fromarray(drawn).getbbox() == box and drawn.sum() == pytest.approx(area, rel=0.05)


def test_a_shape_that_cannot_be_seen_stops(tmp_path):
    assert "other shapes cover" in stop(with_shapes(tmp_path, (8, 8, 30, 22), (8, 8, 30, 22)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_run_lengths_are_decoded_as_coco_does(tmp_path):
    random = np.random.default_rng(0)
    for share in 0, 0.001, 0.5, 0.999, 1:
        region = random.random((70, 90)) < share
        code = coco_codes.encode(np.asfortranarray(region))
        entry = {"file_name": "a"}, [("a", code | {"counts": code["counts"].decode()})]
        _, [(_, pixels)] = coco_shapes(tmp_path, entry, (90, 70), True)
        np.testing.assert_array_equal(np.sort(pixels), np.flatnonzero(region))
    entry = {"file_name": "a"}, [("a", code | {"size": [70, 99]})]
    with pytest.raises(ValueError, match="do not add up"):
        coco_shapes(tmp_path, entry, (99, 70), True)


def test_mostly_unannotated_images_need_a_choice(tmp_path):
    lay_out(tmp_path, {"{n}.png": photo}, range(11))
    content = coco(tmp_path / "a.json", range(11))
    (tmp_path / "a.json").write_text(
        json.dumps(content | {"annotations": content["annotations"][:10]})
    )
    message = stop(tmp_path)
    assert_masks(create(tmp_path, **advice(message, "skip")), map(truth, range(5)))
    wanted = [truth(n) * (n < 5) for n in range(11)]
    assert_masks(create(tmp_path, **advice(message, "background")), wanted)


def test_yolo_poses_are_refused(tmp_path):
    lay_out(tmp_path, {"{n}.png": photo})
    (tmp_path / "0.txt").write_text("0 .5 .5 .4 .6 .5 .3 .4 .7 .6 .7")
    (tmp_path / "data.yaml").write_text("kpt_shape: [3, 2]\nnames: [mouse]")
    assert "poses" in stop(tmp_path)


def test_nifti_masks(tmp_path):
    def write(role, n, affine=None):
        paint = truth if role == "masks" else lambda k: photo(k)[..., 0]
        values = np.stack([paint(2 * n), paint(2 * n + 1)]).T.astype(float)
        volume = nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine)
        volume.set_data_dtype(np.int16)  # and so with a scale
        (tmp_path / role).mkdir(exist_ok=True)
        volume.to_filename(path := tmp_path / f"{role}/{n}.nii.gz")
        return path

    paths = [write(role, n) for n in range(3) for role in ("images", "masks")]
    assert_masks(create(tmp_path), map(truth, range(6)))
    for affine in np.diag([1.1, 1, 1, 1]), np.eye(4) + 3 * np.eye(4, k=3):
        write("masks", 1, affine)
        assert "1.nii.gz has other axes, spacing or origin" in stop(tmp_path)
    write("masks", 1)
    for place in 12, 2000:
        packed = bytearray(gzip.compress(gzip.decompress(write("images", 0).read_bytes()), 0))
        packed[place : place + 20] = bytes(20)
        paths[0].write_bytes(packed)
        assert "0.nii.gz is truncated or damaged" in stop(tmp_path)
