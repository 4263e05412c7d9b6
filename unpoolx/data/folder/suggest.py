"""Suggests a spec's classes, from the masks' values and the class table."""

import colorsys
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unpoolx.data.class_names import BACKGROUND
from unpoolx.data.folder import check, values
from unpoolx.data.folder.files import fold
from unpoolx.data.folder.keys import Keys
from unpoolx.data.folder.labels import Decoder
from unpoolx.data.folder.masks import SMALL_ID
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.scan import Sample, count_pages, scan
from unpoolx.data.folder.spec import (
    BLACK,
    REST,
    UNSCORED,
    WHITE,
    Class,
    Key,
    Spec,
    hex_colour,
    spell,
)
from unpoolx.data.folder.table_rows import FIRST_CLASS, Row
from unpoolx.data.folder.table_values import VOID_VALUES, TableValues, as_list, from_one
from unpoolx.data.folder.tables import Table
from unpoolx.data.formats.bands import choose_bands
from unpoolx.data.source import VOID
from unpoolx.errors import UserError, unknown_choice

_VOID_NAME = re.compile(r"_*(void|unlabell?ed|ignored?|don'?t[ _]?care)_*", re.I)


@dataclass
class Suggester:
    """Writes its suggestions into `spec`."""

    spec: Spec
    table: Table | None
    keys: Keys
    report: Report
    samples: Sequence[Sample] = ()

    def __post_init__(self) -> None:
        self.how, self.binary = self.spec.masks, self.keys.encoding == "binary"
        self.ignored = self.keys.ignored_values() | {*(self.table.unscored if self.table else ())}
        self.by_convention = self.keys.ignore != []
        self.origin = self.table.origin if self.table else "the masks"

    def read_new(self, pairs: list[Pair]) -> list[Sample]:
        """Scan the pairs, complete the spec, and check them against it."""
        spec, report, channels = self.spec, self.report, self.keys.channels
        pages = [(count_pages(pair.image), count_pages(pair.mask)) for pair in pairs[:1]]
        if channels != 1 and pages == [(channels, 1)]:
            spec.images.pages = "bands"
        samples = self._scan(pairs, self.how.rotation, try_alpha=not spec.classes)
        readable = any(sample.areas or sample.smeared for sample in samples)
        if not readable or any(problem.file is None for problem in report.problems):
            report.stop_on_problems()
        try:
            self._given_classes() if spec.classes else self._new_classes()
            if formats := {s.image_format: s.pair.image for s in samples[::-1] if s.image_format}:
                bands, notes = choose_bands(formats, channels or spec.images.channels)
                spec.images.channels, spec.images.dtype = bands[:2]
                report.notes += notes
        except UserError as error:  # it is listed with the files' problems
            report.problem(None, str(error))
            report.stop_on_problems()
        for index, each in enumerate(spec.classes):
            each.colour = each.colour or _distinct_colour(index)
        check.check_values(spec, samples, self._hint(), report)
        return samples

    def _scan(self, pairs: list[Pair], rotation: Any, try_alpha: bool) -> list[Sample]:
        spec, trial = self.spec, Report()
        if self.binary and self.how.format in ("per_class", "channels"):
            self.how.encoding["named"] = "binary"
        self.samples = samples = scan(pairs, spec, trial)
        named = [*spec.lookup(), *(row.colour for row in (self.table.rows if self.table else ()))]
        try_alpha &= self.keys.encoding in ("auto", "binary") and not self.how.alpha
        if try_alpha and values.are_in_alpha(samples, named):
            self.how.alpha, trial = True, Report(notes=["The labels are the masks' alpha."])
            self.samples = samples = scan(pairs, spec, trial)
        self.report.problems += trial.problems
        self.report.notes += trial.notes
        asked = rotation if self.keys.mask_rotation == "auto" else self.keys.mask_rotation
        check.settle_rotation(spec, samples, asked, self.report)
        return samples

    def _new_classes(self) -> None:
        if self.how.format != "raster":
            self._number(self._rows_of_labels())
            return self._match_labels()
        rows = self.table.rows if self.table else []
        known = {k: n if r.value is None else r.value for n, r in enumerate(rows) for k in r.keys}
        seen = self._read(known, len(rows))
        fills = {s.no_data.key(self.how.encoding) for s in self.samples if s.no_data} - {*known}
        if self.by_convention and len(seen - fills) > 1:  # or else it is the background or object
            self.ignored |= fills - {*range(0 if known else len(rows))}
        # In a table of two colours, white is the object's however the masks hold it.
        settled = {*known} - {WHITE} if len(rows) <= 2 else {*known}
        seen -= (strays := self._strays(settled | {row.name for row in rows}, settled, len(rows)))
        if self.binary and len(rows) > 2:
            raise UserError(
                f"data.encoding=binary makes two classes, but {self.origin} has {len(rows)}. Drop "
                "the option, or set data.classes=false."
            )
        if self.binary:
            names = ["background", *([row.name for row in rows] or ["object"])]
            self._number([Row(names[-2], 0, BLACK), Row(names[-1])])
        elif self.table:
            matcher = TableValues(self.origin, self.ignored, self.report)
            self._number(matcher.rows_of(self.table, seen))
        else:
            self._number(self._rows(seen))
        self._extend(seen)
        if not self.how.snap:  # their files have been named
            self.spec.ignore += strays - {*self.spec.lookup()}
        if 255 in {*self.spec.ignore} - settled - self.ignored and not self.report.problems:
            values.check_unscored_object(self.areas, self.report)
        self._adopt_palette()

    def _given_classes(self) -> None:
        """Those of a user's spec, whose encodings stand."""
        given = dict(self.how.encoding)
        if self.how.format == "raster":
            self._read({}, len(self.spec.classes), Report())
            self.how.encoding.update(given)
            self._adopt_palette()
        else:
            self._match_labels()
        self._ignore_more()

    def _hint(self) -> str:
        """What to do about a value or colour that no class has."""
        if self.table is None:
            return "Correct the mask, or add it to a class in the spec."
        rows, in_colour = self.table.rows, "colour" in self.how.encoding.values()
        if rows[0].colour is None and in_colour:
            return "Give each class its colour in a table file, as in 'road,128,64,128'."
        if rows[0].value is not None or in_colour:
            return f"Correct the mask, or add the class to {self.origin}."
        text = (
            f"The rows of {self.origin} stand for the values 0 to {len(rows) - 1}. Add the missing "
            "row (background too needs one), or give each row its value, as in 'road,7'."
        )
        if not FIRST_CLASS.fullmatch(rows[0].name):
            text += f" {from_one([row.name for row in rows])}."
        return text + " If the values number objects, set data.encoding=binary." * (len(rows) <= 2)

    def _read(self, known: values.Known, count: int, report: Report | None = None) -> set[Key]:
        """Settle the encodings, and return the values that the masks then have."""
        is_listed = bool(known) and not self.spec.classes  # then smeared masks have labels too
        clean = [sample for sample in self.samples if is_listed or not sample.smeared]
        asked, report = self.keys.encoding, report or self.report
        values.choose_encodings(self.how, clean, known, count, asked, report)
        self.areas = values.areas_of(clean, self.how)
        seen = {key for own in self.areas.values() for key in own}
        if len(clean) < len(self.samples) and self.how.snap and not self.spec.classes:
            seen |= {BLACK, WHITE} if "colour" in self.how.encoding.values() else {0, 255}
        return seen

    def _strays(self, known: set[Key], settled: set[Key], count: int) -> set[Key]:
        if self.binary or not self.by_convention:
            return set()
        report = Report() if self.how.snap else self.report
        strays = values.stray_values(self.areas, self.ignored, known, report)
        if count <= 2 and not strays:
            values.check_binary_styles(self.areas, settled | self.ignored, self.report)
        return strays

    def _rows(self, seen: set[Key]) -> list[Row]:
        """Without a table, one for each value."""
        if self.keys.encoding == "auto":
            values.check_object_numbers(self.areas, self.how, self.report)
        numbers = sorted(key for key in seen - self.ignored if isinstance(key, int))
        ids = [number for number in numbers if number not in VOID_VALUES]
        if len(ids) > 1 and ids != numbers and self.by_convention:
            most = max(4 * len(ids), SMALL_ID * (self.how.encoding.get("palette") == "index"))
            if ids[-1] < most or (top := numbers[-1]) not in VOID_VALUES:
                numbers = ids
            elif not values.are_even(numbers):
                self.report.problem(
                    max(self.samples, key=lambda s: top in self.areas.get(s, ())).pair.mask,
                    f"holds {top}, which beside {some(ids)} may be a class or mean 'no label'. Set "
                    f"data.ignore=[] to score it, or data.ignore=[{top}] not to.",
                )
        if numbers and numbers[0] < -1:
            text = f"If it marks pixels without data, set data.ignore=[{numbers[0]}]."
            self.report.note(f"Warning: value {numbers[0]} is taken for a class. {text}")
        rows = [Row(f"class {number}", number) for number in numbers]
        rows += [Row(k, colour=k) for k in sorted(map(str, seen - self.ignored)) if k[0] == "#"]
        if len(rows) == 2 and rows[0].keys in ([0], [BLACK]):
            return [rows[0]._replace(name="background"), rows[1]._replace(name="object")]
        return rows

    def _labels(self) -> dict[str, str]:
        """Each label of the shapes or masks, and the name of its class."""
        tables = {id(sample.pair.names): sample.pair.names for sample in self.samples}
        listed = [name for table in tables.values() for name in table.values()]
        seen = sorted({value.label for value in values.values_in(self.samples) if value.label})
        if self.how.format != "yolo" or listed:
            in_order = self.how.format in ("coco", "yolo")
            labels = listed + seen if in_order else sorted(listed + seen)
            return {label: label for label in labels if label != UNSCORED}
        numbers = sorted(map(int, seen)) or [0]
        names = [f"class {n}" for n in range(numbers[-1] + 1)]
        if self.table:
            names = [row.name for row in self.table.rows]
        elif numbers == [0] and "class 0" not in self.spec.names:
            names = ["object"]
        if BACKGROUND.fullmatch(names[0]) and numbers[-1] < len(names) - 1:  # YOLO numbers none
            if low := numbers[0]:
                raise UserError(
                    f"By {self.origin}, YOLO's class {low} may be '{names[low]}' or "
                    f"'{names[low + 1]}'. List the classes in a data.yaml: 'names: [crack, rust]'."
                )
            names = names[1:]
        return {str(n): name for n, name in enumerate(names)}

    def _rows_of_labels(self) -> list[Row]:
        """Background first, as that is what nothing is drawn on."""
        names = dict.fromkeys(self._labels().values())
        rows = list(self.table.rows) if self.table else [*map(Row, names)]
        known, unwanted = {fold(row.name) for row in rows}, {*map(fold, self.keys.ignored_names())}
        for name in (n for n in names if fold(n) not in known and not BACKGROUND.fullmatch(n)):
            if fold(name) not in unwanted:
                holder = max(self.samples, key=lambda s: any(v.label == name for v in s.areas))
                raise UserError(
                    f"{holder.pair.mask} has the class '{name}', which {self.origin} lacks. Add it "
                    "there, or leave it unscored by its name in data.ignore."
                )
            rows.append(Row(name))
        first = next((row for row in rows if BACKGROUND.fullmatch(row.name)), Row("background"))
        rows = [first, *(row for row in rows if not BACKGROUND.fullmatch(row.name))]
        if self.binary and self.how.has_shapes and len(rows) > 2:
            return [Row("background", 0), Row("object")]
        return [row._replace(value=n) for n, row in enumerate(rows)]

    def _match_labels(self) -> None:
        lookup = self.spec.lookup()
        for label, name in self._labels().items():
            is_open = label not in lookup or (self.table and label != name)
            if is_open and (index := self._index_named(name)) is not None:
                self.spec.assign(label, index)
        if any(value.label == UNSCORED for value in values.values_in(self.samples)):
            self.spec.assign(UNSCORED, VOID)

    def _index_named(self, name: str) -> int | None:
        named = {key: VOID for key in self.spec.ignore if isinstance(key, str)}
        named |= {each: index for index, each in enumerate(self.spec.names)}
        for form in str, fold, lambda text: re.sub(r"[\W_]", "", fold(text)) or text:
            if found := [index for each, index in named.items() if form(each) == form(name)]:
                return found[0]
        return self.spec.lookup().get(0) if BACKGROUND.fullmatch(name) else None

    def _unwanted(self, names: list[str]) -> set[str]:
        for name in self.keys.ignored_names():
            if fold(name) not in map(fold, names):
                raise unknown_choice("class in data.ignore", name, names)
        return {*map(fold, self.keys.ignored_names())}

    def _ignore_more(self) -> None:
        """A class that is ignored now keeps its id."""
        unwanted = self._unwanted([*self.spec.names, *map(str, self.spec.ignore)])
        dropped = (each for each in self.spec.classes if fold(each.name) in unwanted)
        for key in [*self.ignored, *(key for each in dropped for key in each.values)]:
            self.spec.assign(key, VOID)

    def _number(self, rows: list[Row]) -> None:
        """Give ids in order. Ignored rows take none, and rows of one name share one."""
        spec, unwanted = self.spec, self._unwanted([row.name for row in rows])
        spec.classes, spec.ignore = [], sorted(self.ignored, key=str)
        owners: dict[Key, tuple[str, int]] = {}
        for row in rows:
            sounds_void = _VOID_NAME.fullmatch(row.name)
            declared = sounds_void and row.value in VOID_VALUES and self.by_convention
            if declared or fold(row.name) in unwanted or self.ignored & {*row.keys}:
                spec.assign(row.name, index := VOID)
            elif row.name in spec.names:
                index = spec.names.index(row.name)
            elif (index := len(spec.classes)) == VOID:
                raise UserError(
                    f"There are {len(rows):,} classes in {self.origin}, and the limit is {VOID}. "
                    "If the masks number their objects, set data.encoding=binary."
                )
            else:
                too_dark = 0 < (row.grey or 0) < SMALL_ID  # to tell from black in a picture
                spec.classes.append(Class(row.name, [], None if too_dark else row.colour))
            if sounds_void and index != VOID:
                text = f"To leave it out, set data.ignore={as_list([row.name])}."
                self.report.note(f"'{row.name}' is scored like any other class. {text}")
            for key in row.keys or [REST] * self.binary:
                owner, first = owners.setdefault(key, (row.name, index))
                if first == index:
                    spec.assign(key, index)
                elif key == row.value or not row.value:
                    both = f"both '{owner}' and '{row.name}'"
                    raise UserError(f"{self.origin} gives the {spell(key)} to {both}. Change one.")

    def _extend(self, seen: set[Key]) -> None:
        """Settle a 1 or a 255 that no class claims: the object of a binary mask, or void."""
        spec, lookup = self.spec, self.spec.lookup()
        scored = seen - {*spec.ignore}
        if REST in lookup or not (spare := scored - {*lookup}):
            return
        grounds = [k for k, each in enumerate(spec.classes) if {0, BLACK} & {*each.values}]
        binary = (len(spec.classes), len(grounds), len(spare)) == (2, 1, 1)
        if binary and scored - {0, BLACK} == spare <= {*values.OBJECT_VALUES, WHITE}:
            spec.assign(spare.pop(), 1 - grounds[0])
            spec.classes[grounds[0]].values += [key for key in (0, BLACK) if key not in lookup]
        elif self.by_convention:
            spec.ignore += sorted(spare & VOID_VALUES)

    def _adopt_palette(self) -> None:
        """Keep the colours of indexed masks, in case an editor later renumbers or drops them."""
        spec, decoder, encoding = self.spec, Decoder(self.spec), self.how.encoding
        if encoding.get("palette") != "index" or "colour" in encoding.values():
            return
        for each in spec.classes if REST not in decoder.lookup else ():
            each.values = [key for key in each.values if not str(key).startswith("#")]
        shown = sorted((v for v in values.values_in([*self.areas]) if v.kind == "palette"), key=str)
        is_one = len(shown) == len({v.colour for v in shown}) == len({v.entry for v in shown})
        for value in shown if is_one and any(v.grey is None for v in shown) else ():
            if value.colour and (index := decoder.index_of(value)) is not None:
                spec.assign(value.colour, index)
                if index != VOID:
                    spec.classes[index].colour = spec.classes[index].colour or value.colour


def _distinct_colour(index: int) -> str:
    """Hues a golden angle apart, so that neighbouring ids never look alike."""
    hue, brightness = (0.6 + index * 0.381966) % 1, (0.95, 0.95, 0.7)[index % 3]
    return hex_colour([round(255 * c) for c in colorsys.hsv_to_rgb(hue, 0.8, brightness)])
