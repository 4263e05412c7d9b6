"""PASCAL VOC 2012 (Everingham et al.), and SBD's further training labels (Hariharan et al.)."""

import re
import zlib
from pathlib import Path

import numpy as np
from scipy.io.matlab import MatReadError, loadmat
from torchvision.datasets import SBDataset
from torchvision.datasets.voc import DATASET_YEAR_DICT

from unpoolx.data.download import Archive, obtain
from unpoolx.data.pairs import FilePairs, Pair, WithheldTest, first_of, images_in, read_codes
from unpoolx.data.roots import Layout
from unpoolx.data.source import Colour, MaskedImages
from unpoolx.errors import UserError
from unpoolx.registry import register

CLASS_NAMES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip
CODES = {index: index for index in range(len(CLASS_NAMES))}

LAYOUT = Layout(
    "VOC 2012",
    markers=("VOC2012", "JPEGImages"),  # the first picks the year in a VOCdevkit that has several
    description="JPEGImages/NAME.jpg\nSegmentationClass/NAME.png\n"
    "ImageSets/Segmentation/{train,val}.txt",
)
SBD_LAYOUT = Layout(
    "SBD",
    markers=("cls/*.mat",),
    description="img/NAME.jpg\ncls/NAME.mat\n{train,val}.txt",
    key="data.sbd_root",
)
ARCHIVE = Archive(DATASET_YEAR_DICT["2012"]["url"], DATASET_YEAR_DICT["2012"]["md5"])
SBD_ARCHIVE = Archive(SBDataset.url, SBDataset.md5)


def palette_colour(index: int) -> Colour:
    """VOC's palette deals an index's bits to red, green and blue in turn, from the top down."""
    red, green, blue = (
        sum((index >> (3 * place + channel) & 1) << (7 - place) for place in range(3))
        for channel in range(3)
    )
    return red, green, blue


def read_label(path: Path) -> np.ndarray:
    if path.suffix != ".mat":
        return read_codes(path)
    try:
        codes: np.ndarray = loadmat(path)["GTcls"][0]["Segmentation"][0]
    except (OSError, ValueError, TypeError, LookupError, MatReadError, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is not an SBD class label. Restore it.") from error
    return codes


def read_names(path: Path, layout: Layout) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split()
    except (OSError, UnicodeError) as error:
        raise layout.error(f"The list {path} is missing, or is not UTF-8 text.") from error


def named_pairs(
    names: list[str], images: Path, labels: Path, suffix: str, layout: Layout
) -> dict[str, Pair]:
    pairs = {name: (images / f"{name}.jpg", labels / f"{name}{suffix}") for name in names}
    if missing := [path for pair in pairs.values() for path in pair if not path.is_file()]:
        raise layout.error(f"The split needs {first_of(missing)}, which is missing.")
    return pairs


@register("data", "voc")
class VOC(WithheldTest):
    def __init__(
        self, root: str | None = None, sbd: bool = False, sbd_root: str | None = None
    ) -> None:
        if not isinstance(sbd, bool):
            raise UserError(
                f"data.sbd is true or false, not {sbd}. A folder goes in data.sbd_root."
            )
        if sbd_root is not None and not sbd:
            raise UserError("data.sbd_root is set, but SBD is off. Add data.sbd=true.")
        self.root, self.sbd, self.sbd_root = root, sbd, sbd_root
        self.class_names = list(CLASS_NAMES)
        self.class_colours = [palette_colour(index) for index in CODES]

    def open_split(self, name: str) -> MaskedImages:
        folder = self.folder()
        lists = folder / "ImageSets" / "Segmentation"
        names = read_names(lists / f"{name}.txt", LAYOUT)
        if not names:
            raise LAYOUT.error(f"The list {lists / name}.txt is empty.")
        pairs = named_pairs(
            names, folder / "JPEGImages", folder / "SegmentationClass", ".png", LAYOUT
        )
        if name == "train" and self.sbd:
            # SBD labels most of VOC's validation images too, in both of its own splits.
            taken = {*names, *read_names(lists / "val.txt", LAYOUT)}
            pairs |= {key: pair for key, pair in self.sbd_pairs(folder).items() if key not in taken}
        return FilePairs(list(pairs.values()), CODES, read_label)

    def folder(self) -> Path:
        folder = obtain(self.root, "voc", LAYOUT, [ARCHIVE])
        if (folder / "VOC2012").is_dir():
            return folder / "VOC2012"
        if re.fullmatch(r"VOC20(0\d|1[01])", folder.name):
            raise LAYOUT.error(f"{folder} is another year's set.")
        return folder

    def sbd_pairs(self, voc_folder: Path) -> dict[str, Pair]:
        root: str | Path | None = self.sbd_root
        converted = voc_folder / "SegmentationClassAug"  # SBD's labels as PNG, a common copy
        if root is None and converted.is_dir():
            names = list(images_in(converted, LAYOUT))
            return named_pairs(names, voc_folder / "JPEGImages", converted, ".png", LAYOUT)
        if root is None and self.root is not None:
            root = SBD_LAYOUT.search(self.root)
        folder = obtain(root, "sbd", SBD_LAYOUT, [SBD_ARCHIVE])
        train, val = (read_names(folder / file, SBD_LAYOUT) for file in ("train.txt", "val.txt"))
        return named_pairs(train + val, folder / "img", folder / "cls", ".mat", SBD_LAYOUT)
