"""Image and label files in pairs, as the public segmentation sets store them."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from unpoolx.data.images import IMAGE_SUFFIXES, open_image, opened, to_rgb
from unpoolx.data.roots import Layout, is_litter
from unpoolx.data.shared import ImageCache
from unpoolx.data.source import VOID, MaskedImages, SegmentationSource
from unpoolx.errors import UserError

Pair = tuple[Path, Path]  # an image and its label
Key = TypeVar("Key")


def read_codes(path: Path) -> np.ndarray:
    """The numbers in a grey or palette label image."""
    codes = np.asarray(open_image(path))
    if codes.ndim == 3:  # some editors save grey as RGB, or add an alpha channel
        colour = codes[..., :3] if codes.shape[2] >= 3 else codes[..., :1]
        if (colour != colour[..., :1]).any():
            raise UserError(
                f"{path} holds colours, where this set has class numbers. Use the set's original "
                "labels, or read colour labels with data=folder."
            )
        codes = codes[..., 0]
    return codes


def read_matlab_codes(path: Path, struct: str, kind: str) -> np.ndarray:
    """A label in the Berkeley format. `kind` says in an error what the file should be."""
    from scipy.io.matlab import MatReadError, loadmat

    try:
        codes: np.ndarray = loadmat(path)[struct][0]["Segmentation"][0]
    except (OSError, ValueError, TypeError, LookupError, MatReadError, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is not {kind}. Restore it.") from error
    return codes


class FilePairs(MaskedImages):
    """`classes` maps each number that a label may hold to a class index or `VOID`."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        classes: Mapping[int, int],
        read_label: Callable[[Path], np.ndarray] = read_codes,
    ) -> None:
        self.pairs, self.codes, self.read_label = list(pairs), list(classes), read_label
        self.table = np.full(257, -1, dtype=np.int16)  # the last entry stands for all outside 0-255
        self.table[VOID] = VOID
        self.table[list(classes)] = list(classes.values())

    def __len__(self) -> int:
        return len(self.pairs)

    def image_name(self, index: int) -> str:
        return self.pairs[index][0].name

    def image(self, index: int) -> Tensor:
        # These sets were labelled on the pixels as stored, whatever an EXIF tag says.
        path = self.pairs[index][0]
        return to_rgb(open_image(path), path)

    def mask(self, index: int) -> Tensor:
        image, label = self.pairs[index]
        codes = self.read_label(label)
        mask = self.table[codes if codes.dtype == np.uint8 else codes.astype(int).clip(-1, 256)]
        if mask.min() < 0:
            known = sorted(code for code in self.codes if code >= 0)
            runs = known[-1] - known[0] < len(known)
            allowed = f"run from {known[0]} to {known[-1]}" if runs else f"are {known}"
            raise UserError(
                f"{label} holds the value {codes[mask < 0][0]}, but this set's labels "
                f"{allowed}. Restore the original file."
            )
        with opened(image) as header:
            width, height = header.size
        if mask.shape != (height, width):
            raise UserError(
                f"{label} is {mask.shape[0]}x{mask.shape[1]}, but its image {image} is "
                f"{height}x{width}. Restore the original files."
            )
        return torch.from_numpy(mask.astype(np.uint8))


class CachedPairs(FilePairs):
    """For a split small enough to stay decoded: decoding can cost a third of an ENet step."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        classes: Mapping[int, int],
        size: tuple[int, int],
        read_label: Callable[[Path], np.ndarray] = read_codes,
    ) -> None:
        super().__init__(pairs, classes, read_label)
        self._images, self._masks = ImageCache(len(pairs), (3, *size)), ImageCache(len(pairs), size)

    def image(self, index: int) -> Tensor:
        return torch.from_numpy(self._images.get(index, lambda k: FilePairs.image(self, k).numpy()))

    def mask(self, index: int) -> Tensor:
        return torch.from_numpy(self._masks.get(index, lambda k: FilePairs.mask(self, k).numpy()))


class WithheldTest(SegmentationSource):
    """A benchmark whose test labels stay on its evaluation server."""

    splits = ("train", "val")
    note = "This set's test labels are not public. Scores are on val, which also chooses best.pt."

    def split(self, name: str) -> MaskedImages:
        if name == "test":
            raise UserError(
                "This set's test labels are not public, so its test split cannot be scored here. "
                "Use split=val, which papers also report."
            )
        return super().split(name)


def images_in(folder: Path, layout: Layout, pattern: str = "*") -> dict[str, Path]:
    """The image files that match a glob pattern, by stem, in order."""
    if not folder.is_dir():
        raise layout.error(f"The folder {folder} is missing.")
    files: dict[str, Path] = {}
    for path in sorted(folder.glob(pattern)):
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_litter(path):
            if path.stem in files:
                raise UserError(f"{files[path.stem]} and {path.name} share a name. Remove one.")
            files[path.stem] = path
    if not files:
        raise layout.error(f"The folder {folder} holds no images that match {pattern}.")
    return files


def pair_up(images: Mapping[Key, Path], labels: Mapping[Key, Path], layout: Layout) -> list[Pair]:
    """Match files by key. A file without a partner is an error, since scores would leave it out."""
    for files, others, partner in ((images, labels, "label"), (labels, images, "image")):
        if alone := [path for key, path in files.items() if key not in others]:
            raise layout.error(f"Found no {partner} for {first_of(alone)}.")
    return [(path, labels[key]) for key, path in images.items()]


def all_present(pairs: list[Pair], layout: Layout) -> list[Pair]:
    """For a fixed split, whose scores would be of something else if a file were left out."""
    if missing := [path for pair in pairs for path in pair if not path.is_file()]:
        raise layout.error(f"{first_of(missing)} is missing.")
    return pairs


def first_of(paths: Sequence[Path]) -> str:
    first, *others = paths
    return f"{first} (and {len(others)} more)" if others else str(first)
