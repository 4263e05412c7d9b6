"""Works out the classes from the masks and the class table, or fits a checkpoint's to new masks."""

import colorsys
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from unpoolx.data.folder import doubts
from unpoolx.data.folder.encodings import (
    TRANSPARENT,
    Encodings,
    Key,
    choose_encodings,
    key_of,
    shades_in,
)
from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.labels import Labels, spell
from unpoolx.data.folder.layout import fold
from unpoolx.data.folder.masks import BLACK, SMALL_ID, WHITE
from unpoolx.data.folder.options import Options
from unpoolx.data.folder.survey import Sample
from unpoolx.data.folder.tables import FIRST_CLASS, Row, Table, channels_of, hex_colour
from unpoolx.data.source import VOID
from unpoolx.errors import UserError, unknown_choice

MAX_CLASSES = VOID
_VOID_VALUES = {-1, 255, 65535}  # by convention, when they stand beside class numbers
_VOID_NAME = re.compile(r"_*(void|unlabell?ed|ignored?|don'?t[ _]?care)_*", re.I)


def decide(
    samples: Sequence[Sample], table: Table | None, options: Options, findings: Findings
) -> Labels:
    rows = table.rows if table else []
    known = {
        key: number if row.value is None else row.value
        for number, row in enumerate(rows)
        for key in _keys(row)
    }
    clean = [sample for sample in samples if not sample.smeared] if not known else samples
    encodings = choose_encodings(clean, known, len(rows) or None, options.encoding, findings)
    seen = {key_of(shade, encodings) for shade in shades_in(clean)}
    if len(clean) < len(samples) and options.snap:
        seen |= {BLACK, WHITE} if "colour" in encodings.values() else {0, 255}
    ignored = options.ignored_keys()
    strays: set[Key] = set()
    in_doubt = options.encoding != "binary" and options.ignore != []
    if in_doubt and not any(sample.pair.drawing for sample in samples):
        settled = ignored | {key for key in known if key != WHITE or len(rows) > 2}
        seen -= (strays := doubts.stray_values(clean, encodings, settled, options, findings))
        if len(rows) <= 2 and not strays:
            doubts.check_binary_styles(clean, encodings, settled, findings)
    if options.encoding == "binary":
        rows = _two_rows(table)
        rows = [rows[0]._replace(value=0, colour=BLACK), Row(rows[1].name)]
    elif table:
        doubts.check_table_colours(table, {key for key in seen - ignored if isinstance(key, str)})
        rows = _complete(table, seen, ignored, findings)
    else:
        if options.encoding == "auto":
            doubts.check_object_numbers(clean, encodings, findings)
        rows = _rows_from_masks(clean, encodings, seen - ignored, options, findings)
    labels = _number(rows, ignored, table, options, findings)
    labels.encodings, labels.binary, labels.snap = (
        encodings,
        options.encoding == "binary",
        options.snap,
    )
    _extend(labels, seen, options)
    if not options.snap:  # their files have been named
        labels.lookup = dict.fromkeys(strays, VOID) | labels.lookup
    if (
        labels.lookup.get(255) == VOID
        and 255 not in ignored | known.keys()
        and not findings.problems
    ):
        doubts.check_unscored_object(clean, encodings, findings)
    _adopt_palette(labels, clean, table)
    return labels


