"""Gives each image its masks and its split, as the spec has them."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

from unpoolx.data.folder import files as fs
from unpoolx.data.folder import shapes
from unpoolx.data.folder.files import EXTENSION, SPLITS, File, Match, Tree, bare_name, fold
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.spec import LISTED, Spec
from unpoolx.data.folder.split_tables import read_split_table
from unpoolx.data.folder.tables import read_table
from unpoolx.errors import UserError

# Why files are unused, where that follows from the rest of the spec.
DERIVED = "in no split", "in no list", "in no pair", "test images without labels", "not annotated"
NO_SPLIT, NO_LIST, NO_PAIR, WITHHELD, UNANNOTATED = DERIVED
_TWO_PATHS = re.compile(rf"(.+?(?:{EXTENSION}))[\"'\s,;]+(.+?(?:{EXTENSION}))[\"'\s,;]*", re.I)
_HEADER = re.compile(r"((image|img|file|mask|label|name|path|id)s?[\W_]*)+", re.I)
Place = tuple[str, str, str]  # the folders that images and masks share, the name, and the split
Keyed = list[tuple[tuple[Place, object], Match]]  # with what a mask's other wildcards matched


class Pair(NamedTuple):
    address: str  # the image's
    image: Path
    mask: Path  # the image itself, where YOLO has no file for it
    name: str  # the same wherever the set is moved, and in whatever format its files are
    split: str | None = None
    layers: tuple[tuple[Path, str | None], ...] = ()  # all its masks, each with its {class}
    bands: tuple[Path, ...] = ()  # a file for each
    names: Mapping[int, str] = {}  # the label of each number in its mask
    coco: shapes.CocoImage | None = None
    page: int | None = None  # in a stack

    @classmethod
    def of(cls, image: File, mask: Path, split: str | None) -> "Pair":
        return cls(image.address, image.path, mask, fold(bare_name(image.path.name)), split)

    @property
    def title(self) -> str:
        return self.image.name if self.page is None else f"{self.image.name}#{self.page}"

    @property
    def is_unannotated(self) -> bool:
        return self.mask == self.image or bool(self.coco and not self.coco[1])


@dataclass
class Pairing:
    pairs: dict[File, Pair] = field(default_factory=dict)  # by image
    lone: dict[File, tuple[str, str | None]] = field(default_factory=dict)  # what it lacks; split
    unused: dict[File, str] = field(default_factory=dict)  # beyond the spec's; and why

    def paths(self) -> set[Path]:
        parts = ((p.image, p.mask, *p.bands, *dict(p.layers)) for p in self.pairs.values())
        return {path for part in parts for path in part}

    def drop(self, file: File, why: str) -> None:
        self.pairs.pop(file, None)
        self.lone.pop(file, None)
        self.unused[file] = why


def find_pairs(tree: Tree, spec: Spec, skip_unpaired: bool, report: Report) -> Pairing:
    how, gone, from_ = spec.masks, unused_files(tree, spec), spec.splits.from_
    if how.files == LISTED:
        found = _listed_pairs(tree, spec, gone, report)
    elif how.format == "coco":
        found = _coco_pairs(tree, spec, gone, skip_unpaired, report)
    else:
        files = [file for file in tree.pictures + tree.others if file not in gone]
        found = match_files(str(spec.images.files), str(how.files), files, report)
    if how.names:
        _name_numbers(found, how.names, tree)
    labelled = {pair.split for pair in found.pairs.values()}
    if how.format == "yolo" and not skip_unpaired and "image" not in dict(found.lone.values()):
        for file in [file for file, (_, split) in found.lone.items() if split in labelled]:
            found.pairs[file] = Pair.of(file, file.path, found.lone.pop(file)[1])  # no object
    if from_ == "lists" and how.files != LISTED:
        _apply_lists(found, tree, spec, gone, report)
    labelled = {pair.split for pair in found.pairs.values()}
    all_in_splits = from_ == "folders" and "train" in labelled
    for file, pair in list(found.pairs.items()):
        if how.unannotated == "skip" and pair.is_unannotated:
            found.drop(file, UNANNOTATED)
        elif all_in_splits and not pair.split:
            found.drop(file, NO_SPLIT)
        elif from_ == "none" or not pair.split:
            found.pairs[file] = pair._replace(split="train")
    has_test = "test" in labelled or ("image", "test") in found.lone.values()
    for file, (partner, split) in list(found.lone.items()):
        if split == "test" and not has_test:
            found.drop(file, WITHHELD)
        elif skip_unpaired or (all_in_splits and not split):
            found.drop(file, f"no {partner}")
    return found


def unused_files(tree: Tree, spec: Spec) -> set[File]:
    files = tree.pictures + tree.others if spec.unused else []
    named, found = {f"./{file.address}": file for file in files}, set()
    for each in spec.unused:  # there may be thousands that name one file each
        found |= {named[each.files]} if each.files in named else fs.selected(each.files, files)
    return found


def match_files(images: str, masks: str, files: list[File], report: Report) -> Pairing:
    """By what the wildcards match. A mask goes with the first alternative that finds an image."""
    pictures = fs.selected(images, [file for file in files if not file.is_text])
    if pictures <= (labels := fs.selected(masks, files)):
        labels -= pictures  # the narrower pattern keeps the files that both match
    matches = fs.select(images, sorted(pictures - labels))
    bands: dict[object, list[Match]] = defaultdict(list)
    for each in {each.file: each for part in matches[::-1] for each in part}.values():
        bands[(each.file.folders, each.keys) if each.label else each.file].append(each)
    ours = {
        same[0]: tuple(each.file.path for each in same if each.label) for same in bands.values()
    }
    alternatives = fs.select(masks, sorted(labels))
    sides = list(ours), [each for part in alternatives for each in part]
    layers: dict[Match, list[tuple[Place, Match]]] = defaultdict(list)
    used: set[File] = set()
    for part in alternatives:
        keyed = _best_keys([mask for mask in part if mask.file not in used], sides)
        shared = {key[0] for key, _ in keyed[0]} & {key[0] for key, _ in keyed[1]}
        keyed = [[each for each in side if each[0][0] in shared] for side in keyed]
        used |= {each.file for side in keyed for _, each in side}
        image_at = _firsts(keyed[0], "", report)
        fix = " If each folder is a class, set data.masks='masks/{class}/*.png'."
        for (place, _), mask in _firsts(keyed[1], fix, report).items():
            layers[image_at[place, None]].append((place, mask))
    found = Pairing()
    for image, own in sorted(layers.items(), key=lambda item: item[1][0][0]):
        paths = tuple(sorted((mask.file.path, mask.label) for _, mask in own))
        name, split = "/".join(filter(None, own[0][0][:2])), image.split or own[0][1].split
        found.pairs[image.file] = Pair(
            *image.file[:2], paths[0][0], name, split, paths, ours[image]
        )
    for side, partner in zip(sides, ("mask", "image"), strict=True):
        for file, split, *_ in (each for each in side if each.file not in used):
            if not file.is_text or shapes.holds_polygons(file.path):
                found.lone[file] = partner, split
    if not found.pairs:
        shown = (f"In {m.file.address}, they match {list(m.keys)}. " for s in sides for m in s[:1])
        raise UserError(
            f"No image of {images} pairs with a mask of {masks}. The wildcards must match the same "
            f"text in an image and in its mask. {''.join(shown)}"
        )
    return found


def _firsts(keyed: Keyed, fix: str, report: Report) -> dict[tuple[Place, object], Match]:
    firsts: dict[tuple[Place, object], Match] = {}
    for key, match in keyed:
        if (first := firsts.setdefault(key, match).file) is not match.file:
            text = f"shares its name with {first.path}. Remove or rename one of them."
            report.problem(match.file.path, text + fix * (first.folders != match.file.folders))
    return firsts


def _best_keys(masks: list[Match], sides: tuple[list[Match], list[Match]]) -> list[Keyed]:
    """The places of the images, and of these masks, that pair the most files."""
    images, paths = sides[0], [{each.file.folders for each in side} for side in sides]
    ours, theirs = ({fold(name) for path in side for name in path} for side in paths)
    shared = {name for name in ours & theirs if not (name.isalpha() and fs.split_of_folder(name))}
    every = [*paths[0], *paths[1]] or [()]
    shared -= {fold(name) for name in every[0][: fs.shared_length(every)] if fs.role_named(name)}
    have_splits = [{bool(each.split) for each in side} for side in sides]
    by_split = have_splits not in ([{True}, {False}], [{False}, {True}])  # or one's serve both

    def keyed(side: list[Match], columns: tuple[int, ...], detail: int, unpadded: bool) -> Keyed:
        found: Keyed = []
        for match in side:
            name = "/".join(key for k, key in enumerate(match.keys) if k in columns)
            name = re.sub(r"(?<!\d)0+(?=\d)", "", name) if unpadded else name
            folders = (f for f in map(fold, match.file.folders if detail else ()) if f in shared)
            split = match.split if by_split else None
            place = "/".join(folders), name if detail > 1 else name.casefold(), split or ""
            spare = match.label, *(key for k, key in enumerate(match.keys) if k not in columns)
            found.append(((place, None if side is images else spare), match))
        return found

    widths = [max((len(match.keys) for match in side), default=0) for side in (images, masks)]
    choices = [combinations(range(width), min(widths)) for width in widths]
    tried = []
    for unpadded, left, right in product((False, True), choices[0], choices[1]):
        for detail in range(3):  # folders, then letter case, count only where names would clash
            keys = [keyed(images, left, detail, unpadded), keyed(masks, right, detail, unpadded)]
            if unique := all(len(dict(side)) == len(side) for side in keys):
                break
        paired = len({key[0] for key, _ in keys[0]} & {key[0] for key, _ in keys[1]})
        tried.append(((unique and paired > 0, paired), keys))
        if unique and paired == min(len(images), len(masks)):
            break
    return max(tried, key=lambda each: each[0])[1]


class Finder:
    """Finds the file that a line means, though the list may come from another machine."""

    def __init__(self, files: Iterable[File], pairs: Mapping[File, Pair] = {}) -> None:
        self.by_tail: dict[tuple[str, ...], list[File]] = defaultdict(list)
        for file in files:
            alias = pairs[file].name.rpartition("/")[2] if file in pairs else file.path.name
            folders = tuple(map(fold, file.path.parts[-4:-1]))
            for name in {fold(file.path.name), fold(bare_name(file.path.name)), fold(alias)}:
                for start in range(len(folders) + 1):
                    self.by_tail[(*folders[start:], name)].append(file)

    def find(self, entry: str, split: str | None = None) -> list[File]:
        """The files whose paths end most like `entry`. Those of other splits come last."""
        *folders, name = fold(entry).replace("\\", "/").split("/")
        first_cell = re.split(r"[\s,;]", name)[0]
        for form in filter(None, (name, bare_name(name), first_cell, bare_name(first_cell))):
            for start in range(len(folders) + 1):
                if found := self.by_tail.get((*folders[start:], form)):
                    return [file for file in found if file.split in (None, split)] or found
        return []

    def one(self, entry: str, split: str, path: Path, report: Report) -> File | None:
        if len(found := self.find(entry, split)) == 1:
            return found[0]
        fault = f"could be {some(file.path for file in found)}. Give its folder too."
        fault = fault if found else "is not there. Add it, or correct or remove the line."
        report.problem(path, f"lists '{entry}', which {fault}", split)
        return None


def read_list(path: Path, split: str) -> list[tuple[str, ...]]:
    """Each line's image, and its mask if the line has one."""
    if table := read_split_table(path):
        return [(image,) for image in table.get(split, ())]
    entries: list[tuple[str, ...]] = []
    for line in (line.strip("\"' \t,;") for line in fs.read_text(path).splitlines()):
        if line and not line.startswith("#") and (entries or not _HEADER.fullmatch(line)):
            match = _TWO_PATHS.fullmatch(line) if len(line) < 2000 else None
            entries.append(match.groups() if match else (line,))
    return entries


