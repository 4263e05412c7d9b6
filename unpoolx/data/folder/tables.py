"""Finds and reads class tables: names alone, or with mask values, colours or both."""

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
from unpoolx.data.folder.spec import UNSCORED
from unpoolx.data.folder.table_rows import Row, first_name, from_lines, from_values
from unpoolx.errors import UserError

USUAL_NAME = re.compile(
    r"(_?classes|codes|class_names|class_dict(_seg)?|label_?colou?rs|label_?map|id2label)"
    r"\.(txt|csv|tsv|json)|labels\.txt|obj\.names"
)
_ADVICE = "A row is a name, with a mask value, a colour (R G B or #rrggbb) or both if you wish."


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
            return _table("data.classes", from_values(given))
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
    usual = [path for path in paths if path.stem == "data"]
    paths = [path for path in usual or paths if read_yaml(path).get("names")]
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
            rows = from_lines(text)
            start = first_name(rows)
            return _table(str(path), rows[start:], [row.name for row in rows[:start]] * (start > 1))
        content = json.loads(text) if suffix == ".json" else read_yaml(path)
        for key in "classes", "labels", "names", "label_names":
            if isinstance(content, dict) and isinstance(content.get(key), list | dict):
                content = content[key]
        if not isinstance(content, list | dict):
            raise ValueError("it is neither a list nor a mapping")
        rows = from_values(content)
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