def fit(
    earlier: Labels,
    samples: Sequence[Sample],
    table: Table | None,
    options: Options,
    findings: Findings,
) -> Labels:
    """The classes of a checkpoint, read from masks that may be saved in another way."""
    table = table and _spelled_as(table, earlier.names + earlier.ignored_names)
    if table and earlier.table not in (None, _digest(table)):
        local = decide(samples, table, options.ignoring_only(table), findings)
        ids = {fold(name): VOID for name in earlier.ignored_names}
        ids |= {fold(name): index for index, name in enumerate(earlier.names)}
        moved = {i: ids[fold(name)] for i, name in enumerate(local.names) if fold(name) in ids}
        moved[VOID] = VOID
        lookup = {key: moved[index] for key, index in local.lookup.items() if index in moved}
        findings.note(f"{table.origin} is not the checkpoint's table: classes are matched by name.")
        return replace(earlier, lookup=lookup, encodings=local.encodings, snap=options.snap)
    value_of = {index: key for key, index in earlier.lookup.items() if isinstance(key, int)}
    known = {key: value_of.get(index, -1) for key, index in earlier.lookup.items()}
    count = len(earlier.names)
    encodings = choose_encodings(
        samples, known, count, options.encoding, findings, earlier.encodings
    )
    labels = replace(earlier, lookup=dict(earlier.lookup), encodings=encodings, snap=options.snap)
    if options.encoding == "binary" and not earlier.binary and count == 2:
        labels.binary, labels.lookup = True, {0: 0, BLACK: 0}
    labels.lookup |= dict.fromkeys(options.ignored_keys(), VOID)
    unwanted = _ignored_among(earlier.names + earlier.ignored_names, options)
    dropped = {index for index, name in enumerate(earlier.names) if fold(name) in unwanted}
    labels.lookup |= {key: VOID for key, index in labels.lookup.items() if index in dropped}
    seen = {key_of(shade, encodings) for shade in shades_in([s for s in samples if not s.smeared])}
    if count <= 2 and not labels.binary and options.encoding != "binary" and options.ignore != []:
        if 255 not in labels.lookup and 65535 not in labels.lookup and WHITE not in labels.lookup:
            seen -= doubts.stray_values(samples, encodings, set(), options, findings)
        doubts.check_binary_styles(samples, encodings, _void_keys(labels), findings)
    _extend(labels, seen, options)
    return labels


def _spelled_as(table: Table, names: list[str]) -> Table:
    """Some checkpoints know "Building (2020)" as "Building /2020/"."""
    rows = []
    for row in table.rows:
        name = re.sub(r"[(\[][\d\s,;]+[)\]]", lambda part: re.sub(r"\D", "/", part[0]), row.name)
        rows.append(row._replace(name=name) if name in names else row)
    return table._replace(rows=rows)


def hint(table: Table | None, labels: Labels) -> str:
    """What to do about a value or colour that the table lacks."""
    if table is None:
        return "Correct the mask."
    rows, origin = table.rows, table.origin
    if rows[0].colour is None and "colour" in labels.encodings.values():
        return f"Give each class in {origin} its colour, as in 'road,128,64,128'."
    if rows[0].value is None and "colour" not in labels.encodings.values():
        text = (
            f"The rows of {origin} stand for the values 0 to {len(rows) - 1}. Correct the mask, "
            "add the missing row (background too needs one), or give each row its value, as in "
            "'road,7'."
        )
        if not FIRST_CLASS.fullmatch(rows[0].name):
            text += f" {doubts.advice_from_one([row.name for row in rows])}."
        return text + " If the values number objects, set data.encoding=binary." * (len(rows) <= 2)
    return f"Correct the mask, or add the class to {origin}."


def _ignored_among(names: list[str], options: Options) -> set[str]:
    for name in options.ignored_names():
        if fold(name) not in map(fold, names):
            raise unknown_choice("class in data.ignore", name, names)
    return set(map(fold, options.ignored_names()))


def _keys(row: Row) -> list[Key]:
    return [key for key in (row.value, row.colour) if key is not None]


def _void_keys(labels: Labels) -> set[Key]:
    return {key for key, index in labels.lookup.items() if index == VOID}


def _digest(table: Table) -> str:
    return hashlib.sha256(ascii([tuple(row) for row in table.rows]).encode()).hexdigest()[:12]


