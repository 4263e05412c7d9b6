"""Checks the scanned samples against the spec: every mask value is in a class, or is ignored."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unpoolx.data.folder.labels import Decoder, read_labels
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.scan import Sample, read_bands
from unpoolx.data.folder.spec import BLACK, REST, TRANSPARENT, Rotation, Spec, spell, typed
from unpoolx.data.parallel import in_parallel
from unpoolx.data.source import VOID

MIN_GAP = 16  # between two labels that are snapped to; JPEG's noise alone is about half of this
MAX_SHIFT, PATCH = 40, 5  # an even patch that is further from every label is a class of its own
_SMEARED = (
    "has smeared values between its labels, as JPEG and smoothing make. Export the masks again as "
    "PNG, or set data.snap=true to move each pixel to the nearest label."
)
_CLEAR = (
    "has both black and transparent pixels. Fill the transparent ones with their class, or leave "
    "them unscored with data.ignore=[transparent]."
)
_ROTATIONS = (
    "Set data.mask_rotation=upright if the masks match the photos as viewers show them, or "
    "data.mask_rotation=stored if they match the stored pixels."
)
_TABLE = "Give each class its value or colour in a class table"


def check_values(spec: Spec, samples: Sequence[Sample], hint: str, report: Report) -> None:
    """Afterwards `classes` has each mask's, and `smeared` marks the masks that need snapping."""
    decoder, snap = Decoder(spec), spec.masks.snap and spec.masks.format == "raster"
    for sample in samples:
        indices, path = {value: decoder.index_of(value) for value in sample.areas}, sample.pair.mask
        sample.classes = {index for index in indices.values() if index is not None}
        keys = {value.key(spec.masks.encoding) for value in indices if indices[value] is None}
        unknown = sorted(keys, key=lambda key: (isinstance(key, str), key))
        exact = indices and not unknown and REST not in decoder.lookup
        sample.smeared = (sample.smeared and not exact) or (snap and bool(unknown))
        if sample.smeared and not snap:
            report.problem(path, _SMEARED)
        elif unknown and not snap:
            fix = f"To leave such pixels unscored, set data.ignore=[{typed(unknown[0])}]."
            report.problem(path, f"holds the unknown {some(map(spell, unknown))}. {hint} {fix}")
        blacks = {value.label for value in indices if value.colour == BLACK}
        if len(blacks) > 1 and TRANSPARENT not in decoder.lookup:
            report.problem(path, _CLEAR)
    if not snap or not (smeared := [sample for sample in samples if sample.smeared]):
        return
    gaps = np.abs(decoder.targets[:, None] - decoder.targets).max(2, initial=0)
    if len(gaps) < 2 or (gaps < MIN_GAP).sum() > len(gaps):
        text = f"cannot be snapped: the labels are less than {MIN_GAP} levels apart."
        return report.problem(smeared[0].pair.mask, f"{text} {_TABLE}, or export it as PNG.")
    strays = in_parallel(lambda sample: _snap(sample, decoder), smeared, "Snapping")
    for sample, stray in zip(smeared, strays, strict=True):
        if stray:
            text = f"has an area of about {stray}, which is near no label. {_TABLE}"
            report.problem(sample.pair.mask, f"{text}, or remove this file if it is not a mask.")
    report.note(f"Masks snapped to the nearest label: {len(smeared):,}.")


def _snap(sample: Sample, decoder: Decoder) -> list[int] | None:
    """The colour of an even patch that is near no label, and that snapping would wipe out."""
    from scipy import ndimage  # slow to import, and rarely needed

    mask = read_labels(sample.pair, sample.size, decoder.how)
    colours, nearest = mask.colours(), decoder.nearest(mask)
    sample.classes = set(decoder.indices[nearest].tolist())
    far = np.abs(colours - decoder.targets[nearest]).max(1) > MAX_SHIFT
    if not (stray := ndimage.minimum_filter(mask.paint(far), PATCH)).any():
        return None
    channels = [mask.paint(channel.astype(np.int32)) for channel in colours.T]
    for channel in channels:
        stray &= ndimage.morphological_gradient(channel, PATCH) <= MIN_GAP
    return [int(channel[stray][0]) for channel in channels] if stray.any() else None


