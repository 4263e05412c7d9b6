"""SUN RGB-D (Song, Lichtenberg and Xiao) without depth: 37 classes, from Ankur Handa's archives."""

import re
from dataclasses import replace
from pathlib import Path

from unpoolx.checks import check_whole
from unpoolx.data.download import Archive, obtain
from unpoolx.data.pairs import FilePairs, Pair, images_in, pair_up
from unpoolx.data.roots import Layout
from unpoolx.data.sets.voc import palette_colour
from unpoolx.data.source import VOID, MaskedImages, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.registry import register

CLASS_NAMES = (
    "wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf",
    "picture", "counter", "blinds", "desk", "shelves", "curtain", "dresser", "pillow", "mirror",
    "floor mat", "clothes", "ceiling", "books", "fridge", "tv", "paper", "towel", "shower curtain",
    "box", "whiteboard", "person", "night stand", "toilet", "sink", "lamp", "bathtub", "bag",
)  # fmt: skip
CODES = {0: VOID} | {index + 1: index for index in range(len(CLASS_NAMES))}

# Each split numbers its images from 1. The labels run on: first the test set's, then training's.
IMAGES = {"test": 5050, "train": 5285}
IMAGE_FOLDERS = {split: f"SUNRGBD-{split}_images" for split in IMAGES}
LABEL_FOLDER = "sunrgbd_train_test_labels"

LAYOUT = Layout(
    "SUN RGB-D",
    markers=tuple(IMAGE_FOLDERS.values()),
    description="SUNRGBD-{train,test}_images/img-NNNNNN.jpg\n" + f"{LABEL_FOLDER}/img-NNNNNN.png",
)
ARCHIVES = [
    *(
        Archive(f"http://www.doc.ic.ac.uk/~ahanda/{folder}.tgz", into=folder)
        for folder in IMAGE_FOLDERS.values()
    ),
    Archive(
        f"https://raw.githubusercontent.com/ankurhanda/sunrgbd-meta-data/master/{LABEL_FOLDER}.tar.gz",
        into=LABEL_FOLDER,
    ),
]


def numbered(folder: Path) -> dict[int, Path]:
    """The files img-NNNNNN by number. An archiver may have wrapped them in one more folder."""
    inner = replace(LAYOUT, markers=("img-*",)).search(folder) or folder
    files = images_in(inner, LAYOUT, "img-*")
    for stem, path in files.items():
        if not re.fullmatch("img-[0-9]{6}", stem):
            raise LAYOUT.error(f"{path} is not one of the set's files.")
    return {int(stem.removeprefix("img-")): path for stem, path in files.items()}


def list_pairs(folder: Path, split: str) -> dict[int, Pair]:
    before = IMAGES["test"] if split == "train" else 0
    labels = {
        number - before: path
        for number, path in numbered(folder / LABEL_FOLDER).items()
        if 1 <= number - before <= IMAGES[split]
    }
    images = numbered(folder / IMAGE_FOLDERS[split])
    return dict(zip(images, pair_up(images, labels, LAYOUT), strict=True))


def check_download(folder: Path) -> None:
    """No sums are published, so count the files."""
    for split, expected in IMAGES.items():
        if (found := len(list_pairs(folder, split))) != expected:
            raise UserError(f"it has {found} {split} images, not {expected}")


@register("data", "sunrgbd")
class SunRGBD(SegmentationSource):
    """The set has no validation split, so "val" is one in `val_every` of its training images."""

    def __init__(self, root: str | None = None, val_every: int = 10) -> None:
        check_whole("data.val_every", val_every, 2, IMAGES["train"])
        self.note = (
            f"SUN RGB-D has no validation split: val is 1 in {val_every} of its training images, "
            "which are not trained on."
        )
        self.root, self.val_every = root, val_every
        self.class_names = list(CLASS_NAMES)
        self.class_colours = [palette_colour(index + 1) for index in range(len(CLASS_NAMES))]

    def open_split(self, name: str) -> MaskedImages:
        folder = obtain(self.root, "sunrgbd", LAYOUT, ARCHIVES, check_download)
        if name == "test":
            return FilePairs(list(list_pairs(folder, name).values()), CODES)
        pairs = [
            pair
            for number, pair in list_pairs(folder, "train").items()
            if (number % self.val_every == 0) == (name == "val")
        ]
        if not pairs:
            raise UserError(
                f"data.val_every={self.val_every} leaves the {name} split of {folder} empty. "
                "Change it, or restore the missing training images."
            )
        return FilePairs(pairs, CODES)
