"""Reads class tables: names alone, or with mask values, colours or both."""

import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from unpoolx.data.fingerprints import digest
from unpoolx.data.folder.files import File, Tree, read_text
from unpoolx.data.folder.keys import find_file
from unpoolx.data.folder.spec import UNSCORED, Key, channels_of, hex_colour
from unpoolx.errors import UserError

MAX_LINES, MAX_LINE_LENGTH = 2000, 4000
USUAL_NAME = re.compile(
    r"(_?classes|codes|class_names|class_dict(_seg)?|label_?colou?rs|label_?map|id2label)"
    r"\.(txt|csv|tsv|json)|labels\.txt|obj\.names"
)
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
_ADVICE = "A row is a name, with a mask value, a colour (R G B or #rrggbb) or both if you wish."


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


class Table(NamedTuple):
    origin: str  # for messages
    rows: list[Row]
    above: Sequence[str] = ()  # taken for a title and a header, though they may be names
    unscored: Sequence[int] = ()

    @property
    def digest(self) -> str:
        return digest(ascii([tuple(row) for row in self.rows]).encode())

    def numbered(self) -> dict[int, str]:
        return {n if row.value is None else row.value: row.name for n, row in enumerate(self.rows)}


def choose_table(given: Any, tree: Tree, names: str | None, required: bool = True) -> Table | None:
    """That of data.classes. Masks with their own `names` need none, and nor does a checkpoint."""
    if given is None or given is False:
        return find_table(tree) if given is None and not names else None
    if isinstance(given, list | tuple | dict):
        try:
            return _table("data.classes", _from_values(given))
        except ValueError as error:
            raise UserError(f"In data.classes, {error}.") from None
    found = find_file(given, tree.root)
    if required and not found:
        raise UserError(
            f"The class table {given} is neither in {tree.root} nor in the working folder. Set "
            "data.classes to a file, or to names as in data.classes=[background,crack]."
        )
    return read_table(found) if found else None


def find_table(tree: Tree) -> Table | None:
    """The table under a usual name that is nearest the root. Several there must agree."""
    files = [file for file in tree.others if USUAL_NAME.fullmatch(file.path.name.lower())]
    files = files or [*filter(is_nnunet, tree.others)]
    depth = min((len(file.folders) for file in files), default=0)
    tables = [read_table(file.path) for file in files if len(file.folders) == depth]
    tables.sort(key=lambda table: table.rows[0].count(None))  # the fullest first
    for table in tables[1:]:
        cells = zip(chain(*table.rows), chain(*tables[0].rows), strict=False)
        clash = any(len({*pair} - {None}) > 1 for pair in cells)
        if clash or len(table.rows) != len(tables[0].rows):
            raise UserError(
                f"The class tables {tables[0].origin} and {table.origin} differ. Make them agree, "
                "or choose one with data.classes=FILE."
            )
    return tables[0] if tables else None


def is_nnunet(file: File) -> bool:
    """Not with regions, which are several values to a name and overlap."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        labels = file.path.name == "dataset.json" and json.loads(read_text(file.path))["labels"]
        return not any(isinstance(value, list) for value in labels.values())  # type: ignore[union-attr]
    return False


def own_names(tree: Tree, masks: Sequence[Path], unasked: bool) -> str | None:
    """The name of the tables that each number their own masks. LabelMe's do even if they agree."""
    homes, alike = {path.parent for path in masks}, dict[str, list[Path]]()
    above = homes.union(*(home.parents for home in homes))
    for path in (file.path for file in tree.others if file.path.parent in above):
        alike.setdefault(re.sub(r".+(?=_label_names\.txt)", "*", path.name), []).append(path)
    for name, paths in sorted(alike.items(), reverse=True):
        labelme = name.endswith("label_names.txt") or (
            name == "info.yaml" and "label_names" in read_yaml(paths[0])
        )
        usual = USUAL_NAME.fullmatch(name.lower()) and unasked and tree.root / name not in paths
        tables = [read_table(path) for path in paths] if labelme or usual else []
        differ = len({table.digest for table in tables}) > 1
        if (differ or (labelme and unasked)) and not any(t.rows[0].colour for t in tables):
            return name
    return None


def yolo_config(tree: Tree) -> Path | None:
    """The YAML file that names YOLO's classes. ``data.yaml`` overrules the others."""
    paths = [file.path for file in tree.others if file.path.suffix.lower() in (".yaml", ".yml")]
    paths = [
        p for p in [p for p in paths if p.stem == "data"] or paths if read_yaml(p).get("names")
    ]
    if len({path.name for path in paths}) > 1 and len({read_table(p).digest for p in paths}) > 1:
        raise UserError(f"{paths[0]} and others list other classes. Name the right one data.yaml.")
    return next(iter(paths), None)


def read_yaml(path: Path) -> dict[str, Any]:
    try:  # as text, since 'no' and '01' are names
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as YAML: {' '.join(str(error).split())}") from None
    return content if isinstance(content, dict) else {}


def read_table(path: Path) -> Table:
    text, suffix = read_text(path), path.suffix.lower()
    try:
        if suffix not in (".json", ".yaml", ".yml"):
            rows = _from_lines(text)
            start = _first_name(rows)
            return _table(str(path), rows[start:], [row.name for row in rows[:start]] * (start > 1))
        content = json.loads(text) if suffix == ".json" else read_yaml(path)
        for key in "classes", "labels", "names", "label_names":
            if isinstance(content, dict) and isinstance(content.get(key), list | dict):
                content = content[key]
        if not isinstance(content, list | dict):
            raise ValueError("it is neither a list nor a mapping")
        rows = _from_values(content)
    except UserError:
        raise
    except (ValueError, csv.Error, RecursionError) as error:
        raise UserError(f"{path} cannot be read as a class table: {error}. {_ADVICE}") from None
    void = [row for row in rows if (path.name, row.name) == ("dataset.json", "ignore")]  # nnU-Net's
    table = _table(str(path), [row for row in rows if row not in void])
    return table._replace(unscored=[row.value or 0 for row in void])


def _table(origin: str, rows: list[Row], above: Sequence[str] = ()) -> Table:
    if not (rows := [row for row in rows if row != Row(UNSCORED)]):
        raise UserError(f"{origin} lists no classes. Add a row for each, or remove it.")
    if twice := [row for row, count in Counter(rows).items() if count > 1]:
        raise UserError(f"{origin} lists '{twice[0].name}' twice. Remove or rename one.")
    if {row.value for row in rows} == set(range(len(rows))):
        rows.sort(key=lambda row: row.value or 0)  # those values are the ids
    return Table(origin, rows, above)


def _first_name(rows: list[Row]) -> int:
    """Past a header, and a title above that. Below two classes or the background, "name" is one."""
    for n, (name, *cells) in enumerate(rows[:10]):
        words = sum(" " not in row.name for row in rows[:n])
        if cells != [None, None] or FIRST_CLASS.fullmatch(name) or words > 1:
            break
        if re.fullmatch(
            r"(?i)(class|label|category)?[ _]?names?|class(es)?:?|labels:?|pixel[ _]value", name
        ):
            return n + 1
    return 0


def _from_lines(text: str) -> list[Row]:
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
    for form in _FORMS if lines else ():
        fitted = {number: _fit(form, line) for number, line in lines.items()}
        rows = [row for row in fitted.values() if row]
        spaced = "colour" not in form.groupindex and not _DELIMITED.search(
            "\n".join(lines.values())
        )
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


def _from_values(content: Sequence[Any] | dict[Any, Any]) -> list[Row]:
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
