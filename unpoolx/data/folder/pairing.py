"""Gives each image its masks, by what the wildcards of their patterns matched."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from unpoolx.data.folder.findings import Findings
from unpoolx.data.folder.layout import File, fold, role_named, shared_length, split_of_folder
from unpoolx.data.folder.patterns import Match

Key = tuple[str, str, str]  # the folders that images and masks share, the name, and the split


class Drawing(Protocol):
    """Labels that name their classes, as polygons do, in place of mask values."""

    @property
    def names(self) -> Sequence[str]: ...

    def draw(self, size: tuple[int, int], page: int) -> np.ndarray:
        """Indices into `names`, and -1 for background. `size` is the image's width and height."""


class Pair(NamedTuple):
    image: Path
    mask: Path
    name: str  # the same wherever the set is moved, and in whatever format its files are
    layers: tuple[tuple[Path, str | None], ...] = ()  # several masks, or some with a {class}
    drawing: Drawing | None = None
    values: tuple[int, ...] = ()  # the mask value of each of the drawing's names
    page: int | None = None  # in a stack

    @property
    def title(self) -> str:
        return self.image.name if self.page is None else f"{self.image.name}#{self.page}"


class Pairing(NamedTuple):
    pairs: dict[File, Pair]  # by image
    lone_images: list[File]
    lone_masks: list[File]


def pair_up(images: list[Match], masks: list[list[Match]], findings: Findings) -> Pairing:
    """`masks` has a list for each alternative. A mask goes with the first that finds an image."""
    every_mask = [mask.file for matches in masks for mask in matches]
    sides = [image.file for image in images], every_mask
    ours, theirs = ({fold(name) for file in side for name in file.folders} for side in sides)
    shared = {name for name in ours & theirs if not (name.isalpha() and split_of_folder(name))}
    paths = [*{file.folders for side in sides for file in side}] or [()]
    shared -= {fold(name) for name in paths[0][: shared_length(paths)] if role_named(name)}
    # Where only one side has splits, they serve both.
    by_split = not any(
        all(file.split for file in one) and not any(file.split for file in other)
        for one, other in (sides, sides[::-1])
    )
    found: dict[File, dict[Path, Match]] = defaultdict(dict)
    keys: dict[File, Key] = {}
    used: set[Path] = set()
    for matches in masks:
        if not (matches := [mask for mask in matches if mask.file.path not in used]):
            continue
        image_keys, mask_keys = _best_keys(images, matches, shared, by_split)
        wanted = {key for key, _ in mask_keys}
        first_image, first_mask = _firsts(findings, False), _firsts(findings, True)
        image_at = {
            key: first_image(key, image.file)
            for key, image in zip(image_keys, images, strict=True)
            if key in wanted
        }
        for (key, surplus), mask in zip(mask_keys, matches, strict=True):
            if key in image_at and first_mask((key, surplus), mask.file) is mask.file:
                found[image_at[key]][mask.file.path] = mask
                keys.setdefault(image_at[key], key)
        used.update(
            m.file.path for (k, _), m in zip(mask_keys, matches, strict=True) if k in image_at
        )
        used.update(i.file.path for k, i in zip(image_keys, images, strict=True) if k in image_at)
    pairs = {}
    for image in sorted(found, key=keys.__getitem__):
        layers = tuple((path, mask.label) for path, mask in sorted(found[image].items()))
        path, label = layers[0]
        name = "/".join(filter(None, keys[image][:2]))
        pairs[image._replace(split=image.split or found[image][path].file.split)] = Pair(
            image.path, path, name, layers if label or len(layers) > 1 else ()
        )
    lone = ([file for file in dict.fromkeys(side) if file.path not in used] for side in sides)
    return Pairing(pairs, *lone)


def _firsts(findings: Findings, masks: bool) -> Callable[[object, File], File]:
    """A function that gives the first file of a key, and reports later ones."""
    seen: dict[object, File] = {}

    def first(key: object, file: File) -> File:
        if (earlier := seen.setdefault(key, file)) is not file:
            fix = "Remove or rename one of them."
            if masks and file.folders != earlier.folders:
                fix += " If each folder is a class, say so, as in data.masks='masks/{class}/*.png'."
            findings.problem(file.path, f"shares its name with {earlier.path}. {fix}")
        return earlier

    return first


def _best_keys(
    images: list[Match], masks: list[Match], shared: set[str], by_split: bool
) -> tuple[list[Key], list[tuple[Key, object]]]:
    """The keys that pair the most files. A mask's comes with what its other wildcards matched."""

    def key(match: Match, columns: tuple[int, ...], detail: int, unpadded: bool) -> Key:
        name = "/".join(match.keys[column] for column in columns if column < len(match.keys))
        name = re.sub(r"(?<!\d)0+(?=\d)", "", name) if unpadded else name
        folders = map(fold, match.file.folders) if detail else ()
        place = "/".join(folder for folder in folders if folder in shared)
        return place, name if detail > 1 else name.casefold(), by_split * (match.file.split or "")

    widths = [max((len(match.keys) for match in side), default=0) for side in (images, masks)]
    choices = [combinations(range(width), min(widths)) for width in widths]
    best: tuple[tuple[bool, int], list[Key], list[tuple[Key, object]]] = (False, -1), [], []
    for unpadded, ours, theirs in product((False, True), choices[0], choices[1]):
        surplus = [column for column in range(widths[1]) if column not in theirs]
        for detail in range(3):  # folders, then letter case, count only where names would clash
            image_keys = [key(image, ours, detail, unpadded) for image in images]
            mask_keys: list[tuple[Key, object]] = [
                (
                    key(mask, theirs, detail, unpadded),
                    (mask.label, *(mask.keys[c] for c in surplus)),
                )
                for mask in masks
            ]
            if unique := len(set(image_keys)) == len(images) and len(set(mask_keys)) == len(masks):
                break
        paired = len(set(image_keys).intersection(key for key, _ in mask_keys))
        if (unique and paired > 0, paired) > best[0]:
            best = (unique and paired > 0, paired), image_keys, mask_keys
        if unique and paired == min(len(images), len(masks)):
            break
    return best[1], best[2]
