"""Generated data in the files and folders of each public set that a recipe reads."""

import numpy as np
from PIL import Image
from scipy.io import savemat


def _save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _photo(path):
    seed = list(path.name.encode())
    _save(path, np.random.default_rng(seed).integers(256, size=(48, 64, 3), dtype=np.uint8))


def _label(ground, thing, void):
    label = np.full((48, 64), ground, np.uint8)
    label[8:32, 8:32], label[-1] = thing, void
    return label


def camvid(root):
    for split in ("train", "val", "test"):
        for number in (1, 2):
            _photo(root / split / f"{split}_{number}.png")
            _save(root / f"{split}annot" / f"{split}_{number}.png", _label(0, number, 11))


def cityscapes(root):
    for split in ("train", "val"):
        name = f"{split}/ulm/{split}_000000_000019"
        _photo(root / f"leftImg8bit/{name}_leftImg8bit.png")
        _save(root / f"gtFine/{name}_gtFine_labelIds.png", _label(7, 26, 0))


def sunrgbd(root):
    for number in (1, 2, 10):
        _photo(root / f"SUNRGBD-train_images/img-{number:06}.jpg")
        _save(root / f"sunrgbd_train_test_labels/img-{5050 + number:06}.png", _label(1, 5, 0))


def voc(root):
    """With SBD beside it."""
    own, sbd = root / "VOCdevkit/VOC2012", root / "benchmark_RELEASE/dataset"
    for folder in (own / "ImageSets/Segmentation", sbd / "cls"):
        folder.mkdir(parents=True)
    for number, split in enumerate(("train", "val", "seg11valid"), 1):
        _photo(own / f"JPEGImages/{number}.jpg")
        _save(own / f"SegmentationClass/{number}.png", _label(0, number, 255))
        (own / f"ImageSets/Segmentation/{split}.txt").write_text(f"{number}\n")
    for number, split in enumerate(("train", "val"), 4):
        _photo(sbd / f"img/{number}.jpg")
        savemat(sbd / f"cls/{number}.mat", {"GTcls": {"Segmentation": _label(0, number, 0)}})
        (sbd / f"{split}.txt").write_text(f"{number}\n")


def mnist(root):
    count = 5100  # the recipes validate on 5,000, and take 100 labels
    images = np.random.default_rng(0).integers(256, size=(count, 28, 28), dtype=np.uint8)
    labels = (np.arange(count) % 10).astype(np.uint8)
    for kind, array in (("images", images), ("labels", labels)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (root / f"train-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())


def chairs(root):
    for model in range(2):
        for view in range(31):
            render = np.full((24, 24, 3), 255, np.uint8)
            render[4:20, 6 : 10 + view // 3] = 100 * model
            name = f"image_{view:03}_p020_t{round(view * 360 / 31):03}_r096.png"
            _save(root / f"chair{model}" / "renders" / name, render)


def furniture(root):
    for name, height in (("low", 1), ("tall", 3)):
        corners = f"v 0 0 0\nv 1 0 0\nv 0 {height} 0\nv 0 0 1\n"
        (root / f"{name}.obj").write_text(corners + "f 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n")


def crackforest(root, numbers):
    (root / "groundTruth").mkdir(parents=True)
    for number in numbers:
        _photo(root / "image" / f"{number:03}.jpg")
        label = {"groundTruth": {"Segmentation": _label(1, 2, 1)}}
        savemat(root / "groundTruth" / f"{number:03}.mat", label)
