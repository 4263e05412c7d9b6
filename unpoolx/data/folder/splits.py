"""Puts lists and pairing together: the pairs of each split that is on disk."""

import re
from pathlib import Path

from unpoolx.data.folder.detection import Proposal
from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.layout import SPLITS, File, Tree, bare_name, fold, role_named
from unpoolx.data.folder.lists import Finder, find_lists, read_list
from unpoolx.data.folder.pairing import Pair, Pairing
from unpoolx.data.folder.patterns import literal
from unpoolx.data.folder.reading import Reader

Splits = dict[str, list[Pair]]  # files that belong to no split are under "train"


def find_splits(
    reader: Reader, skip_unpaired: bool, findings: dict[str | None, Findings]
) -> Splits:
    """`findings` has an entry for each split, and under None for what concerns them all."""
    tree, common = reader.tree, findings[None]
    lists = find_lists(tree, common)
    if lists and set(lists) <= {file.split for file in tree.pictures}:
        common.note(f"The folders give the splits. Passed over {some(lists.values())}.")
        lists = {}
    entries = {split: read_list(path) for split, path in lists.items()}
    if lists:
        common.note(f"Splits are listed in {some(lists.values())}.")
    in_pairs = all(len(entry) == 2 for lines in entries.values() for entry in lines)
    if "train" in lists and in_pairs and not reader.given:
        finder = Finder(tree.pictures)
        splits = {
            split: _listed_pairs(split, lists[split], lines, finder, findings[split])
            for split, lines in entries.items()
        }
    else:
        pairing = reader.pair(skip_unpaired)
        if reader.earlier != []:
            pairing = _refuse_second_masks(pairing, reader.chosen, common)
        if lists:
            pairing = _apply_lists(pairing, lists, entries, findings)
        elif any(image.split == "train" for image in [*pairing.pairs, *pairing.lone_images]):
            pairing = _within_splits(pairing, common)
        splits = _collect(pairing, skip_unpaired, findings)
    if not splits:
        common.problem(tree.root, "has no image with a mask of the same name. Rename them.")
    _check_splits(splits, lists, tree, findings)
    return {split: splits[split] for split in SPLITS if split in splits}


def _refuse_second_masks(pairing: Pairing, chosen: Proposal, findings: Findings) -> Pairing:
    """To skip ``a_mask_1`` beside ``a_mask`` would make an object background."""
    masks = {pair.mask for pair in pairing.pairs.values()}
    seconds: dict[File, tuple[Path, str]] = {}
    for file in [*pairing.lone_images, *pairing.lone_masks]:
        stem = file.path.stem
        for gap in re.finditer(r"(?<=[^-_. ])[-_. ]|(?<=[^\W\d])\d", stem):
            first = file.path.with_name(stem[: gap.start()] + file.path.suffix)
            if first in masks and role_named(stem[gap.start() :]) != "other":
                seconds[file] = first, re.sub(r"\d+", "*", literal(stem[gap.start() :]))
    parts = [part.rpartition(".") for part in chosen.masks.split("|") if part[:1] != "!"]
    endings = sorted({ending for _, ending in seconds.values()})
    more = (f"{stem}{ending}.{suffix}" for ending in endings for stem, _, suffix in parts if stem)
    merged = Proposal(chosen.images, "|".join([chosen.masks, *more]))
    for file, (first, _) in seconds.items():
        findings.problem(
            file.path,
            f"looks like a second mask, beside {first.name}. Remove it, or merge an image's masks "
            f"with {merged.setting()}",
        )
    lone = ([file for file in side if file not in seconds] for side in pairing[1:])
    return Pairing(pairing.pairs, *lone)


def _within_splits(pairing: Pairing, findings: Findings) -> Pairing:
    if outside := [file.path for side in pairing for file in side if not file.split]:
        findings.note(f"Passed over what is in no split: {some(outside)}.")
    lone = ([file for file in side if file.split] for side in pairing[1:])
    return Pairing({image: pair for image, pair in pairing.pairs.items() if image.split}, *lone)