def settle_rotation(
    spec: Spec, samples: list[Sample], asked: Rotation | None, report: Report
) -> None:
    """Decide for masks that fit their EXIF-rotated photo both ways, and keep the set's habit."""
    turned = [sample for sample in samples if sample.orientation != 1]
    shown = {sample.rotation for sample in turned} - {None}
    habit = asked or (None if len(shown) > 1 else next(iter(shown), spec.masks.rotation))
    spec.masks.rotation, unclear = habit, [sample for sample in turned if not sample.rotation]
    text = "has an EXIF rotation, and its mask fits with and without it."
    for sample in unclear:
        sample.rotation = habit or "upright"  # as labelling tools show photos
        if shown and not habit:
            report.problem(sample.pair.image, f"{text} The others are of both kinds. {_ROTATIONS}")
    if unclear and not habit:
        report.note(f"Warning: {unclear[0].pair.image} {text} It is read upright. {_ROTATIONS}")


def check_annotated(spec: Spec, samples: Sequence[Sample], report: Report) -> None:
    """An image without a shape shows no object, or has not been labelled yet."""
    empty = [sample.pair.image for sample in samples if sample.pair.is_unannotated]
    if spec.masks.unannotated or not empty:
        return
    text = f"{len(empty):,} of {len(samples):,} images have no annotation: {some(empty, 3)}."
    if 2 * len(empty) > len(samples):
        text += "\n- If they are not labelled yet, set data.unannotated=skip"
        return report.problem(None, f"{text}\n- If they are empty, set data.unannotated=background")
    spec.masks.unannotated = "background"
    if spec.masks.format == "yolo":
        fix = "If they are not labelled yet, set data.skip_unpaired=true."
        report.note(f"Warning: {text} They are all background, as YOLO has it. {fix}")


def check_field_of_view(spec: Spec, samples: list[Sample], asked: bool, report: Report) -> None:
    """A camera's field of view is the same shape in every image, and labels are not."""
    few = samples[:: max(1, len(samples) // 4)][:4]
    kinds = {(len(each.areas), each.size, each.orientation) for each in few}
    if len(few) < 3 or kinds != {(2, few[0].size, 1)}:
        return
    codes = [read_labels(each.pair, each.size, spec.masks).codes for each in few]
    inside = np.stack([each != each[0, 0] for each in codes])
    if inside.all(0).mean() > 0.3 and inside.all(0).sum() > 0.95 * inside.any(0).sum():
        text = "is nearly the same in every image, as a camera's field of view is."
        text += " Name the right masks or polygons with data.masks."
        pixels = read_bands(few[0].pair, spec).pixels.mean(2)
        if not asked and pixels[~inside[0]].std() < pixels[inside[0]].std() / 3:  # blank outside
            return report.problem(few[0].pair.mask, text)
        report.note(f"Warning: {few[0].pair.mask} {text}")


def check_learnable(spec: Spec, parts: dict[str, list[Sample]], root: Path, report: Report) -> None:
    for number, (split, part) in enumerate(parts.items()):
        masks = Counter(index for sample in part for index in sample.classes)
        scored = [name for index, name in enumerate(spec.names) if masks[index]]
        if not scored:
            report.problem(root, f"has only ignored pixels in '{split}'. Label or score more.")
        elif len(scored) == 1 and number == 0:
            text = f"has only one scored class in '{split}' ('{scored[0]}'). Check the export."
            fix = " If the ignored pixels are a class, set data.ignore=[]." if masks[VOID] else ""
            report.problem(root, text + fix)
        elif scored == spec.names[:1]:
            report.note(f"Warning: '{split}' has only '{scored[0]}', so its scores say little.")
        elif split == "train" and (absent := [name for name in spec.names if name not in scored]):
            report.note(f"Warning: these classes are in no training mask: {some(absent, 8)}.")
