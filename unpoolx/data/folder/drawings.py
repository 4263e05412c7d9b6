"""Gives one numbering to labels that name their classes, each in its own way."""

import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.layout import Tree, fold
from unpoolx.data.folder.masks import read_mask
from unpoolx.data.folder.options import Options
from unpoolx.data.folder.pairing import Drawing, Pair
from unpoolx.data.folder.polygons import LabelMe, Yolo, faults_of, yolo_rows
from unpoolx.data.folder.splits import Splits
from unpoolx.data.folder.tables import USUAL_NAME, Row, Table, read_table
from unpoolx.data.folder.text import read_text
from unpoolx.errors import UserError

_BACKGROUND = re.compile(r"_*(background|bg)_*", re.I)
_UNSCORED = "__ignore__"  # LabelMe's


@dataclass(frozen=True)
class MaskForEachClass:
    paths: tuple[Path, ...]
    names: tuple[str, ...]
    options: Options

    def draw(self, size: tuple[int, int], page: int) -> np.ndarray:
        regions: list[np.ndarray] = []
        for path in self.paths:
            mask = read_mask(path, self.options.encoding == "alpha", page or None)
            levels = np.abs(mask.colours()).max(1)
            if len(set(levels.tolist()) - {0}) > 1 and not (
                self.options.snap or self.options.encoding == "binary"
            ):
                raise UserError(
                    f"{path} is the mask of one class, but has several values. Set data.snap=true "
                    "if its edges are soft, or data.encoding=binary if all but 0 is the class."
                )
            if regions and mask.codes.shape != regions[0].shape:
                raise UserError(f"{path} and {self.paths[0]} differ in size. Export them again.")
            soft = self.options.snap and levels.max() > 1
            regions.append(mask.paint(levels > 127 * soft))
        indices = np.full(regions[0].shape, -1, np.int16)
        # The largest first, or an organ would cover the lesion in it.
        for index in sorted(range(len(regions)), key=lambda n: -np.count_nonzero(regions[n])):
            indices[regions[index]] = index
        return indices


@dataclass(frozen=True)
class OwnNumbers:
    """A mask whose values are those of the table beside it."""

    path: Path
    table: Table

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.table.rows]

    def draw(self, size: tuple[int, int], page: int) -> np.ndarray:
        mask = read_mask(self.path, page=page or None)
        rows = {n if row.value is None else row.value: n for n, row in enumerate(self.table.rows)}
        values = [shade.level if shade.entry is None else shade.entry for shade in mask.shades()]
        if unknown := [value for value in values if value not in rows and value != 255]:
            cause = "colours" if None in unknown else f"the value {unknown[0]}"
            raise UserError(f"{self.path} holds {cause}, which {self.table.origin} does not name.")
        return mask.paint(np.array([rows.get(v, len(rows)) for v in values if v is not None]))


def own_tables(pairs: Sequence[Pair], tree: Tree, usual_too: bool) -> dict[Path, Table]:
    """The table of each folder of masks, if they have one each and these differ.

    LabelMe's label_names.txt counts even where they agree, if `usual_too`.
    """
    files = {
        file.path.parent: file.path
        for file in tree.others
        if (name := file.path.name.lower()) == "label_names.txt"
        or (usual_too and USUAL_NAME.fullmatch(name))
    }
    homes = {pair.mask.parent for pair in pairs}
    nearest = {h: next((files[p] for p in (h, *h.parents) if p in files), None) for h in homes}
    paths = {path for path in nearest.values() if path}
    labelme = all(path.name.lower() == "label_names.txt" for path in paths)
    if not paths or not (labelme or (len(paths) > 1 and tree.root not in files)):
        return {}
    tables = {path: read_table(path) for path in sorted(paths)}
    differ = len({tuple(table.rows) for table in tables.values()}) > 1
    if not (differ or (labelme and usual_too)) or any(t.rows[0].colour for t in tables.values()):
        return {}
    if lacking := sorted(home for home, path in nearest.items() if path is None):
        raise UserError(
            f"Other masks are numbered by their own {min(paths).name}, but there is none in "
            f"{some(lacking)}. Export those again."
        )
    return {home: tables[path] for home, path in nearest.items() if path}


def number_classes(
    splits: Splits,
    tree: Tree,
    table: Table | None,
    tables: dict[Path, Table],
    options: Options,
    findings: dict[str | None, Findings],
) -> Table | None:
    """Give each such pair its drawing and values. Returns their table, or None if there are none.

    `table` is the user's, which orders the classes.
    """
    texts = [p.mask for pairs in splits.values() for p in pairs if p.mask.suffix.lower() == ".txt"]
    yolo = _yolo_names(texts, tree, table, tables) if texts else {}
    found: dict[str, Path] = {}
    for split, pairs in splits.items():
        drawn = []
        for pair in pairs:
            try:
                drawing = pair.drawing or _drawing(pair, yolo, tables, options)
            except UserError as error:
                findings[split].problem(pair.mask, str(error))
                continue
            for name in drawing.names if drawing else ():
                found.setdefault(name, pair.mask)
            drawn.append(pair._replace(drawing=drawing))
        pairs[:] = drawn
    first = next(
        (pair.drawing for pairs in splits.values() for pair in pairs if pair.drawing), None
    )
    if first is None:
        return None
    found.pop(_UNSCORED, None)
    in_order = not isinstance(first, LabelMe | MaskForEachClass | OwnNumbers)
    rows = _rows(found if in_order else dict(sorted(found.items())), table, options)
    value_of = {fold(row.name): n for n, row in enumerate(rows)}
    value_of |= {row.name: n for n, row in enumerate(rows)} | {_UNSCORED: -1}
    shared: dict[tuple[str, ...], tuple[int, ...]] = {}
    for pairs in splits.values():
        for n, pair in enumerate(pairs):
            names = tuple(pair.drawing.names) if pair.drawing else ()
            if names not in shared:
                shared[names] = tuple(value_of.get(x, value_of.get(fold(x), 0)) for x in names)
            pairs[n] = pair._replace(values=shared[names])
    rows = [row._replace(value=n) for n, row in enumerate(rows)]
    return Table(table.origin if table else "the labels' own names", rows)


