"""Parses the rows of a class table, from lines of text or from a list or mapping."""

import csv
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from unpoolx.data.folder.spec import Key, channels_of, hex_colour

MAX_LINES, MAX_LINE_LENGTH = 2000, 4000
_COLUMNS = {  # for each field, the headers that mean it, the surest first
    "name": ("(class|label|category)?names?", "class(es)?|category|categories", "labels?|title"),
    "value": (
        "(pixel|mask|gr[ae]y)(value|level|index)?s?|values?|pngindex",
        "(class|label|category)?(id|index|idx)|code|no|number",
    ),
    "colour": ("(rgb|hex)?(colou?r)?(rgb|hex)?(code|values?)?",),
    "r": ("r|red",),
    "g": ("g|green",),
    "b": ("b|blue",),
}
_NUMBER = re.compile(r"[-+]?\d{1,10}([.,]\d*)?([eE]\+?\d\d?)?")
_HEX = re.compile(r"(?:#|0x)([0-9a-f]{6})(?:[0-9a-f]{2})?\b", re.I)
_GAP = " \t,;:|=()[]\"'"
_DELIMITED = re.compile(r"[\t,;:|=] *\d|\d *[\t,;:|=]")
_BETWEEN = r"[\s,;:|=\"']{1,80}"
_WHOLE = r"-?\d{1,10}(?:\.\d*)?(?:[eE]\+?\d\d?)?"
_COLOUR = rf"(?i:#[0-9a-f]{{6}}(?:ff)?|{_WHOLE}{_BETWEEN}{_WHOLE}{_BETWEEN}{_WHOLE})"
_FIELDS = {
    "name": r"(?P<name>(?=.*[^\W\d]).{1,200}?)",
    "value": rf"(?P<value>{_WHOLE})",
    "colour": rf"(?:rgb)?[(\[]?(?P<colour>{_COLOUR})[)\]]?",
    "opaque": r"255[)\]]?",
}
_FORMS = [  # of rows without a header
    re.compile(f"[\"']?{_BETWEEN.join(_FIELDS[field] for field in form.split())}[\"']?")
    for form in (
        "value name colour opaque",
        "name colour opaque",
        "value name colour",
        "value colour name",
        "name value colour",
        "name colour value",
        "colour name",
        "name colour",
        "value name",
        "name value",
    )
]
FIRST_CLASS = re.compile(r"_*(background|bg|void|none|other|unlabell?ed|unknown|ignored?)_*", re.I)


class Row(NamedTuple):
    name: str
    value: int | None = None
    colour: str | None = None  # as "#rrggbb"

    @property
    def keys(self) -> list[Key]:
        return [key for key in (self.value, self.colour) if key is not None]

    @property
    def grey(self) -> int | None:
        levels = {*channels_of(self.colour)} if self.colour else set()
        return levels.pop() if len(levels) == 1 else None


def first_name(rows: list[Row]) -> int:
    """Past a header, and a title above that. Below two classes or the background, "name" is one."""
    header = r"(?i)(class|label|category)?[ _]?names?|class(es)?:?|labels:?|pixel[ _]value"
    for n, (name, *cells) in enumerate(rows[:10]):
        words = sum(" " not in row.name for row in rows[:n])
        if cells != [None, None] or FIRST_CLASS.fullmatch(name) or words > 1:
            break
        if re.fullmatch(header, name):
            return n + 1
    return 0


def from_lines(text: str) -> list[Row]:
    lines = {
        number: line
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(_GAP) and not re.fullmatch(r"\W*sep=.\W*|[-=|:+ ]+", line)
    }
    if len(lines) > MAX_LINES or max(map(len, lines.values()), default=0) > MAX_LINE_LENGTH:
        raise ValueError(f"it is past {MAX_LINES:,} lines or {MAX_LINE_LENGTH:,} characters a line")
    for number, line in list(lines.items())[:10]:  # a title may stand above the header
        for delimiter in "\t;,| ":
            if columns := _header(_cells(line.lstrip("# "), delimiter)):
                below = {n: line for n, line in lines.items() if n > number and not _remark(line)}
                return _with_header(below, delimiter, columns)
    lines = {number: line for number, line in lines.items() if not _remark(line)}
    if _starts_with_captions(list(lines.values())):
        del lines[min(lines)]
    return _without_header(lines)


