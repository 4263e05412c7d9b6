"""Another tool's masks in place of a model's, for `eval predictions=`."""

from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unpoolx.data.folder.dataset import FolderSplit
from unpoolx.data.folder.masks import Mask, Value, read_mask
from unpoolx.data.folder.spec import hex_colour
from unpoolx.data.formats.nifti import grids_differ
from unpoolx.data.formats.rasters import describe
from unpoolx.data.source import VOID, MaskedImages, Origin, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.prediction.inputs import STILL_SUFFIXES, find_images, suffix_of
from unpoolx.prediction.renderer import OVERLAYS, PROBABILITIES, UNCERTAINTY
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Tensors

ENCODINGS = ("auto", "indices", "values")

Encoding = Callable[[Value], int | None]


class GivenMasks(Segmentation):
    """Every file is checked here, before any is scored."""

    def __init__(
        self, source: SegmentationSource, folder: Path, split: str, encoding: str, **options: Any
    ) -> None:
        super().__init__(source, **options)
        images = source.split(split)
        self.origins = [images.origin(index) for index in range(len(images))]
        self.files = _paired(self.origins, folder)
        whole = source.whole_split(split)
        if isinstance(whole, FolderSplit) and whole.spec.masks.same_grid:
            for file, origin in dict(zip(self.files, self.origins, strict=True)).items():
                if grids_differ(whole.root / origin.image, file):
                    raise UserError(
                        f"{file} has other axes, spacing or origin than {origin.image}. Resample "
                        "it onto the image, and save it with the image's header."
                    )
        found: dict[Value, Path] = {}
        for index in range(len(images)):
            found = dict.fromkeys(self._scored_values(images, index), self.files[index]) | found
        self.classes = _classes(found, _encodings(source, split), encoding)

    def _read(self, index: int) -> Mask:
        file, page = self.files[index], self.origins[index].page
        if (page or 0) >= (pages := describe(file).pages) or (page is None and pages > 1):
            raise UserError(f"{file} has {pages} pages, unlike {self.origins[index].image}.")
        return read_mask(file, page)

    def _scored_values(self, images: MaskedImages, index: int) -> list[Value]:
        mask, truth = self._read(index), images.mask(index).numpy()
        if mask.codes.shape != truth.shape:
            sizes = ("{}x{}".format(*each.shape) for each in (mask.codes, truth))
            raise UserError("{} is {}, but the true mask is {}.".format(self.files[index], *sizes))
        is_scored = np.isin(mask.distinct, mask.codes[truth != VOID])
        return [value for value, counts in zip(mask.values(), is_scored, strict=True) if counts]

    def evaluation_sample(self, split: str, index: int) -> Tensors:
        mask = self._read(index)
        classes = np.array([self.classes.get(value, 0) for value in mask.values()], np.uint8)
        return super().evaluation_sample(split, index) | {
            "given": torch.tensor(mask.paint(classes))
        }

    def predict(self, model: nn.Module, batch: Tensors) -> tuple[Tensor, None]:
        return batch["given"], None

    def excerpt(self, sample: Tensors) -> Tensors:
        given = super().excerpt(sample | {"mask": sample["given"]})["mask"]
        return super().excerpt(sample) | {"given": given}


def _stem(path: PurePath) -> str:
    return path.name[: len(path.name) - len(suffix_of(Path(path)))]


def _paired(origins: list[Origin], folder: Path) -> list[Path]:
    """Each image's file, which is named after it or after its true mask."""
    if not folder.is_dir():
        raise UserError(f"predictions= must be a folder of masks, and {folder} is none.")
    by_stem: dict[str, list[Path]] = {}
    for file in find_images(str(folder), STILL_SUFFIXES).files:
        if file.relative_to(folder).parts[0] not in (OVERLAYS, UNCERTAINTY, PROBABILITIES):
            by_stem.setdefault(_stem(file), []).append(file)
    owners: dict[Path, str] = {}
    files = []
    for origin in origins:
        image = PurePath(origin.image)
        stems = {_stem(image), image.name, _stem(PurePath(origin.mask or image))}
        files.append(_nearest(image, [f for stem in stems for f in by_stem.get(stem, ())], folder))
        if (owner := owners.setdefault(files[-1], origin.image)) != origin.image:
            raise UserError(f"{files[-1]} fits both {owner} and {image}. Mirror their folders.")
    return files


def _nearest(image: PurePath, files: list[Path], folder: Path) -> Path:
    """Of namesakes, the one that shares most folder names with the image."""
    if not files:
        raise UserError(f"{folder} has no mask for {image}, such as {_stem(image)}.png.")
    shared = {f: len({*f.relative_to(folder).parent.parts} & {*image.parent.parts}) for f in files}
    first, *others = (file for file in sorted(files) if shared[file] == max(shared.values()))
    if others:
        raise UserError(f"Both {first} and {others[0]} could be the mask of {image}. Keep one.")
    return first


def _encodings(source: SegmentationSource, split: str) -> dict[str, Encoding]:
    count, images = len(source.class_names), source.whole_split(split)
    colours = {hex_colour(each): k for k, each in enumerate(source.class_colours)}
    if count == 2:
        background = source.background_class or 0
        colours |= {"#000000": background, "#ffffff": 1 - background}

    def index(value: Value) -> int | None:
        number = value.grey if value.entry is None else value.entry
        return number if number is not None and 0 <= number < count else None

    def as_shown(value: Value) -> int | None:
        own = images.decoder.index_of(value) if isinstance(images, FolderSplit) else None
        return colours.get(str(value.colour)) if own is None else None if own == VOID else own

    return {"indices": index, "values": as_shown}


def _classes(found: dict[Value, Path], known: dict[str, Encoding], wanted: str) -> dict[Value, int]:
    """One encoding must fit all files."""
    readings = [
        {value: encoding(value) for value in found}
        for name, encoding in known.items()
        if wanted in ("auto", name)
    ]
    unknown = [[value for value, k in each.items() if k is None] for each in readings]
    fitting: list[Any] = [each for each, left in zip(readings, unknown, strict=True) if not left]
    if not fitting:
        value = min(unknown, key=len)[0]
        shown = next(each for each in (value.entry, value.grey, value.colour) if each is not None)
        raise UserError(
            f"{found[value]} holds the value {shown}, which is no class. All predictions must hold "
            "class indices from 0, or all the values of the true masks."
        )
    if fitting[0] != fitting[-1]:
        value = next(value for value in found if fitting[0][value] != fitting[-1][value])
        raise UserError(
            f"{found[value]} may hold class indices from 0, or the values of the true masks, and "
            "these differ. Say which: encoding=indices or encoding=values."
        )
    return fitting[0]
