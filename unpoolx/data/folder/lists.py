"""Splits that are given as list files, such as ``train.txt``."""

import re
from pathlib import Path

from unpoolx.data.folder.findings import Findings
from unpoolx.data.folder.layout import EXTENSION, File, Tree, bare_name, fold, split_named
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.text import read_text

_LIST_NAME = re.compile(r"([a-z]{3,}?)(?:[-_]?(?:list|files|ids|split|set))?\.(?:txt|lst|list|csv)")
_TWO_PATHS = re.compile(rf"(.+?(?:{EXTENSION}))[\"'\s,;]+(.+?(?:{EXTENSION}))[\"'\s,;]*", re.I)
_HEADER = re.compile(r"((image|img|file|mask|label|name|path|id)s?[\W_]*)+", re.I)


def find_lists(tree: Tree, findings: Findings) -> dict[str, Path]:
    """The list file of each split, from the folder nearest the root that has any."""
    candidates: dict[Path, dict[str, Path]] = {}
    for path, _, _ in tree.others:
        match = _LIST_NAME.fullmatch(path.name.lower())
        if match and (split := split_named(match[1])):
            lists = candidates.setdefault(path.parent, {})
            if (first := lists.setdefault(split, path)) != path:
                if first.suffix == ".csv":  # beside a plain list, this is other data
                    lists[split] = path
                elif path.suffix != ".csv":
                    findings.problem(first, f"and {path.name} both list '{split}'. Remove one.")
    # VOC has lists for its other tasks too, in ImageSets/Main and beside it.
    ranked = sorted(candidates, key=lambda p: (p.name.lower() != "segmentation", len(p.parts)))
    return candidates[ranked[0]] if ranked else {}


def read_list(path: Path) -> list[tuple[str, ...]]:
    """Each line's image, and its mask if the line has one."""
    entries: list[tuple[str, ...]] = []
    for line in read_text(path).replace("\\", "/").splitlines():
        line = line.strip("\"' \t,;")
        if line and not line.startswith("#") and (entries or not _HEADER.fullmatch(line)):
            match = _TWO_PATHS.fullmatch(line) if len(line) < 2000 else None
            entries.append(match.groups() if match else (line,))
    return entries


class Finder:
    """Finds the file that a line means, though the list may come from another machine."""

    def __init__(self, files: list[File], aliases: dict[File, Pair] | None = None) -> None:
        self.by_tail: dict[tuple[str, ...], list[File]] = {}
        for file in files:
            names = {fold(file.path.name), fold(bare_name(file.path.name))}
            if aliases and file in aliases:
                names.add(fold(aliases[file].name.rpartition("/")[2]))
            folders = tuple(map(fold, file.path.parts[-4:-1]))
            for name in names:
                for start in range(len(folders) + 1):
                    self.by_tail.setdefault((*folders[start:], name), []).append(file)

    def find(self, entry: str, split: str) -> list[File]:
        """The files whose paths end most like `entry`. Those of other splits come last."""
        *folders, name = fold(entry).split("/")
        first_cell = re.split(r"[\s,;]", name)[0]
        for form in name, bare_name(name), first_cell, bare_name(first_cell):
            for start in range(len(folders) + 1):
                if found := self.by_tail.get((*folders[start:], form)):
                    return [file for file in found if file.split in (None, split)] or found
        return []