def list_paths(tree: Tree, spec: Spec) -> list[tuple[Path, str]]:
    return [(tree.root / x, split) for split, names in spec.splits.lists.items() for x in names]


def _apply_lists(found: Pairing, tree: Tree, spec: Spec, gone: set[File], report: Report) -> None:
    """A list is a file or a folder. Without a training list, other images are for training."""
    images = [*found.pairs, *(file for file, lack in found.lone.items() if lack[0] == "mask")]
    finder, unused, listed = Finder(images, found.pairs), Finder(gone), dict[File, str]()
    for path, split in sorted(list_paths(tree, spec), key=lambda each: len(each[0].parts)):
        if path.is_dir():  # the inner folder wins
            listed |= {image: split for image in images if image.path.is_relative_to(path)}
            continue
        lines = [line[0] for line in read_list(path, split)]
        is_csv = path.suffix == ".csv" and not read_split_table(path)
        has_header = is_csv and len(lines) > 1 and not finder.find(lines[0])
        for line in (x for x in lines[has_header:] if finder.find(x) or not unused.find(x)):
            image = finder.one(line, split, path, report)
            if image and (first := listed.setdefault(image, split)) != split:
                report.problem(image.path, f"is in both '{first}' and '{split}'. Keep one.", split)
    lists = spec.splits.lists
    for file in [*found.pairs, *found.lone]:
        own = found.pairs[file].split if file in found.pairs else found.lone[file][1]
        if file not in listed and "train" in lists and own in (None, *lists):
            found.drop(file, NO_LIST)
        elif file in found.pairs:
            found.pairs[file] = found.pairs[file]._replace(split=listed.get(file, own))
        else:
            found.lone[file] = found.lone[file][0], listed.get(file, own)


