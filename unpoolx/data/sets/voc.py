"""PASCAL VOC 2012 (Everingham et al.), and SBD's further training labels (Hariharan et al.)."""

import re
from pathlib import Path

import numpy as np
from torchvision.datasets import SBDataset

from unpoolx.data.download import Archive, obtain
from unpoolx.data.pairs import (
    FilePairs,
    Pair,
    WithheldTest,
    all_present,
    images_in,
    read_codes,
    read_matlab_codes,
)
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
FCN_LIST = "seg11valid.txt"
FCN_LAYOUT = Layout("FCN's validation list", (FCN_LIST,), f"ImageSets/Segmentation/{FCN_LIST}")
ARCHIVE = Archive(  # older releases of torchvision have the address from before it moved
    "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
    "6cd6e144f989b92b3379bac3b3de84fd",
)
SBD_ARCHIVE = Archive(SBDataset.url, SBDataset.md5)
FCN_ARCHIVE = Archive(
    f"https://raw.githubusercontent.com/shelhamer/fcn.berkeleyvision.org/master/data/pascal/{FCN_LIST}"
)
FCN_IMAGES = 736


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
    return read_matlab_codes(path, "GTcls", "an SBD class label")


def read_names(path: Path, layout: Layout) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split()
    except (OSError, UnicodeError) as error:
        raise layout.error(f"The list {path} is missing, or is not UTF-8 text.") from error


def named_pairs(
    names: list[str], images: Path, labels: Path, suffix: str, layout: Layout
) -> dict[str, Pair]:
    pairs = [(images / f"{name}.jpg", labels / f"{name}{suffix}") for name in names]
    return dict(zip(names, all_present(pairs, layout), strict=True))


def check_fcn_list(folder: Path) -> None:
    if (found := len(set(read_names(folder / FCN_LIST, FCN_LAYOUT)))) != FCN_IMAGES:
        raise UserError(f"it names {found} images, not {FCN_IMAGES}")


@register("data", "voc")
class VOC(WithheldTest):
    """`sbd="fcn"` is the FCN paper's split: SBD's train alone, and seg11valid for validation."""

    def __init__(
        self, root: str | None = None, sbd: bool | str = False, sbd_root: str | None = None
    ) -> None:
        if not isinstance(sbd, bool) and sbd != "fcn":
            raise UserError(
                f"data.sbd is true, false or fcn, not {sbd}. A folder goes in data.sbd_root."
            )
        if sbd_root is not None and not sbd:
            raise UserError("data.sbd_root is set, but SBD is off. Add data.sbd=true.")
        self.root, self.sbd, self.sbd_root = root, sbd, sbd_root
        if sbd == "fcn":
            self.note = f"val is the FCN paper's seg11valid. {self.note}"
        self.class_names = list(CLASS_NAMES)
        self.class_colours = [palette_colour(index) for index in CODES]

    def open_split(self, name: str) -> MaskedImages:
        folder = self.folder()
        lists = folder / "ImageSets" / "Segmentation"
        listed = lists / f"{name}.txt"
        if self.sbd == "fcn" and not (listed := lists / FCN_LIST).exists():
            listed = obtain(None, "fcn", FCN_LAYOUT, [FCN_ARCHIVE], check_fcn_list) / FCN_LIST
        if not (names := read_names(listed, LAYOUT)):
            raise LAYOUT.error(f"The list {listed} is empty.")
        if name == "train" and self.sbd == "fcn":
            pairs = self.sbd_pairs(["train"])
            return FilePairs([pairs[key] for key in pairs if key not in names], CODES, read_label)
        pairs = named_pairs(
            names, folder / "JPEGImages", folder / "SegmentationClass", ".png", LAYOUT
        )
        if name == "train" and self.sbd:
            # SBD labels most of VOC's validation images too, in both of its own splits.
            taken = {*names, *read_names(lists / "val.txt", LAYOUT)}
            added = self.added_pairs(folder)
            pairs |= {key: pair for key, pair in added.items() if key not in taken}
        return FilePairs(list(pairs.values()), CODES, read_label)

    def folder(self) -> Path:
        folder = obtain(self.root, "voc", LAYOUT, [ARCHIVE])
        if (folder / "VOC2012").is_dir():
            return folder / "VOC2012"
        if re.fullmatch(r"VOC20(0\d|1[01])", folder.name):
            raise LAYOUT.error(f"{folder} is another year's set.")
        return folder

    def added_pairs(self, voc_folder: Path) -> dict[str, Pair]:
        converted = voc_folder / "SegmentationClassAug"  # SBD's labels as PNG, a common copy
        if self.sbd_root is None and converted.is_dir():
            names = list(images_in(converted, LAYOUT))
            return named_pairs(names, voc_folder / "JPEGImages", converted, ".png", LAYOUT)
        return self.sbd_pairs(["train", "val"])

    def sbd_pairs(self, splits: list[str]) -> dict[str, Pair]:
        root: str | Path | None = self.sbd_root
        if root is None and self.root is not None:
            root = SBD_LAYOUT.search(self.root)
        folder = obtain(root, "sbd", SBD_LAYOUT, [SBD_ARCHIVE])
        names = [name for each in splits for name in read_names(folder / f"{each}.txt", SBD_LAYOUT)]
        return named_pairs(names, folder / "img", folder / "cls", ".mat", SBD_LAYOUT)
