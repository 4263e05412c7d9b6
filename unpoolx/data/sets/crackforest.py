"""CrackForest (Shi, Cui, Qi, Meng and Chen): photos of road surfaces, with their cracks marked."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from unpoolx.checks import check_whole
from unpoolx.data.download import Archive, obtain, require_labels
from unpoolx.data.pairs import CachedPairs, FilePairs, Pair, all_present, read_matlab_codes
from unpoolx.data.roots import Layout
from unpoolx.data.source import MaskedImages, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.registry import register

CLASSES = {"road": (0, 0, 0), "crack": (255, 64, 0)}
# The labels number regions: 3 is road that a crack encloses, and 4 a second crack.
CODES = {1: 0, 2: 1, 3: 0, 4: 1}
SIZE = (320, 480)

LABELLED = range(1, 119)
MISLABELLED = 42  # its label is of another photo
_NUMBERS = [number for number in LABELLED if number != MISLABELLED]
SPLITS = {
    "train": [number for number in _NUMBERS if number % 5 not in (0, 3)],
    "val": [number for number in _NUMBERS if number % 5 == 3],
    "test": [number for number in _NUMBERS if number % 5 == 0],
}

LAYOUT = Layout(
    "CrackForest",
    markers=("groundTruth/[01][0-9][0-9].mat",),
    description="image/{001..118}.jpg\ngroundTruth/{001..118}.mat",
)
ARCHIVE = Archive(
    "https://github.com/cuilimeng/CrackForest-dataset/archive/"
    "ed57c2d96754e6c7d105805cd29aeeb3a799f267.zip"
)
LABELS_SHA256 = "dba6026b93db6042307f436b3a7d172e9c2181d202e6a8502ab5a846c17399e1"


def read_label(path: Path) -> np.ndarray:
    return read_matlab_codes(path, "groundTruth", "a CrackForest label")


def list_pairs(folder: Path, numbers: Iterable[int]) -> list[Pair]:
    pairs = [(folder / f"image/{n:03}.jpg", folder / f"groundTruth/{n:03}.mat") for n in numbers]
    return all_present(pairs, LAYOUT)


def check_download(folder: Path) -> None:
    require_labels(list_pairs(folder, LABELLED), LABELS_SHA256)


@register("data", "crackforest")
class CrackForest(SegmentationSource):
    note = "CrackForest has no official split, so scores compare only with others on this one."

    def __init__(self, root: str | None = None, folds: int | None = None, fold: int = 0) -> None:
        self.root, self.numbers = root, SPLITS
        if folds is not None:
            pooled = sorted(SPLITS["train"] + SPLITS["val"])
            check_whole("data.folds", folds, 2, len(pooled))
            check_whole("data.fold", fold, 0, folds - 1)
            val = pooled[fold::folds]
            self.numbers = SPLITS | {"train": [n for n in pooled if n not in val], "val": val}
        elif fold:
            raise UserError("data.fold needs data.folds, as in data.folds=5 data.fold=0.")
        self.class_names, self.class_colours = list(CLASSES), list(CLASSES.values())

    def open_split(self, name: str) -> MaskedImages:
        folder = obtain(self.root, "crackforest", LAYOUT, [ARCHIVE], check_download)
        pairs = list_pairs(folder, self.numbers[name])
        if name == "train":
            return CachedPairs(pairs, CODES, SIZE, read_label)
        return FilePairs(pairs, CODES, read_label)
