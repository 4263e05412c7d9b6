"""Decides which aspect of a pixel is its label: the palette index, the grey level or the colour."""

from collections.abc import Collection, Sequence

from unpoolx.data.folder.findings import Findings
from unpoolx.data.folder.masks import BLACK, SMALL_ID, WHITE, Shade
from unpoolx.data.folder.survey import Sample

Key = int | str  # what stands for a class in masks: a value, a colour as "#rrggbb", or TRANSPARENT
Encodings = dict[str, str]  # for each kind of file: "index", "grey" or "colour"
TRANSPARENT = "transparent"


def key_of(shade: Shade, encodings: Encodings) -> Key:
    encoding = encodings.get(shade.kind)
    aspects = [
        shade.entry if encoding == "index" else None,
        shade.level if encoding != "colour" else None,
        shade.colour,
        shade.level,
    ]
    return next(aspect for aspect in aspects if aspect is not None)


def shades_in(samples: Sequence[Sample]) -> set[Shade]:
    return set().union(*{sample.shades for sample in samples})


def choose_encodings(
    samples: Sequence[Sample],
    known: dict[Key, int],
    class_count: int | None,
    encoding: str,
    findings: Findings,
    earlier: Encodings | None = None,
) -> Encodings:
    """`known` has the values and colours of a table or a checkpoint, each with its row's value."""
    kinds: dict[str, list[Shade]] = {}
    for shade in shades_in(samples):
        kinds.setdefault(shade.kind, []).append(shade)
    if encoding in ("index", "colour"):
        other = "grey" if encoding == "index" else "colour"
        return {kind: encoding if kind == "palette" else other for kind in kinds}
    encodings = {
        kind: (earlier or {}).get(kind) or _plain_encoding(shades, known)
        for kind, shades in kinds.items()
        if kind != "palette"
    }
    if "palette" in kinds:
        before = (earlier or {}).get("palette")
        encodings["palette"] = _palette_encoding(
            kinds["palette"], samples, known, class_count, before, findings
        )
    if "colour" in encodings.values() and not known:  # black is then the same class in every file
        for sample in samples:
            if any(s.kind == "grey" and 0 < (s.level or 0) < SMALL_ID for s in sample.shades):
                findings.problem(
                    sample.pair.mask,
                    "holds class numbers, but other masks hold colours. Save them all one way, or "
                    "add a class table with the value and colour of each class.",
                )
        return dict.fromkeys(kinds, "colour")
    return encodings


def _plain_encoding(shades: Collection[Shade], known: dict[Key, int]) -> str:
    if any(shade.level is None for shade in shades):
        return "colour"
    unknown = [shade for shade in shades if shade.colour not in known]
    if any((shade.level or 0) < SMALL_ID for shade in unknown):
        return "grey"
    matches = any(shade.colour in known and shade.colour != BLACK for shade in shades)
    return "colour" if matches or not unknown else "grey"


def _palette_encoding(
    shades: Collection[Shade],
    samples: Sequence[Sample],
    known: dict[Key, int],
    class_count: int | None,
    earlier: str | None,
    findings: Findings,
) -> str:
    """Labelling tools fix the indices. Editors and optimisers keep only the colours."""
    entries, colours = {shade.entry for shade in shades}, {shade.colour for shade in shades}
    recoloured, renumbered = len(shades) > len(entries), len(shades) > len(colours)
    if earlier not in (None, "index"):
        return str(earlier)
    if renumbered and not recoloured:
        return "index"  # one palette, in which two labels look alike
    if colours <= known.keys() or any(
        known.get(str(shade.colour), shade.entry) != shade.entry and shade.colour != BLACK
        for shade in shades
    ):
        return "colour"
    levels = [shade.level for shade in sorted(shades, key=lambda shade: shade.entry or 0)]
    greys = [level for level in levels if level is not None]
    all_grey = greys == levels
    if renumbered:
        return "grey" if all_grey else "colour"
    if all_grey and earlier is None:
        plain = {shade.level for shade in shades_in(samples) if shade.kind != "palette"}
        if set(greys) <= plain and not (255 in greys and entries <= plain):  # 255 may be void
            return "grey"  # it shows the other masks' values, as a predicted mask does
        binary = colours <= {BLACK, WHITE} and (class_count or 2) <= 2
        if binary or set(greys) <= known.keys() or (greys != sorted(greys) and 255 not in entries):
            return "grey"
    if recoloured and earlier is None and len(colours) <= (class_count or len(colours)):
        used = [
            (sample, [shade.entry or 0 for shade in sample.shades if shade.kind == "palette"])
            for sample in samples
        ]
        if all(max(found, default=-1) == len(found) - 1 for _, found in used):
            first = {shade.entry: shade for shade in sorted(shades, key=str)}
            odd = next(
                sample
                for sample, found in used
                if found and any(first[shade.entry] != shade for shade in sample.shades)
            )
            findings.problem(
                odd.pair.mask,
                "has other palette colours than other masks have at the same indices. Set "
                "data.encoding=index if the indices are the classes, or data.encoding=colour.",
            )
    return "index"
