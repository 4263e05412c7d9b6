"""Works out which mask value or colour each row of a class table stands for."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from unpoolx.data.class_names import BACKGROUND
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.spec import BLACK, Key, spell
from unpoolx.data.folder.table_rows import FIRST_CLASS, Row
from unpoolx.data.folder.tables import Table
from unpoolx.errors import UserError

VOID_VALUES = {-1, 255, 65535}  # by convention, when they stand beside class numbers


@dataclass
class TableValues:
    origin: str  # for messages
    ignored: set[Key]
    report: Report

    def rows_of(self, table: Table, seen: set[Key]) -> list[Row]:
        """Each with the value or colour that the masks use for it."""
        rows, scored = table.rows, seen - self.ignored
        colours = sorted(key for key in scored if isinstance(key, str))
        others = sorted({*colours}.difference(row.colour for row in rows))
        if rows[0].colour and 2 * len(others) > len(colours) > 2:  # a tool's display colours
            raise UserError(
                f"The colours in {table.origin} are not those of the masks, which have "
                f"{some(map(spell, others))}. Put the masks' colours in the table, or set "
                "data.classes=false to make a class of each colour."
            )
        if table.above and len(table.above) + len(rows) == len(scored - VOID_VALUES):
            rows = [*map(Row, table.above), *rows]  # that was no header
        if len(rows) == 1 and len(scored) == 2 and seen & {0, BLACK}:  # it names only the object
            value = None if rows[0].value is None else 0
            rows = [Row("background", value, rows[0].colour and BLACK), *rows]
        numbers = sorted(key for key in seen if isinstance(key, int))
        greys, ids = {row.grey for row in rows}, {*numbers} - VOID_VALUES - self.ignored - {0}
        if rows[0].value is None and ids & greys and (None not in greys or ids <= greys):
            ground = [Row("background", 0, BLACK)] if 0 in scored - greys else []
            rows = ground + [row._replace(value=row.grey) for row in rows]
        elif numbers and rows[0].value is None:
            chosen = self._values_in_order([row.name for row in rows], numbers)
            rows = [row._replace(value=value) for row, value in zip(rows, chosen, strict=True)]
        if len(rows) == 2 == len(colours) and colours[0] == BLACK and rows[0].colour is None:
            rows = [row._replace(colour=colour) for row, colour in zip(rows, colours, strict=True)]
        if rows is not table.rows and not any(row.keys for row in table.rows):
            self._require_background_first(rows)
        return rows

    def _require_background_first(self, rows: list[Row]) -> None:
        """Of two names alone, a background in second place may be white or may be black."""
        if len(rows) != 2 or not BACKGROUND.fullmatch(rows[1].name) or rows[1].value == 1:
            return
        key = "colour" if rows[0].value is None else "value"
        names = [json.dumps(row.name, ensure_ascii=False) for row in rows]
        marks = [json.dumps(getattr(row, key)) for row in rows]
        choices = []
        for low, high in marks, marks[::-1]:
            listed = f"[{{name:{names[0]},{key}:{low}}},{{name:{names[1]},{key}:{high}}}]"
            choices.append(f"\n- If it is {high}, set data.classes={shlex.quote(listed)}")
        raise UserError(f"{self.origin} does not say what '{rows[1].name}' is.{''.join(choices)}")

    def _values_in_order(self, names: list[str], numbers: list[int]) -> Sequence[int]:
        """Row N is value N if that fits. Else, with a value for each, they pair in rising order."""
        count, scored = len(names), [number for number in numbers if number not in self.ignored]
        ids, drops_zero = [n for n in scored if n not in VOID_VALUES], 0 in self.ignored
        top, chosen = max({*numbers} - VOID_VALUES, default=0), [*range(count)]
        if count == 2 == len(scored) or max(ids, default=0) >= count:
            chosen = [*range(1, count + 1)] if drops_zero and top == count else chosen
            chosen = next((each for each in (scored, ids, numbers) if len(each) == count), chosen)
        is_fastai = self.origin.lower().endswith("codes.txt") and not drops_zero
        if is_fastai or FIRST_CLASS.fullmatch(names[0]) or chosen[0] != 0:
            return chosen
        quoted = [json.dumps(name, ensure_ascii=False) for name in names]
        rows = (f"{{name:{name},value:{k}}}" for name, k in zip(quoted, chosen, strict=True))
        setting = "data.classes=" + shlex.quote(f"[{','.join(rows)}]")
        if top == count == chosen[-1]:
            cause = f"or stand for the values {some(chosen)} in order, as in '{names[-1]},{top}'"
        elif max(top, chosen[-1]) >= count:
            return chosen
        elif drops_zero:
            cause = f"and ignoring 0 would drop '{names[0]}'"
            setting = f"data.ignore={as_list(names[:1])}"
        elif 0 not in numbers:
            cause = "and no mask holds 0"
        elif top == count - 1:
            return chosen
        else:
            cause = f"and no mask has the last, '{names[-1]}'"
            if VOID_VALUES & {*numbers}:  # with that for 'no label', 0 is hardly unnamed
                self.report.note(f"Warning: '{names[0]}' is value 0, {cause}. {from_one(names)}")
                return chosen
        raise UserError(
            f"The names in {self.origin} may count from 1, {cause}.\n- {from_one(names)}\n"
            f"- If it is value 0, set {setting}"
        )


def from_one(names: list[str]) -> str:
    listed = as_list(["unlabelled", *names])
    return f"If '{names[0]}' is value 1, set data.classes={listed} data.ignore=[0]"


def as_list(names: list[str]) -> str:
    quoted = (name if re.fullmatch(r"[^\W\d][\w -]*", name) else f'"{name}"' for name in names)
    return shlex.quote(f"[{','.join(quoted)}]")
