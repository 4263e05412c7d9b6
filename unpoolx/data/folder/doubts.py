"""Masks that would be read without an error, but hardly as their maker meant."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from unpoolx.data.folder.encodings import Encodings, Key, key_of
from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.holdout import Parts
from unpoolx.data.folder.labels import Labels, spell
from unpoolx.data.folder.layout import SPLITS
from unpoolx.data.folder.masks import BLACK, WHITE, read_labels
from unpoolx.data.folder.options import Options
from unpoolx.data.folder.survey import Sample
from unpoolx.data.folder.tables import FIRST_CLASS, Table
from unpoolx.data.source import VOID
from unpoolx.errors import UserError

OBJECT_VALUES = {1, 255, 65535}  # in binary masks
MANY_CLASSES = 12


def _keys(sample: Sample, encodings: Encodings) -> set[Key]:
    return {key_of(shade, encodings) for shade in sample.shades}


def are_even(keys: Collection[Key]) -> bool:
    """Even steps, as in 0, 128, 255, are shades of grey."""
    steps = np.diff(sorted(key for key in keys if isinstance(key, int)))
    return len(steps) == len(keys) - 1 and bool(np.ptp(steps) <= 3)


def check_binary_styles(
    samples: Sequence[Sample], encodings: Encodings, settled: set[Key], findings: Findings
) -> None:
    """0/1 masks beside 0/255 masks look just like two classes and void, and 255 would be lost."""
    examples: dict[Key, Sample] = {}
    for sample in samples:
        keys = _keys(sample, encodings)
        if len(keys - {0}) > 1 or not keys - {0} <= OBJECT_VALUES:
            return
        if len(keys) == 2:
            examples.setdefault(max(keys), sample)
    if len(examples) > 1 and max(examples) not in settled:
        low, high = min(examples), max(examples)
        findings.problem(
            examples[high].pair.mask,
            f"holds 0 and {high}, but {examples[low].pair.mask} holds 0 and {low}. Set "
            f"data.encoding=binary if both mark the object, or data.ignore=[{high}] if {high} "
            "marks pixels without a label.",
        )


def stray_values(
    samples: Sequence[Sample],
    encodings: Encodings,
    settled: set[Key],
    options: Options,
    findings: Findings,
) -> set[Key]:
    """Specks among greys in even steps from 0 to 255. As a class, they leave 255 unscored."""
    solid: Counter[Key] = Counter()
    specks: dict[Key, list[Sample]] = {}
    for sample in samples:
        solid.update({key_of(s, encodings) for s in sample.shades.difference(sample.specks)})
        for shade in sample.specks:
            specks.setdefault(key_of(shade, encodings), []).append(sample)
    zero, top = (BLACK, WHITE) if WHITE in solid else (0, 65535 if 65535 in solid else 255)
    strays = specks.keys() - {zero, top} - options.ignored_keys()
    labels = solid.keys() - options.ignored_keys()
    if labels != {zero, top}:
        strays -= labels
        if not {0, top} < labels or not are_even(labels) or are_even(labels | strays):
            return set()
    if top in settled:
        return set()
    for key in sorted(strays, key=str) if not options.snap else ():
        for sample in specks[key]:
            findings.problem(
                sample.pair.mask,
                f"has a few stray pixels of {spell(key)}, among masks of "
                f"{some(map(spell, sorted(labels)))}. Correct them, or set data.snap=true to give "
                "them the nearest of those. If they are a class, and "
                f"{spell(top)} marks pixels without a label, set "
                f"data.ignore=[{'[255,255,255]' if top == WHITE else top}].",
            )
    return strays


def check_unscored_object(
    samples: Sequence[Sample], encodings: Encodings, findings: Findings
) -> None:
    """Where 255 is taken for 'no label', yet most masks that have it mark nothing else."""
    keys = [(sample, _keys(sample, encodings)) for sample in samples]
    marked = [(sample, found) for sample, found in keys if found - {0, 255}]
    binary = [sample for sample, found in keys if found == {0, 255}]
    if marked and len(binary) >= len(marked):
        sample, found = marked[0]
        text = (
            f"holds {some(sorted(found - {0, 255}, key=str))}, but many masks hold only 0 and 255. "
            "Set data.encoding=binary if all but 0 is the object, or data.ignore=[255] if 255 "
            "marks pixels without a label."
        )
        if len(binary) > 2 * len(marked):
            findings.problem(sample.pair.mask, text)
        else:
            findings.note(f"Warning: 255 is not scored. {sample.pair.mask} {text}")


def check_object_numbers(
    samples: Sequence[Sample], encodings: Encodings, findings: Findings
) -> None:
    """A number for each cell would make a class of each."""
    keys = [_keys(sample, encodings) - {0, BLACK} for sample in samples]
    masks_with = Counter(key for found in keys for key in found)
    filled = [found for found in keys if found]
    from_one = sum(found == set(range(1, len(found) + 1)) for found in filled) >= 0.8 * len(filled)
    counted = from_one and len({len(found) for found in filled}) > 1
    own = len(filled) > 1 and sum(n == 1 for n in masks_with.values()) > 0.8 * len(masks_with)
    many = len(masks_with) > MANY_CLASSES
    if len(masks_with) < 4 or not (counted or own or many):
        return
    fullest = samples[max(range(len(samples)), key=lambda n: len(keys[n]))]
    if _share_in_one_piece(fullest) < 0.7:
        return
    encoding = "colour" if "colour" in encodings.values() else "index"
    other = f", or data.encoding={encoding} if each value is a class"
    text = (
        f"seems to number its objects: each value is one patch, and the masks would make "
        f"{len(masks_with) + 1:,} classes. Set data.encoding=binary to make all objects one class"
        f"{other if len(masks_with) < VOID else f', since the limit is {VOID}'}."
    )
    if many and (counted or own or len(masks_with) > 4 * MANY_CLASSES):
        raise UserError(f"{fullest.pair.mask} {text}")
    findings.note(f"Warning: {fullest.pair.mask} {text}")


def _share_in_one_piece(sample: Sample) -> float:
    from scipy import ndimage  # slow to import, and rarely needed

    mask = read_labels(sample.pair, sample.size)
    numbers = mask.paint(np.arange(len(mask.distinct), dtype=np.int32))
    pieces = [
        ndimage.label(numbers[box] == number, np.ones((3, 3)))[1]
        for number, box in enumerate(ndimage.find_objects(numbers), 1)
    ]
    return pieces.count(1) / max(1, len(pieces))


def check_field_of_view(samples: Sequence[Sample], findings: Findings) -> None:
    """A camera's field of view is the same shape in every image, and labels are not."""
    few = samples[:: max(1, len(samples) // 4)][:4]
    if len(few) < 3 or any(len(each.shades) != 2 or each.size != few[0].size for each in few):
        return
    codes = [read_labels(each.pair, each.size).codes for each in few]
    if len({each.shape for each in codes}) > 1:
        return
    shapes = np.stack([each != each[0, 0] for each in codes])
    shared = shapes.all(0)
    if shared.mean() > 0.3 and shared.sum() > 0.95 * shapes.any(0).sum():
        findings.note(
            f"Warning: masks such as {few[0].pair.mask} are nearly the same in every image, as a "
            "camera's field of view is. If the labels are other files, name them with data.masks."
        )


def check_first_row(
    table: Table, values: Collection[int], ignored: set[Key], findings: Findings
) -> None:
    """Names alone count from 0. With no mask value for the last one, they may count from 1."""
    names = [row.name for row in table.rows]
    if FIRST_CLASS.fullmatch(names[0]) or max(values, default=0) >= len(names):
        return
    advice = advice_from_one(names)
    if 0 in ignored or (values and 0 not in values):
        cause = f"ignoring 0 would drop '{names[0]}'" if 0 in ignored else "no mask holds 0"
        raise UserError(
            f"The names in {table.origin} may count from 0 or from 1, and {cause}.\n- {advice}\n"
            "- If it is value 0, and not to be scored, set "
            f"data.ignore={_as_list(names[:1])}"
        )
    if 0 in values and len(names) - 1 not in values:
        findings.note(
            f"Warning: '{names[0]}' is taken for value 0, and no mask has '{names[-1]}'. {advice}"
        )


def check_rising_order(table: Table, values: Sequence[int]) -> None:
    """Three names fit the values 0, 1 and 3 in order, and also from 1 with no mask of value 2."""
    names = [row.name for row in table.rows]
    spans = values[0] == 0 and values[-1] == len(names) > 2
    if spans and not FIRST_CLASS.fullmatch(names[0]):
        raise UserError(
            f"The names in {table.origin} may count from 1, or stand for the masks' values "
            f"{some(values)} in order.\n- {advice_from_one(names)}\n- If it is value 0, give "
            f"each row of a class table its value, as in '{names[-1]},{values[-1]}'."
        )


def advice_from_one(names: list[str]) -> str:
    listed = _as_list(["unlabelled", *names])
    return f"If '{names[0]}' is value 1, set data.classes={listed} data.ignore=[0]"


def _as_list(names: list[str]) -> str:
    quoted = (name if re.fullmatch(r"[^\W\d][\w -]*", name) else f'"{name}"' for name in names)
    return shlex.quote(f"[{','.join(quoted)}]")


def check_table_colours(table: Table, colours: set[Key]) -> None:
    """A tool's display colours are not always those that it exports."""
    listed = {row.colour for row in table.rows}
    if table.rows[0].colour and 2 * len(colours - listed) > len(colours) > 2:
        raise UserError(
            f"The colours in {table.origin} are not those of the masks, which have "
            f"{some(map(spell, sorted(colours - listed, key=str)))}. Put the masks' colours in the "
            "table, or set data.classes=false to make a class of each colour."
        )


def check_learnable(
    parts: Parts,
    present: dict[int, set[int]],
    labels: Labels,
    root: Path,
    findings: Findings,
) -> None:
    for number, split in enumerate(split for split in SPLITS if split in parts):
        masks = Counter(index for sample in parts[split] for index in present[id(sample)])
        scored = [name for index, name in enumerate(labels.names) if masks[index]]
        if not scored:
            findings.problem(
                root, f"has only ignored pixels in '{split}'. Add labelled masks, or ignore less."
            )
        elif len(scored) == 1 and number == 0:
            unscored = " If the ignored pixels are a class, set data.ignore=[]." * bool(masks[VOID])
            findings.problem(
                root,
                f"has only one scored class in '{split}' ('{scored[0]}'), so there is nothing to "
                f"learn. Check that the masks were exported with their labels.{unscored}",
            )
        elif scored == labels.names[:1]:
            findings.note(
                f"Warning: '{split}' has only '{scored[0]}', so its scores say little. Check that "
                "it was exported with its labels."
            )
        elif split == "train" and len(scored) < len(labels.names):
            absent = (name for name in labels.names if name not in scored)
            findings.note(f"Warning: these classes are in no training mask: {some(absent, 8)}.")