def _starts_with_captions(lines: list[str]) -> bool:
    """Whether words stand above columns with numbers: a header in another language, or pandas'."""
    for delimiter in "\t;," if len(lines) > 2 and not re.search(r"[\d#]", lines[0]) else "":
        head, *body = (_cells(line, delimiter) for line in lines)
        numbered = all(len(row) == len(head) and any(map(_NUMBER.fullmatch, row)) for row in body)
        if len(head) > 1 and all(head[1:]) and numbered:
            return True
    return False


def _remark(line: str) -> bool:
    is_cell = _HEX.match(line.lstrip()) or re.match(r"#N/A|#[A-Z/0]+[!?]", line)  # or an error
    return line.lstrip().startswith(("#", "//", "```")) and not is_cell


def _cells(line: str, delimiter: str) -> list[str]:
    line = re.sub(r"\s+", " ", line.strip()) if delimiter == " " else line
    # A colour in brackets is one cell, quoted or not. No line holds the character that hides it.
    line = re.sub(r"[(\[][\d\s,;]+[)\]]", lambda colour: colour[0].replace(delimiter, "\x1e"), line)
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [_unquote(cell.replace("\x1e", delimiter)) for cell in cells]


def _unquote(cell: str) -> str:
    cell = cell.strip()
    quoted = len(cell) > 1 and cell[0] in "\"'\u201c\u2018" and cell[-1] in "\"'\u201d\u2019"
    return cell[1:-1].strip() if quoted else cell


def _header(cells: list[str]) -> dict[str, int]:
    """The column of each field, or nothing if these cells are not a header."""
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    columns: dict[str, int] = {}
    for field, patterns in _COLUMNS.items():
        for pattern in patterns:
            for column, word in enumerate(words):
                if word and column not in columns.values() and re.fullmatch(pattern, word):
                    columns.setdefault(field, column)
    if "name" not in columns or any(map(_NUMBER.fullmatch, cells)):
        return {}
    if "value" not in columns:  # in "label,name", the label is the number
        spare = (c for c, w in enumerate(words) if w in ("label", "class") and c != columns["name"])
        columns.update(zip(["value"], spare, strict=False))
    return columns if len(columns) > 1 else {}


def _with_header(lines: dict[int, str], delimiter: str, columns: dict[str, int]) -> list[Row]:
    if delimiter == " " and columns.get("r", 0) <= columns.get("b", 0):
        return _without_header(lines)  # names may have spaces, so columns cannot be counted
    rows = []
    for number, line in lines.items():
        cells = _cells(line, delimiter)
        if _header(cells):  # two tables, joined
            continue
        if columns.get("colour") == max(columns.values()):  # "R,G,B" need not be quoted there
            cells[columns["colour"] :] = [" ".join(cells[columns["colour"] :])]
        try:
            rows.append(_row({field: cells[column] for field, column in columns.items()}))
        except (ValueError, IndexError) as error:
            cause = "a cell is missing" if isinstance(error, IndexError) else error
            raise ValueError(f"in line {number}, '{line.strip()}', {cause}") from None
    return rows[:-1] if len(rows) > 2 and _is_total(rows[-1], rows[:-1]) else rows


def _is_total(last: Row, others: list[Row]) -> bool:
    """A spreadsheet's sums may happen to be a colour or a value."""

    def numbers(row: Row) -> list[int]:
        return [row.value or 0, *channels_of(row.colour or "#000000")]

    sums = [sum(column) for column in zip(*map(numbers, others), strict=True)]
    return last.name.lower() in ("total", "sum") and numbers(last) == sums


def _row(cells: dict[str, str]) -> Row:
    colour = None
    if {"r", "g", "b"} <= cells.keys():
        colour = hex_colour([_integer(cells[channel]) for channel in "rgb"])
    elif "colour" in cells:
        text = cells["colour"].strip()
        if match := _HEX.match(text) or _HEX.fullmatch(f"#{text}"):
            colour = f"#{match[1].lower()}"
        elif not text.replace(" ", "").isalpha():  # "dark red" is a remark, not a colour
            colour = hex_colour([_integer(n) for n in re.findall(_WHOLE, text)[:3]])
    if not cells["name"]:
        raise ValueError("the name is missing")
    return Row(cells["name"], _integer(cells["value"]) if "value" in cells else None, colour)


