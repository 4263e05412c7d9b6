"""Suggests the lists that give the splits: ``val.txt`` and the like, or those of YOLO's file."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from unpoolx.data.folder import tables
from unpoolx.data.folder.files import SPLITS, Tree, split_named
from unpoolx.data.folder.pairing import unused_files
from unpoolx.data.folder.report import Report
from unpoolx.data.folder.spec import Spec, Splits
from unpoolx.data.folder.split_tables import read_split_table
from unpoolx.errors import UserError

_LIST_NAME = re.compile(r"([a-z]{3,}?)(?:[-_]?(?:list|files|ids|split|set))?\.(?:txt|lst|list|csv)")
Lists = dict[str, list[Path]]


def suggest_lists(
    tree: Tree, plan: Splits, held_out: Collection[str] | None, report: Report
) -> None:
    """`held_out` are the splits that a stored run made itself, if this is that run's folder."""
    lists = {k: v for k, v in _named_lists(tree, report).items() if k not in (held_out or ())}
    if not lists and held_out is None:
        lists = _split_tables(tree, report)
    if {*lists} <= {file.split for file in tree.pictures}:  # the folders say it already
        lists = {}
    with suppress(UserError):  # it is named if the labels are YOLO's
        if held_out is None and (config := tables.yolo_config(tree)):
            lists = _yolo_lists(config, tree, report) or lists
    plan.from_ = "lists" if lists else "folders"
    for split in filter(lists.__contains__, SPLITS):
        plan.lists[split] = [path.relative_to(tree.root).as_posix() for path in lists[split]]


def require_lists_followed(tree: Tree, spec: Spec, report: Report) -> None:
    """A spec must not pass over a list in silence, as its held-out images would be trained on."""
    plan, unused = spec.splits, {file.path for file in unused_files(tree, spec)}
    if plan.lists and plan.from_ == "folders":
        raise UserError("The spec has splits.lists, so set its splits.from to 'lists'.")
    known = {*plan.lists, *(file.split for file in tree.pictures)}
    found = _named_lists(tree, Report()) or _split_tables(tree, Report())
    for split, (path, *_) in found.items() if plan.from_ != "none" else ():
        if split not in known and path not in unused:
            text = "Add it to the spec's splits.lists, with splits.from: lists, or to 'unused'."
            report.problem(path, f"lists '{split}', and the spec does not follow it. {text}")


def _split_tables(tree: Tree, report: Report) -> Lists:
    """Those at the top of the set. One beside a config.yaml is a run's own."""
    near = (file.path for file in tree.others if len(file.folders) < 2)
    read = {path: table for path in near if (table := read_split_table(path))}
    found = {path: read[path] for path in read if not path.with_name("config.yaml").exists()}
    for other in list(found)[1:]:
        report.problem(other, f"and {next(iter(found))} both list splits. Remove one.")
    return {split: [path] for path, table in list(found.items())[:1] for split in table}


def listed_splits(tree: Tree) -> list[str]:
    return sorted(_named_lists(tree, Report()))


def _named_lists(tree: Tree, report: Report) -> Lists:
    places: dict[Path, Lists] = defaultdict(dict)
    for path in sorted((file.path for file in tree.others), key=lambda path: path.suffix == ".csv"):
        match = _LIST_NAME.fullmatch(path.name.lower())
        if split := match and split_named(match[1]):
            (first,) = places[path.parent].setdefault(split, [path])
            if first != path and path.suffix != ".csv":  # beside a plain list, that is other data
                report.problem(first, f"and {path.name} both list '{split}'. Remove one.")
    # VOC has lists for its other tasks too, in ImageSets/Main and beside it.
    nearest = sorted(places, key=lambda p: (p.name.lower() != "segmentation", len(p.parts)))
    return places[nearest[0]] if nearest else {}


def _yolo_lists(config: Path, tree: Tree, report: Report) -> Lists:
    """Its paths are often another machine's, so the longest end of each that is here counts."""
    content, lists = tables.read_yaml(config), Lists()
    tops = sorted({file.folders[0] for file in tree.pictures if file.folders})
    homes = [config.parent, tree.root, *(tree.root / name for name in tops)]
    for split in (split for split in SPLITS if content.get(split) not in (None, "", "null", "~")):
        for entry in content[split] if isinstance(content[split], list) else [content[split]]:
            parts = PurePosixPath(str(entry).replace("\\", "/")).parts
            parts = tuple(part for part in parts if part not in ("/", ".."))
            ends = (home.joinpath(*parts[k:]) for k in range(len(parts)) for home in homes)
            path = next(filter(Path.exists, ends), None)
            if path and path not in lists.get("train", ()):  # a demo validates on its training set
                lists.setdefault(split, []).append(path)
            elif not path and split == "val" and all(file.split != split for file in tree.pictures):
                report.note(f"Warning: {config} gives 'val' as {entry}, which is not there.")
    by_name = all(tree.split_folders.get(path) == split for split in lists for path in lists[split])
    several = sum(file.path.name == config.name for file in tree.others) > 1  # merged exports
    return {} if by_name or several or {*lists} == {"train"} else lists
