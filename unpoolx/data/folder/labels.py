"""Reads a pair's labels in any format, and turns them into class indices by the spec."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from unpoolx.data.folder import shapes
from unpoolx.data.folder.masks import CLEAR, MAX_VALUES, PACK, Mask, Value, read_mask
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.shapes import Shape, Size
from unpoolx.data.folder.spec import COLOUR, REST, TRANSPARENT, UNSCORED, Masks, Spec, channels_of
from unpoolx.data.formats.rasters import read_page
from unpoolx.data.source import VOID
from unpoolx.errors import UserError

HIDDEN = 0.1  # a shape with no more than this share of it left is drawn on top


def read_labels(pair: Pair, size: Size, how: Masks) -> Mask:
    """`size` is the upright image's, for polygons that do not state one."""
    if how.has_shapes:
        return _polygons(pair, size, how)
    if how.format == "channels":
        page = read_page(pair.mask, pair.page or 0, codes=True)
        names = page.band_names or [f"channel {k + 1}" for k in range(page.pixels.shape[2])]
        masks = [Mask("grey", band) for band in np.moveaxis(page.pixels, 2, 0)]
        return _one_class_each([pair.mask] * len(masks), masks, list(names), how)
    paths = [path for path, _ in pair.layers] or [pair.mask]
    masks = [read_mask(path, pair.page, how.alpha) for path in paths]
    for path, mask in zip(paths, masks, strict=True):
        if mask.codes.shape != masks[0].codes.shape:
            raise UserError(f"{path} and {paths[0]} differ in size. Export them again.")
    if how.format == "per_class":
        return _one_class_each(paths, masks, [str(label) for _, label in pair.layers], how)
    mask = masks[0] if len(masks) == 1 else _merged(pair, masks)
    if how.format != "per_file_names":
        return mask
    numbers = [value.grey if value.entry is None else value.entry for value in mask.values()]
    if unknown := [number for number in numbers if number not in pair.names and number != 255]:
        cause = "colours" if None in unknown else f"the value {unknown[0]}"
        raise UserError(f"{pair.mask} holds {cause}, which its {how.names} does not name.")
    labels = [pair.names.get(number or 0, UNSCORED) for number in numbers]
    return Mask("named", mask.paint(np.arange(len(labels), dtype=np.int16) + 1), labels=labels)


def _merged(pair: Pair, masks: list[Mask]) -> Mask:
    first, merged = masks[0], np.zeros(masks[0].codes.shape, np.int64)
    styles = {(mask.kind, mask.palette is None or mask.palette.tobytes()) for mask in masks}
    alike = len(styles) == 1
    for mask in masks:
        codes = mask.codes if alike else mask.paint(mask.colours() @ PACK)
        drawn = (codes != 0) & (codes != CLEAR)
        if not mask.lossy and (drawn & (merged != 0) & (merged != codes)).any():
            raise UserError(
                f"{pair.mask} and another mask of {pair.image.name} give a pixel two labels, so "
                "they cannot be merged. Choose one kind of mask with data.masks."
            )
        merged = np.where(drawn, np.maximum(codes, merged) if mask.lossy else codes, merged)
    return replace(first, codes=merged) if alike else Mask("rgb", merged, lossy=first.lossy)


def _one_class_each(paths: list[Path], masks: list[Mask], labels: list[str], how: Masks) -> Mask:
    regions, allows_levels = [], how.snap or how.encoding.get("named") == "binary"
    for path, mask, label in zip(paths, masks, labels, strict=True):
        levels = mask.distinct if mask.kind == "scaled" else np.abs(mask.colours()).max(1)
        if len(set(levels.tolist()) - {0}) > 1 and not allows_levels:
            raise UserError(
                f"{path} has several values for '{label}'. Set data.snap=true if its edges are "
                "soft, or data.encoding=binary if all but 0 is the class."
            )
        threshold = 127 if how.snap and levels.max() > 1 else 0
        regions.append((label, np.flatnonzero(mask.paint(levels > threshold))))
    # The largest first, or an organ would cover the lesion in it.
    regions.sort(key=lambda region: (-len(region[1]), region[0]))
    return _painted(masks[0].codes.shape[::-1], regions)