def _integer(text: str) -> int:
    # Spreadsheets and NumPy write 64 as 64.0, 64,0 or 6.4E+01; but 1,000 is not 1.
    plain = _NUMBER.fullmatch(text) and not re.fullmatch(r"[1-9],000", text)
    if not plain or not (number := float(text.replace(",", "."))).is_integer():
        raise ValueError(f"'{text}' is not a whole number")
    return int(number)


def _without_header(lines: dict[int, str]) -> list[Row]:
    """Read by the first form that fits every line, so that "zone 2" can stay a name."""
    misfits: list[int] = []
    if len(lines) == 1 and re.search(r"[^\W\d].*[,;].*[^\W\d]", "".join(lines.values())):
        return _names_alone(list(lines.values()))
    delimited = _DELIMITED.search("\n".join(lines.values()))
    for form in _FORMS if lines else ():
        fitted = {number: _fit(form, line) for number, line in lines.items()}
        rows = [row for row in fitted.values() if row]
        spaced = "colour" not in form.groupindex and not delimited
        if len(rows) < len(lines):
            if 2 * len(rows) >= len(lines) and not (spaced and form is _FORMS[-1]):
                misfits = misfits or [number for number, row in fitted.items() if row is None]
        elif _is_plausible(rows, spaced) and (rows[0].colour or not misfits):
            return rows
    misfits += [number for number, line in lines.items() if re.search(_COLOUR, line)]
    if misfits:
        raise ValueError(
            f"line {misfits[0]}, '{lines[misfits[0]].strip()}', is unclear or unlike the others. "
            "Correct it, start it with # if it is a remark, or add a header such as name,r,g,b"
        )
    return _names_alone(list(lines.values()))


def _fit(form: re.Pattern[str], line: str) -> Row | None:
    line = re.sub(r"(:\d+,\d+,\d+):[^:]*:[^:]*$", r"\1", line)  # CVAT's parts and actions
    match = form.fullmatch(line.strip(" \t,;|"))
    if not match:
        return None
    name = _unquote(match["name"].strip("\"' "))
    if re.search(r"\t|[,;]\S", name) and f'"{name}"' not in line:
        return None  # two columns, not "person, individual"
    outside = name if re.search(_COLOUR, name) else re.sub(r"\(.*?\)|\[.*?\]", "x", name)
    cells = re.split(r"[\t,;:|=]", outside)
    if any(re.fullmatch(r"[-\d. ]+", cell.strip(_GAP)) for cell in cells):
        return None  # it has swallowed a column
    try:
        return _row(match.groupdict() | {"name": name})
    except ValueError:
        return None


def _is_plausible(rows: list[Row], spaced: bool) -> bool:
    values = [row.value for row in rows if row.value is not None]
    if values and rows[0].colour:  # of four numbers, only the value rises from row to row
        return values == sorted(set(values)) and len({row.name for row in rows}) == len(rows)
    return not spaced or len({row.name for row in rows}) == len(rows)  # "zone 1", "zone 2"


def _names_alone(lines: list[str]) -> list[Row]:
    if len(lines) == 1:
        line = re.sub(r"^\[(.*)\]$", r"\1", lines[0].strip())
        lines = _cells(line, max(",;\t", key=line.count))
    return [Row(name) for line in lines if (name := _unquote(line.strip(" \t,;")))]


def from_values(content: Sequence[Any] | dict[Any, Any]) -> list[Row]:
    """Rows from a list of names or records, or a mapping between names and values or colours."""
    if isinstance(content, dict):
        return [_row(_mapping_cells(str(key), item)) for key, item in content.items()]
    rows = []
    for item in content:
        if isinstance(item, dict):
            cells = [str(cell) for cell in item.values()]
            columns = _header([str(key) for key in item])
            if not columns and "name" not in item:
                raise ValueError(f"{item} has no name")
            columns = columns or {"name": list(item).index("name")}
            rows.append(_row({field: cells[column] for field, column in columns.items()}))
        else:
            rows.append(Row(str(item)))
    return rows


def _mapping_cells(key: str, item: object) -> dict[str, str]:
    if isinstance(item, list | tuple) or _HEX.match(str(item)):
        return {"name": key, "colour": str(item)}
    if isinstance(item, str) and _NUMBER.fullmatch(key):
        return {"name": item, "value": key}
    return {"name": key, "value": str(item)}
