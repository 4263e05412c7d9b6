"""Suggests which aspect of a pixel is its label, and names values that have two meanings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from unpoolx.data.folder.labels import read_labels
from unpoolx.data.folder.masks import SMALL_ID, Value
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.scan import Sample
from unpoolx.data.folder.spec import BLACK, TRANSPARENT, WHITE, Encoding, Key, Masks, spell, typed
from unpoolx.errors import UserError

OBJECT_VALUES = {1, 255, 65535}  # in binary masks
MANY_CLASSES, SPECK = 12, 8
Areas = dict[Sample, Counter[Key]]
Known = dict[Key, int]  # the values and colours of a table or a spec, each with its row's value


def values_in(samples: Sequence[Sample]) -> set[Value]:
    return {value for sample in samples for value in sample.areas}


def areas_of(samples: Sequence[Sample], how: Masks) -> Areas:
    areas: Areas = {sample: Counter() for sample in samples}
    for sample in samples:
        for value, area in sample.areas.items():
            areas[sample][value.key(how.encoding)] += area
    return areas


def are_in_alpha(samples: Sequence[Sample], named: Collection[Key | None]) -> bool:
    """Whether the masks are one colour where they are not clear, and that names no class."""
    values = values_in(samples)
    inks = {value.colour for value in values if not value.label}
    is_clear = any(value.label == TRANSPARENT for value in values)
    return is_clear and len(inks) <= 1 and not inks & {*named} - {BLACK}


def choose_encodings(
    how: Masks, samples: Sequence[Sample], known: Known, count: int, asked: str, report: Report
) -> None:
    """For each kind of file. `count` is the number of classes, or 0; `asked` is data.encoding."""
    kinds = defaultdict(list)
    for value in values_in(samples):
        kinds[value.kind].append(value)
    for kind, values in sorted(kinds.items()):
        if asked == "colour":
            how.encoding[kind] = "colour"
        elif kind == "scaled":
            how.encoding.setdefault(kind, "index")
        elif asked == "index":
            how.encoding[kind] = "index" if kind == "palette" else "grey"
        elif kind != "palette":
            how.encoding.setdefault(kind, _plain_encoding(values, known))
        elif how.encoding.get(kind, "index") == "index":
            how.encoding[kind] = _palette_encoding(samples, known, count, how, report)
    if "colour" in how.encoding.values() and not known:  # black is then one class in every file
        how.encoding.update(dict.fromkeys(kinds, "colour"))
        text = "holds class numbers, but other masks hold colours. Save them all one way."
        for sample in samples if asked != "colour" else ():
            if any(v.kind == "grey" and 0 < (v.grey or 0) < SMALL_ID for v in sample.areas):
                report.problem(sample.pair.mask, text)


def _plain_encoding(values: list[Value], known: Known) -> Encoding:
    if any(value.grey is None for value in values):
        return "colour"
    unknown = [value.grey or 0 for value in values if value.colour not in known]
    matches = any(value.colour in known and value.colour != BLACK for value in values)
    return "colour" if not unknown or (matches and min(unknown) >= SMALL_ID) else "grey"


def _palette_encoding(
    samples: Sequence[Sample], known: Known, count: int, how: Masks, report: Report
) -> Encoding:
    """Labelling tools fix the indices. Editors and optimisers keep only the colours."""
    every, is_new = values_in(samples), "palette" not in how.encoding
    values = sorted((v for v in every if v.kind == "palette"), key=lambda v: (v.entry, v.colour))
    entries, colours = {value.entry for value in values}, {value.colour for value in values}
    recoloured, renumbered = len(values) > len(entries), len(values) > len(colours)
    if (renumbered and not recoloured) or all(v.grey == 255 - (v.entry or 0) for v in values):
        return "index"  # one palette in which two labels look alike, or ImageJ's inverting LUT
    painted = (value for value in values if value.colour != BLACK)
    if colours <= {*known} or any(known.get(str(v.colour), v.entry) != v.entry for v in painted):
        return "colour"
    greys = [value.grey for value in values if value.grey is not None]
    if renumbered:
        return "grey" if len(greys) == len(values) else "colour"
    if len(greys) == len(values) and is_new:
        plain = {value.grey for value in every if value.kind != "palette"}
        predicted = {*greys} <= plain and not (255 in greys and entries <= plain)  # 255 may be void
        binary = colours <= {BLACK, WHITE} and count <= 2
        optimised = greys != sorted(greys) and 255 not in entries
        if predicted or binary or optimised or {*greys} <= {*known}:
            return "grey"
    own = {s: [v for v in s.areas if v.kind == "palette"] for s in samples}
    packed = all({v.entry for v in found} == {*range(len(found))} for found in own.values())
    if recoloured and packed and is_new and len(colours) <= (count or len(colours)):
        usual = {value.entry: value for value in values}
        odd = next(s for s in samples if any(usual[value.entry] != value for value in own[s]))
        report.problem(
            odd.pair.mask,
            "has other palette colours than other masks have at the same indices. Set "
            "data.encoding=index if the indices are the classes, or data.encoding=colour.",
        )
    return "index"


def are_even(keys: Collection[Key]) -> bool:
    """Even steps, as in 0, 128, 255, are shades of grey."""
    steps = np.diff(sorted(key for key in keys if isinstance(key, int)))
    return len(steps) == len(keys) - 1 and bool(np.ptp(steps) <= 3)


def stray_values(areas: Areas, ignored: set[Key], known: set[Key], report: Report) -> set[Key]:
    """Specks among greys from 0 to 255, which as a class would leave 255 unscored; or else a few
    pixels in the whole set. `known` are the values that a table or a spec has."""
    solid, specks = set[Key](), defaultdict[Key, list[Sample]](list)
    for sample, own in areas.items():
        most = max(SPECK, own.total() // 50_000, (own[255] + own[65535] + own[WHITE]) // 20)
        solid |= {key for key in own.keys() - ignored if own[key] > most}
        for key in (key for key in own.keys() - ignored if own[key] <= most):
            specks[key].append(sample)
    zero, top = (BLACK, WHITE) if WHITE in solid else (0, 65535 if 65535 in solid else 255)
    strays = specks.keys() - ({zero, top} if solid == {zero, top} else {zero, top, *solid})
    in_steps = {0, top} < solid and are_even(solid) and not are_even(solid | strays)
    if greys := (solid == {zero, top} or in_steps) and top not in known:
        fix = (
            "data.snap=true to give them the nearest of those. If they are a class, and "
            f"{spell(top)} marks pixels without a label, set data.ignore=[{typed(top)}]."
        )
    else:
        rare = (key for key in strays if 2 * len(specks[key]) < len(areas) and len(solid) > 1)
        strays = {k for k in rare if sum(areas[s][k] for s in specks[k]) <= SPECK and not known}
    for key in sorted(strays, key=str):
        if not greys:
            fix = f"data.ignore=[{typed(key)}]. If they are a class, name it in a class table."
        others = some(map(spell, sorted(solid, key=str)))
        text = f"has a few stray pixels of {spell(key)}, among masks of {others}."
        for sample in specks[key]:
            report.problem(sample.pair.mask, f"{text} Correct them, or set {fix}")
    return strays


def check_binary_styles(areas: Areas, settled: set[Key], report: Report) -> None:
    """0/1 masks beside 0/255 masks look just like two classes and void, and 255 would be lost."""
    objects = {sample.pair.mask: own.keys() - {0} for sample, own in areas.items() if 0 in own}
    if any(len(keys) > 1 or not keys <= OBJECT_VALUES for keys in objects.values()):
        return
    styles = {key: path for path, keys in reversed(objects.items()) for key in keys}
    if len(styles) > 1 and (high := max(styles)) not in settled:
        report.problem(
            styles[high],
            f"holds 0 and {high}, but {styles[min(styles)]} holds 0 and {min(styles)}. Set "
            f"data.encoding=binary if both mark the object, or data.ignore=[{high}] if {high} "
            "marks pixels without a label.",
        )


def check_unscored_object(areas: Areas, report: Report) -> None:
    """Where 255 is taken for 'no label', yet most masks that have it mark nothing else."""
    marked = [sample for sample, own in areas.items() if own.keys() - {0, 255}]
    binary = sum(own.keys() == {0, 255} for own in areas.values())
    if marked and binary >= len(marked):
        text = (
            f"holds {some(sorted(areas[marked[0]].keys() - {0, 255}, key=str))}, but many masks "
            "hold only 0 and 255. Set data.encoding=binary if all but 0 is the object, or "
            "data.ignore=[255] if 255 marks pixels without a label."
        )
        if binary > 2 * len(marked):
            return report.problem(marked[0].pair.mask, text)
        report.note(f"Warning: 255 is not scored. {marked[0].pair.mask} {text}")


def check_object_numbers(areas: Areas, how: Masks, report: Report) -> None:
    """A number for each cell would make a class of each."""
    found = {sample: keys for sample, own in areas.items() if (keys := own.keys() - {0, BLACK})}
    uses = Counter(key for keys in found.values() for key in keys)
    from_one = sum(keys == {*range(1, len(keys) + 1)} for keys in found.values())
    counted = from_one >= 0.8 * len(found) and len({*map(len, found.values())}) > 1
    own = len(found) > 1 and sum(n == 1 for n in uses.values()) > 0.8 * len(uses)
    if len(uses) < 4 or not (counted or own or len(uses) > MANY_CLASSES):
        return
    from scipy import ndimage  # slow to import, and rarely needed

    fullest = max(found, key=lambda sample: len(found[sample]))
    mask = read_labels(fullest.pair, fullest.size, how)
    numbers = mask.paint(np.arange(len(mask.distinct), dtype=np.int32))
    boxes = enumerate(ndimage.find_objects(numbers), 1)
    pieces = [ndimage.label(numbers[box] == k, np.ones((3, 3)))[1] for k, box in boxes]
    if pieces.count(1) < 0.7 * max(1, len(pieces)):
        return
    encoding = "colour" if "colour" in how.encoding.values() else "index"
    text = (
        f"{fullest.pair.mask} seems to number its objects: each value is one patch, and the masks "
        f"would make {len(uses) + 1:,} classes. Set data.encoding=binary to make all objects one "
        f"class, or data.encoding={encoding} if each value is a class (the limit is 255)."
    )
    if len(uses) > MANY_CLASSES * (1 if counted or own else 4):
        raise UserError(text)
    report.note(f"Warning: {text}")
