import unicodedata

import numpy as np
import pytest
from PIL import Image

from unpoolx import data
from unpoolx.errors import UserError

SPLITS = {"train": [1, 2, 3, 10], "val": [4, 5], "test": [6]}


def save(root, image, mask, number):
    """The number is the image's grey level over 20, and the count of its mask's object pixels."""
    labels = (np.arange(16) < number).astype(np.uint8).reshape(4, 4)
    for name, pixels in (image, np.full((4, 4, 3), 20 * number, np.uint8)), (mask, labels):
        if name:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / name)


def build(root, image="{s}/images/{n}.png", mask="{s}/masks/{n}.png", splits=SPLITS):
    for split, numbers in splits.items():
        for place, n in enumerate(numbers):
            words = {"s": split, "n": n, "i": place, "S": split.title()}
            words["long"] = {"train": "training", "val": "validation", "test": "testing"}[split]
            words["T"] = {"train": "Tr", "val": "Val", "test": "Ts"}[split]
            save(root, image.format(**words), mask.format(**words), n)


def numbers(source):
    """Which images each split has. Each must have come with its own mask."""
    found = {}
    for name in source.splits:
        split = source.split(name)
        found[name] = [round(int(split.image(i)[0, 0, 0]) / 20) for i in range(len(split))]
        assert found[name] == [split.mask(i).sum() for i in range(len(split))]
        found[name].sort()
    return found


def opened(root, **options):
    return numbers(data.create("folder", root=str(root), **options))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{s}/images/{n}.png", "{s}/masks/{n}.png"),
        ("{s}/images/{i}.png", "{s}/labels/{i}.png"),
        ("images/{long}/{n}.jpg", "annotations/{long}/{n}.png"),
        ("{S}/Images/DSC{n}.JPG", "{S}/Masks/dsc{n}.PNG"),
        ("{s}/{n}.png", "{s}annot/{n}.png"),
        ("{s}/{n}.png", "{s}_labels/{n}_L.png"),
        ("{s}_images/{n}.jpg", "{s}_masks/{n}_mask.gif"),
        ("img_dir/{s}/{n}.jpg", "ann_dir/{s}/{n}.jpg.png"),
        ("{s}/images/{n}.jpg", "{s}/masks/{n}mask.tif"),
        ("{s}/images/img_{n}.jpg", "{s}/masks/mask_{n}.png"),
        ("{s}/images/a.b {n}.jpeg", "{s}/GroundTruth/a.b {n}_segmentation.bmp"),
        ("{s}/{n}_jpg.rf.0a.jpg", "{s}/{n}_jpg.rf.0a_mask.png"),
        ("{s}/face_mask_{n}.jpg", "{s}/face_mask_{n}_mask.png"),
        ("{s}/{n}_sat.jpg", "{s}/{n}_mask.png"),
        ("{s}/{n}.jpg", "{s}/{n}.png"),
        ("{s}/tile {n}/images/part.jpg", "{s}/tile {n}/masks/part.png"),
        ("{s}/case{n}/image.png", "{s}/case{n}/mask.png"),
        ("leftImg8bit/{s}/c{i}/{n}_leftImg8bit.png", "gtFine/{s}/c{i}/{n}_gtFine_labelIds.png"),
        ("crack segmentation/{s}/{n}.jpg", "crack segmentation/{s}/{n}_mask.png"),
        ("archive (1)/my data/{s}/images/{n}.png", "archive (1)/my data/{s}/masks/{n}.png"),
        ("images/{s}/{n}.png", "masks/{n}.png"),
        ("{s}/imagep{n}.png", "{s}/labelp{n}.png"),
        ("{s}/images/{n}a.png", "{s}/masks/{n}aGT.png"),
        ("{s}/tiled_image_{n}.tif", "{s}/tiled_label_{n}.tif"),
        ("{s}/2020_{n:04}_0img.png", "{s}/2020_{n:04}_5labels.png"),
        ("{s}/images/{n:03}.png", "{s}/masks/{n}.png"),
        ("{s}/images/{n}_{s}.tif", "{s}/masks/{n}_manual1.gif"),
        ("images{T}/road_{n}_0000.png", "labels{T}/road_{n}.png"),
        ("{s}/image_{n}/image.png", "{s}/image_{n}/mask.png"),
        ("{s}/scans [1]/{n}.png", "{s}/masks [1]/{n}.png"),
        ("{s}/images/été{n}.png", unicodedata.normalize("NFD", "{s}/masks/été{n}.png")),
    ],
)
def test_usual_layouts(tmp_path, image, mask):
    root = tmp_path / "test [masks]=é, 1"
    build(root, image, mask)
    assert opened(root) == SPLITS