def _drawing(
    pair: Pair, yolo: dict[Path, list[str]], tables: dict[Path, Table], options: Options
) -> Drawing | None:
    suffix = pair.mask.suffix.lower()
    if suffix in (".json", ".txt") and pair.layers:
        raise UserError(f"{pair.mask} and {pair.layers[-1][0]} label one image. Keep one.")
    if suffix == ".json":
        return LabelMe.read(pair.mask)
    if suffix == ".txt":
        return Yolo(pair.mask, yolo[pair.mask.parent])
    if named := sorted((label, path) for path, label in pair.layers if label):
        names, paths = zip(*named, strict=True)
        return MaskForEachClass(paths, names, options)
    return OwnNumbers(pair.mask, tables[pair.mask.parent]) if tables else None


def _rows(found: dict[str, Path], table: Table | None, options: Options) -> list[Row]:
    """Background first, as that is what nothing is drawn on."""
    rows = list(table.rows) if table else [Row(name) for name in found]
    known = {fold(row.name) for row in rows}
    for name, path in found.items():
        if fold(name) not in known and not _BACKGROUND.fullmatch(name):
            if fold(name) not in map(fold, options.ignored_names()):
                assert table is not None
                raise UserError(
                    f"{path} has the class '{name}', which {table.origin} lacks. Add it there, or "
                    "leave it unscored by its name in data.ignore."
                )
            rows.append(Row(name))
    background = next((row for row in rows if _BACKGROUND.fullmatch(row.name)), Row("background"))
    return [background, *(row for row in rows if not _BACKGROUND.fullmatch(row.name))]


def _yolo_names(
    texts: list[Path], tree: Tree, table: Table | None, tables: dict[Path, Table]
) -> dict[Path, list[str]]:
    """For each folder of labels, since exports that were put together each number their own."""
    files: dict[Path, list[Path]] = {}
    for file in sorted(tree.others, key=lambda file: len(file.folders)):
        if file.path.suffix.lower() in (".yaml", ".yml"):
            files.setdefault(file.path.parent, []).append(file.path)
    listed_in = functools.cache(lambda folder: _yaml_names(files.get(folder, [])))
    used = functools.cache(lambda: _labels_in(texts))
    names = {}
    for home in dict.fromkeys(path.parent for path in texts):
        listed = (each for each in map(listed_in, (home, *home.parents, *files)) if each)
        names[home] = next(listed, []) or _table_names(tables.get(home, table), used())
    return names


def _yaml_names(paths: list[Path]) -> list[str]:
    """The names that these files of one folder list. ``data.yaml`` overrules the others."""
    found: dict[tuple[str, ...], Path] = {}
    for path in sorted(paths, key=lambda path: path.stem != "data"):
        with faults_of(path, "YOLO's list of classes"):
            try:  # as text, since 'no' and '01' are names
                content = yaml.load(read_text(path), yaml.BaseLoader)
            except yaml.YAMLError as error:
                if found:  # some other program's
                    continue
                raise ValueError(" ".join(str(error).split())) from None
            if isinstance(content, dict) and (names := content.get("names")):
                if isinstance(names, dict):
                    names = [names[str(n)] for n in range(len(names))]
                if not isinstance(names, list) or not all(isinstance(n, str) for n in names):
                    raise ValueError("'names' is no list of names")
                if path.stem == "data":
                    return names
                found.setdefault(tuple(names), path)
    if len(found) > 1:
        raise UserError(f"{some(found.values())} list other classes. Name the right one data.yaml.")
    return list(next(iter(found), ()))


def _labels_in(texts: list[Path]) -> set[int]:
    used: set[int] = set()
    for path in texts:
        with suppress(UserError):  # it is named when it is drawn
            used.update(label for label, _ in yolo_rows(path))
    return used or {0}


def _table_names(table: Table | None, used: set[int]) -> list[str]:
    """A table may start with the background, to which YOLO itself gives no number."""
    if table is None:
        return [f"class {n}" for n in range(max(used) + 1)] if max(used) else ["object"]
    names = [row.name for row in table.rows]
    if not _BACKGROUND.fullmatch(names[0]) or max(used) >= len(names) - 1:
        return names
    if 0 not in used:
        raise UserError(
            f"By {table.origin}, YOLO's class {min(used)} may be '{names[min(used)]}' or "
            f"'{names[min(used) + 1]}'. List the classes from 0 in a data.yaml, as in "
            "'names: [crack, rust]'."
        )
    return names[1:]