def _listed_pairs(tree: Tree, spec: Spec, gone: set[File], report: Report) -> Pairing:
    finder, pairs = Finder(tree.pictures), dict[File, Pair]()
    for path, split in list_paths(tree, spec):
        for line in read_list(path, split):
            image, mask = (finder.one(entry, split, path, report) for entry in (line[0], line[-1]))
            if not image or not mask or image in gone:
                continue
            if pairs.setdefault(image, pair := Pair.of(image, mask.path, split)) != pair:
                report.problem(image.path, f"is in both {path} and another line.", split)
    return Pairing(dict(sorted(pairs.items(), key=lambda item: (item[1].name, item[0]))))


def _coco_pairs(tree: Tree, spec: Spec, gone: set[File], skip: bool, report: Report) -> Pairing:
    pictures = sorted(fs.selected(str(spec.images.files), tree.pictures))
    finder, found = Finder(pictures), Pairing()
    for file in sorted(fs.selected(str(spec.masks.files), tree.others) - gone):
        if not (content := shapes.read_coco(file.path)):
            continue
        split, missing = fs.split_within(file.path.stem)[0] or file.split, []
        with shapes.faults_of(file.path, "COCO JSON"):
            names, entries = shapes.coco_images(content)
        for entry in entries:
            alike = finder.find(name := str(entry[0]["file_name"]), split or "train")
            depths = {each: fs.shared_length([each.folders, file.folders]) for each in alike}
            if not (near := [each for each in alike if depths[each] == max(depths.values())]):
                missing.append(name)
            elif len(near) > 1:
                text = f"could be {some(each.path for each in near)}. Set data.images."
                report.problem(file.path, f"lists '{name}', which {text}")
            elif (image := near[0]) in found.pairs:
                report.problem(image.path, f"is in both {found.pairs[image].mask} and {file.path}.")
            elif split == "test" and not content["annotations"]:
                found.drop(image, WITHHELD)
            elif image not in gone:
                pair = Pair.of(image, file.path, split or image.split)
                found.pairs[image] = pair._replace(names=names, coco=entry)
        if missing and not skip:
            text = f"lists images that are not there: {some(missing)}."
            report.problem(file.path, f"{text} Add them, or set data.skip_unpaired=true.")
    homes, known = {file.folders for file in found.pairs}, {*gone, *found.pairs, *found.unused}
    found.lone = {f: ("mask", f.split) for f in pictures if f.folders in homes and f not in known}
    found.pairs = dict(sorted(found.pairs.items(), key=lambda item: item[0].path))
    return found