def _rows_from_masks(
    samples: Sequence[Sample],
    encodings: Encodings,
    keys: set[Key],
    options: Options,
    findings: Findings,
) -> list[Row]:
    values = sorted(key for key in keys if isinstance(key, int))
    ids = [value for value in values if value not in _VOID_VALUES]
    if len(ids) > 1 and ids != values and options.ignore != []:
        dense = ids[-1] < 2 * len(ids)
        if dense or ids[-1] < SMALL_ID or values[-1] not in _VOID_VALUES:
            values = ids
        elif not doubts.are_even(values):
            top = values[-1]
            findings.problem(
                next(
                    sample.pair.mask
                    for sample in samples
                    if options.snap or any(key_of(s, encodings) == top for s in sample.shades)
                ),
                f"holds {top}, which beside {some(ids)} may be a class or mean 'no label'. Set "
                f"data.ignore=[] to score it, or data.ignore=[{top}] not to.",
            )
    if values and values[0] < -1:
        findings.note(
            f"Warning: value {values[0]} is taken for a class. If it marks pixels without data, "
            f"set data.ignore=[{values[0]}]."
        )
    rows = [Row(f"class {value}", value=value) for value in values]
    rows += [Row(key, colour=key) for key in sorted(k for k in keys if isinstance(k, str))]
    if len(rows) == 2 and _keys(rows[0]) in ([0], [BLACK]):
        return [rows[0]._replace(name="background"), rows[1]._replace(name="object")]
    return rows


def _two_rows(table: Table | None) -> list[Row]:
    rows = table.rows if table else [Row("object")]
    if table and len(rows) > 2:
        raise UserError(
            f"data.encoding=binary makes two classes, but {table.origin} has {len(rows)}. "
            "Drop the option, or pass over the table with data.classes=false."
        )
    if len(rows) == 2:
        return rows
    value, colour = (None if rows[0].value is None else 0), rows[0].colour and BLACK
    return [Row("background", value, colour), rows[0]]


def _complete(table: Table, seen: set[Key], ignored: set[Key], findings: Findings) -> list[Row]:
    """The table's rows, each with the value or colour that the masks use for it."""
    rows = table.rows
    if len(rows) == 1 and len(seen - ignored) == 2 and seen & {0, BLACK}:
        findings.note(f"{table.origin} names only the object, so 'background' is added before it.")
        rows = _two_rows(table)
    values = sorted(key for key in seen if isinstance(key, int))
    greys = [_grey_of(row) for row in rows]
    ids = set(values) - _VOID_VALUES - ignored - {0}
    if rows[0].value is None and ids & set(greys) and (None not in greys or ids <= set(greys)):
        rows = [row._replace(value=grey) for row, grey in zip(rows, greys, strict=True)]
        if 0 in seen - ignored and 0 not in greys:
            findings.note(f"{table.origin} has no row for black, so 'background' is added for it.")
            rows.insert(0, Row("background", 0, BLACK))
    elif values and rows[0].value is None:
        chosen = _values_by_order(len(rows), values, ignored)
        if chosen == range(len(rows)):
            doubts.check_first_row(table, set(values) - _VOID_VALUES, ignored, findings)
        else:
            doubts.check_rising_order(table, chosen)
        rows = [row._replace(value=value) for row, value in zip(rows, chosen, strict=True)]
    colours = sorted(key for key in seen - ignored if isinstance(key, str))
    if len(rows) == 2 == len(colours) and colours[0] == BLACK and rows[0].colour is None:
        rows = [row._replace(colour=colour) for row, colour in zip(rows, colours, strict=True)]
    return rows


def _grey_of(row: Row) -> int | None:
    levels = set(channels_of(row.colour)) if row.colour else set()
    return levels.pop() if len(levels) == 1 else None


def _values_by_order(count: int, values: list[int], ignored: set[Key]) -> Sequence[int]:
    """Row N is value N if that fits. Else, with a value for each row, they pair in rising order."""
    scored = [value for value in values if value not in ignored]
    ids = [value for value in scored if value not in _VOID_VALUES]
    if count == 2 == len(scored):
        return scored
    if max(ids, default=0) >= count:
        for candidates in scored, ids, values:
            if len(candidates) == count:
                return candidates
        if 0 in ignored and max(ids) == count:
            return range(1, count + 1)
    return range(count)