def _painted(size: tuple[int, ...], drawn: list[Shape]) -> Mask:
    labels, codes = list(dict(drawn)), np.zeros(size[0] * size[1], np.int16)
    for label, pixels in drawn:
        codes[pixels] = 1 + labels.index(label)
    return Mask("named", codes.reshape(size[::-1]), labels=labels)


def _polygons(pair: Pair, size: Size, how: Masks) -> Mask:
    keep = how.shapes == "visible"
    if len(pair.layers) > 1:
        raise UserError(f"{pair.mask} and {pair.layers[-1][0]} label one image. Keep one.")
    if pair.coco:
        size, drawn = shapes.coco_shapes(pair.mask, pair.coco, size, keep)
    elif how.format == "labelme":
        size, drawn = shapes.labelme_shapes(pair.mask, size)
    else:
        drawn = shapes.yolo_shapes(pair.mask, size, keep) if pair.mask != pair.image else []
        if unnamed := [label for label, _ in drawn if pair.names and int(label) not in pair.names]:
            raise UserError(
                f"{pair.mask} has the class number {unnamed[0]}, which {how.names} lacks."
            )
        drawn = [(pair.names.get(int(label), label), pixels) for label, pixels in drawn]
    mask = _painted(size, drawn)
    if keep and (hidden := _hidden(mask, drawn, HIDDEN)):
        mask = _painted(size, drawn + sorted(hidden, key=lambda shape: -len(shape[1])))
        if lost := _hidden(mask, drawn, 0):
            raise UserError(
                f"{pair.mask} has a '{lost[0][0]}' in {pair.image.name} that other shapes cover, "
                "or that lies outside it. Correct it, or give a spec's masks 'shapes: as_listed'."
            )
    return mask


def _hidden(mask: Mask, drawn: list[Shape], share: float) -> list[Shape]:
    codes, code_of = mask.codes.ravel(), {label: k for k, label in enumerate(mask.labels, 1)}
    return [(x, at) for x, at in drawn if (codes[at] == code_of[x]).sum() <= share * len(at)]


class Decoder:
    """A spec's meaning of mask values."""

    def __init__(self, spec: Spec) -> None:
        self.how, self.lookup = spec.masks, spec.lookup()
        known = {0: 0, 255: 1} if REST in self.lookup else self.lookup
        colours = {channels_of(str(k)): i for k, i in known.items() if COLOUR.fullmatch(str(k))}
        greys = {(k, k, k): i for k, i in known.items() if isinstance(k, int)}
        targets = colours if len(set(colours.values()) - {VOID}) > 1 else greys
        self.targets = np.array(list(targets)).reshape(-1, 3)  # for snapping: the labels as RGB
        self.indices = np.array(list(targets.values()), np.uint8)

    def index_of(self, value: Value) -> int | None:
        if value.label == TRANSPARENT and TRANSPARENT in self.lookup:
            return self.lookup[TRANSPARENT]
        return self.lookup.get(value.key(self.how.encoding), self.lookup.get(REST))

    def nearest(self, mask: Mask) -> np.ndarray:
        """For each of the mask's distinct codes, the row of `targets` that is nearest to it."""
        colours = mask.colours()
        distances = [np.square(colours - each, dtype=float).sum(1) for each in self.targets]
        return np.argmin(distances, 0)

    def decode(self, pair: Pair, size: Size, snap: bool, count: int) -> np.ndarray:
        """Class indices or `VOID`, uint8, H x W. When it was checked, it had `count` values."""
        mask = read_labels(pair, size, self.how)
        if snap:
            return mask.paint(self.indices[self.nearest(mask)])
        is_photo = len(mask.distinct) > max(MAX_VALUES, count)
        if is_photo or None in (found := [*map(self.index_of, mask.values())]):
            raise UserError(
                f"{pair.mask} has changed since it was checked. Start or resume the run."
            )
        return mask.paint(np.array(found, np.uint8))