def _name_numbers(found: Pairing, name: str, tree: Tree) -> None:
    """Each mask takes the nearest file of this name, in which a * stands for its own."""
    tables = {file.path for file in tree.others}
    only = [path for path in tables if path.name == name and name.endswith((".yaml", ".yml"))]
    numbered = functools.cache(lambda path: read_table(path).numbered())
    for file, pair in found.pairs.items():
        own = name.replace("*", pair.mask.stem), name.replace("*", pair.image.stem)
        near = (folder / each for folder in pair.mask.parents for each in own)
        if not (path := next(filter(tables.__contains__, near), len(only) == 1 and only[0])):
            raise UserError(f"{pair.mask} has no {own[0]} to name its numbers, as others have.")
        found.pairs[file] = pair._replace(names=numbered(path))


def by_split(found: Pairing, tree: Tree, spec: Spec, report: Report) -> dict[str, list[Pair]]:
    """Names the files without a partner, and the splits that are there but empty."""
    for file, (partner, place) in found.lone.items():
        text = f"has no {partner} of the same name. Add the missing {partner}, remove this file"
        report.problem(file.path, f"{text}, or set data.skip_unpaired=true.", place or "train")
    splits = {split: [p for p in found.pairs.values() if p.split == split] for split in SPLITS}
    homes = {path.parent for path in found.paths()} if tree.split_folders else set()
    above = homes.union(*(home.parents for home in homes))  # not, say, another tool's runs/val
    places = {split: path for path, split in tree.split_folders.items() if path.parent in above}
    places |= {split: path for path, split in list_paths(tree, spec)}
    faulty = {problem.split for problem in report.problems}
    for split, path in places.items() if spec.splits.from_ != "none" else ():
        if not splits[split] and split not in faulty:
            pictures = [file for file in tree.pictures if file.split == split]
            files = read_list(path, split) if path.is_file() else pictures
            if split != "test" or not files:
                text = f"has no image with a mask, so '{split}' is empty. Fill it or remove it."
                report.problem(path, text, split)
                faulty.add(split)
    return {split: pairs for split, pairs in splits.items() if pairs or split in faulty}