def _number(
    rows: list[Row], ignored: set[Key], table: Table | None, options: Options, findings: Findings
) -> Labels:
    """Give ids in order. Ignored rows take none, and rows of one name share one."""
    unwanted = _ignored_among([row.name for row in rows], options)
    labels = Labels([], [], dict.fromkeys(sorted(ignored, key=str), VOID), {})
    labels.table = _digest(table) if table else None
    owners: dict[Key, str] = {}
    for row in rows:
        sounds_void = _VOID_NAME.fullmatch(row.name)
        declared_void = sounds_void and row.value in _VOID_VALUES and options.ignore != []
        if declared_void or fold(row.name) in unwanted or ignored.intersection(_keys(row)):
            labels.ignored_names.append(row.name)
            index = VOID
        else:
            if row.name not in labels.names:
                too_dark = 0 < (_grey_of(row) or 0) < SMALL_ID  # to tell from black in a picture
                colour = None if too_dark else row.colour
                labels.colours.append(colour or _distinct_colour(len(labels.names)))
                labels.names.append(row.name)
            index = labels.names.index(row.name)
            if sounds_void:
                name = f'"{row.name}"' if "'" in row.name else row.name
                findings.note(
                    f"'{row.name}' is scored like any other class. To leave it out, set "
                    f"data.ignore=[{name}]."
                )
        for key in _keys(row):
            owner = owners.setdefault(key, row.name)
            if labels.lookup.setdefault(key, index) != index and (
                key == row.value or not row.value
            ):
                raise UserError(
                    f"{table.origin if table else 'The table'} gives the {spell(key)} to both "
                    f"'{owner}' and '{row.name}'. Change one of them."
                )
        if len(labels.names) > MAX_CLASSES:
            raise UserError(
                f"There are {len(rows):,} classes in {table.origin if table else 'the masks'}, and "
                f"the limit is {MAX_CLASSES}. Check that the masks hold classes, and not photos or "
                "object numbers (data.encoding=binary reads those as one class)."
            )
    return labels


def _extend(labels: Labels, seen: set[Key], options: Options) -> None:
    """Settle a 1 or a 255 that no class claims: the object of a binary mask, or void."""
    scored = {key for key in seen if labels.lookup.get(key) != VOID}
    spare = scored - labels.lookup.keys()
    if labels.binary or not spare:
        return
    background = {labels.lookup[key] for key in (0, BLACK) if key in labels.lookup} - {VOID}
    binary = len(labels.names) == 2 and len(background) == 1 and scored - {0, BLACK} == spare
    if binary and len(spare) == 1 and spare <= doubts.OBJECT_VALUES | {WHITE}:
        index = background.pop()
        implied: dict[Key, int] = {0: index, BLACK: index, spare.pop(): 1 - index}
        labels.lookup = implied | labels.lookup
    elif options.ignore != []:
        labels.lookup |= dict.fromkeys(sorted(spare & _VOID_VALUES), VOID)


def _adopt_palette(labels: Labels, samples: Sequence[Sample], table: Table | None) -> None:
    """Remember the colours of indexed masks, in case an editor later renumbers or drops them."""
    if labels.encodings.get("palette") != "index" or "colour" in labels.encodings.values():
        return
    if not labels.binary:
        labels.lookup = {
            key: index
            for key, index in labels.lookup.items()
            if isinstance(key, int) or key == TRANSPARENT
        }
    shades = sorted((s for s in shades_in(samples) if s.kind == "palette"), key=str)
    one_palette = len(shades) == len({s.colour for s in shades}) == len({s.entry for s in shades})
    if not one_palette or all(shade.level is not None for shade in shades):
        return
    for shade in shades:
        if shade.colour and (index := labels.index_of(shade)) is not None:
            labels.lookup[shade.colour] = index
            if index != VOID and not (table and table.rows[0].colour):
                labels.colours[index] = shade.colour


def _distinct_colour(index: int) -> str:
    """Hues a golden angle apart, so that neighbouring ids never look alike."""
    hue, brightness = (0.6 + index * 0.381966) % 1, (0.95, 0.95, 0.7)[index % 3]
    return hex_colour([round(255 * c) for c in colorsys.hsv_to_rgb(hue, 0.8, brightness)])