def test_litter_is_passed_over(tmp_path):
    build(tmp_path)
    for name in (
        "train/images/._1.png",
        "train/images/Thumbs.db",
        "train/masks/desktop.ini",
        "train/masks/.DS_Store",
        "train/masks/1.png:Zone.Identifier",
        "train/masks/.ipynb_checkpoints/1-checkpoint.png",
        "train/images/@eaDir/1.png/SYNOPHOTO_THUMB_M.jpg",
        "__MACOSX/train/images/1.png",
        "preview.png",
        "train/overlays/1.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "train/images/loop").symlink_to(tmp_path)
    assert opened(tmp_path) == SPLITS


@pytest.mark.parametrize(
    ("name", "line", "encoding"),
    [
        ("{s}.txt", "{n}\n", "utf-8"),
        ("{s}.txt", "{n}.jpg\r\n\r\n", "utf-16"),
        ("ImageSets/Segmentation/{s}.txt", "{n}\n", "utf-8-sig"),
        ("splits/{s}_list.txt", "/other/pc/JPEGImages/{n}.jpg /other/pc/gt/{n}.png\n", "utf-8"),
        ("{s}.csv", '"D:\\my data\\JPEGImages\\{n}.jpg";"D:\\my data\\gt\\{n}.png"\r\n', "cp1252"),
    ],
)
def test_list_files(tmp_path, name, line, encoding):
    build(tmp_path, "JPEGImages/{n}.jpg", "gt/{n}.png")
    save(tmp_path, "JPEGImages/unlisted.jpg", None, 9)
    for split, members in SPLITS.items():
        path = tmp_path / name.format(s=split)
        path.parent.mkdir(parents=True, exist_ok=True)
        header = "image;mask\r\n" if path.suffix == ".csv" else ""
        path.write_bytes((header + "".join(line.format(n=n) for n in members)).encode(encoding))
    assert opened(tmp_path) == SPLITS


def test_a_validation_list_alone_leaves_the_rest_for_training(tmp_path):
    build(tmp_path, "images/{n}.png", "labels/{n}_P.png")
    (tmp_path / "valid.txt").write_text("4.png\n5.png\n")
    assert opened(tmp_path) == {"train": [1, 2, 3, 6, 10], "val": [4, 5]}


def test_lists_that_overlap_or_name_missing_files(tmp_path):
    build(tmp_path, "images/{n}.png", "masks/{n}.png")
    (tmp_path / "train.txt").write_text("1\n2\n77\n")
    (tmp_path / "val.txt").write_text("2\n3\n")
    with pytest.raises(UserError, match=r"(?s)lists '77'.*2\.png is in both"):
        opened(tmp_path)


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (3, 1), (10, 2)])
def test_a_flat_folder_gets_a_seeded_split(tmp_path, count, held_out):
    everything = list(range(1, count + 1))
    build(tmp_path / "a", "images/{n}.png", "masks/{n}.png", {"train": everything})
    build(tmp_path / "b", "photos/{n}.JPG", "labels/{n}_gt.tif", {"train": everything})
    splits = opened(tmp_path / "a")
    assert len(splits["val"]) == held_out
    assert sorted(splits["train"] + splits["val"]) == everything
    assert opened(tmp_path / "b") == splits
    assert any(opened(tmp_path / "a", split_seed=seed) != splits for seed in range(1, 9))


def test_unlabelled_test_images_are_no_split(tmp_path):
    build(tmp_path, splits={"train": [1, 2, 3]})
    save(tmp_path, "test/images/9.png", None, 9)
    (tmp_path / "train.csv").write_text("id,rle\nx,1 2\n")
    assert set(opened(tmp_path)) == {"train", "val"}


def test_a_flat_folder_among_other_things(tmp_path):
    build(tmp_path, "images/{n}.png", "masks/{n}.png", {"train": [1, 2, 3]})
    save(tmp_path, "test_images/1.png", "runs/segment/val/curve.png", 9)
    (tmp_path / "train.csv").write_text("img,rle_mask\n1,7 2\n2,9 4\n")
    splits = opened(tmp_path)
    assert sorted(splits["train"] + splits["val"]) == [1, 2]
    (tmp_path / "test.txt").touch()
    with pytest.raises(UserError, match=r"test\.txt .*'test' is empty"):
        opened(tmp_path)


def test_rival_folders_need_a_choice(tmp_path):
    build(tmp_path)
    build(tmp_path, mask="{s}/labels/{i}.png")
    with pytest.raises(UserError, match=r"data\.masks='masks/"):
        opened(tmp_path)
    assert opened(tmp_path, masks="masks") == SPLITS


def test_folders_can_be_named(tmp_path):
    build(tmp_path, "{s}_x/{n}.png", "{s}_y/{n}.png")
    with pytest.raises(UserError, match=r"Found no masks.*data\.masks=NAME"):
        opened(tmp_path)
    assert opened(tmp_path, images="*_x", masks="*_y") == SPLITS
    with pytest.raises(UserError, match="has no folder 'z'"):
        opened(tmp_path, masks="z")


def test_missing_partners_and_doubles_are_all_named(tmp_path):
    build(tmp_path, mask="{s}/masks/{n}_m.png")
    save(tmp_path, "train/images/no mask.png", "train/masks/no image.png", 7)
    with pytest.raises(UserError, match=r"(?s)2 problems.*no mask\.png has no mask.*has no image"):
        opened(tmp_path)
    assert opened(tmp_path, skip_unpaired=True) == SPLITS
    save(tmp_path, "val/images/4.jpg", None, 4)
    with pytest.raises(UserError, match=r"4\.png shares its name with .*4\.jpg"):
        opened(tmp_path, skip_unpaired=True)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_an_empty_split_is_refused(tmp_path, split):
    build(tmp_path)
    for path in (tmp_path / split).rglob("*.png"):
        path.unlink()
    with pytest.raises(UserError, match=f"'{split}' is empty"):
        opened(tmp_path)


def test_roots_without_enough_data(tmp_path):
    with pytest.raises(UserError, match=r"needs data\.root"):
        data.create("folder")
    with pytest.raises(UserError, match="does not exist"):
        opened(tmp_path / "absent")
    with pytest.raises(UserError, match="Found no images"):
        opened(tmp_path)
    save(tmp_path, "images/1.png", None, 1)
    (tmp_path / "coco.json").write_text("{}")
    with pytest.raises(UserError, match="export them as PNG masks"):
        opened(tmp_path)
    save(tmp_path, None, "masks/1.png", 1)
    with pytest.raises(UserError, match="one training pair"):
        opened(tmp_path)