def _apply_lists(
    pairing: Pairing,
    lists: dict[str, Path],
    entries: dict[str, list[tuple[str, ...]]],
    findings: dict[str | None, Findings],
) -> Pairing:
    """Give each listed image its split. Without a training list, the others are for training."""
    finder = Finder([*pairing.pairs, *pairing.lone_images], pairing.pairs)
    listed: dict[File, str] = {}
    for split, lines in entries.items():
        has_header = lists[split].suffix == ".csv" and lines and not finder.find(lines[0][0], split)
        for line in lines[1:] if has_header else lines:
            image = _find_one(finder, line[0], split, lists[split], findings[split])
            if image and listed.setdefault(image, split) != split:
                both = f"{lists[listed[image]].name} and {lists[split].name}"
                findings[split].problem(image.path, f"is in both {both}. Remove it from one.")

    def is_used(image: File) -> bool:
        return image in listed or "train" not in lists or image.split not in (None, *lists)

    def moved(image: File) -> File:
        return image._replace(split=listed.get(image, image.split))

    if unused := sum(not is_used(image) for image in [*pairing.pairs, *pairing.lone_images]):
        findings[None].note(f"Passed over the images that are in no list: {unused:,}.")
    return Pairing(
        {moved(image): pair for image, pair in pairing.pairs.items() if is_used(image)},
        [moved(image) for image in pairing.lone_images if is_used(image)],
        [] if "train" in lists else pairing.lone_masks,
    )


def _listed_pairs(
    split: str, path: Path, lines: list[tuple[str, ...]], finder: Finder, findings: Findings
) -> list[Pair]:
    found = [[_find_one(finder, entry, split, path, findings) for entry in line] for line in lines]
    pairs = {
        Pair(image.path, mask.path, fold(bare_name(image.path.name)))
        for image, mask in found
        if image and mask
    }
    return sorted(pairs, key=lambda pair: (pair.name, pair))


def _find_one(
    finder: Finder, entry: str, split: str, path: Path, findings: Findings
) -> File | None:
    found = finder.find(entry, split)
    if len(found) == 1:
        return found[0]
    if found:
        files = some(file.path for file in found)
        findings.problem(path, f"lists '{entry}', which could be {files}. Give its folder too.")
    else:
        findings.problem(path, f"lists '{entry}', which is not there. Add it, or remove the line.")
    return None


def _collect(pairing: Pairing, skip_unpaired: bool, findings: dict[str | None, Findings]) -> Splits:
    splits: Splits = {}
    for image, pair in pairing.pairs.items():
        splits.setdefault(image.split or "train", []).append(pair)
    lone = [(file, "mask") for file in pairing.lone_images]
    lone += [(file, "image") for file in pairing.lone_masks]
    if splits and "test" not in splits and all(f.split != "test" for f in pairing.lone_masks):
        if any(file.split == "test" for file, _ in lone):
            findings[None].note("The test images have no masks, so there is no test split.")
        lone = [(file, partner) for file, partner in lone if file.split != "test"]
    if skip_unpaired and lone:
        findings[None].note(f"Skipped, for want of a partner: {some(f.path for f, _ in lone)}.")
        return splits
    for file, partner in lone:
        splits.setdefault(file.split or "train", [])
        findings[file.split or "train"].problem(
            file.path,
            f"has no {partner} of the same name. Add the missing {partner}, remove this file, or "
            "set data.skip_unpaired=true.",
        )
    return splits


def _check_splits(
    splits: Splits,
    lists: dict[str, Path],
    tree: Tree,
    findings: dict[str | None, Findings],
) -> None:
    """A split that is there but empty is a mistake, and so is one file in two splits."""
    homes = {
        path.parent
        for pairs in splits.values()
        for pair in pairs
        for path in (pair.image, pair.mask)
    }
    above = homes.union(*(home.parents for home in homes))  # not, say, another tool's runs/val
    for split in SPLITS:
        own = (path for path, name in tree.split_folders.items() if name == split)
        where = lists.get(split) or next((path for path in own if path.parent in above), None)
        pictures = (file for file in tree.pictures if file.split == split)
        has_files = any(read_list(lists[split]) if split in lists else pictures)
        unlabelled = split == "test" and has_files
        if where and not splits.get(split) and not unlabelled and not findings[split].problems:
            splits[split] = []
            findings[split].problem(
                where, f"has no image with a mask, so '{split}' is empty. Fill it or remove it."
            )
    first: dict[Path, str] = {}
    for split, pairs in splits.items():
        for pair in pairs:
            if first.setdefault(pair.image, split) != split:
                both = f"'{first[pair.image]}' and '{split}'"
                findings[split].problem(pair.image, f"is listed for both {both}. Keep one.")
