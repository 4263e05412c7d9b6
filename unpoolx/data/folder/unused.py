"""Accounts for every picture: it is an image, a mask, or listed in the spec as unused."""

import re
from collections import Counter
from collections.abc import Collection

from unpoolx.data.folder.files import File, Tree, is_aside, literal, selected
from unpoolx.data.folder.naming import CandidateLayout, any_number
from unpoolx.data.folder.pairing import NO_PAIR, NO_SPLIT, Pairing, unused_files
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.spec import Spec, Unused
from unpoolx.errors import UserError


def entries(reasons: dict[File, str], used: Collection[File]) -> list[Unused]:
    """Patterns for these files and for none of `used`: a folder or an ending, where one serves."""

    def forms(file: File) -> list[str]:
        endings = [*re.findall(r"[-_. ][^\W\d_]+\.\w+$", file.path.name), file.path.suffix]
        folders = [f"{literal(name)}/**/*{file.path.suffix}" for name in file.folders]
        return folders + [f"*{ending}" for ending in endings]

    taken = {form.lower() for file in used for form in forms(file)} if reasons else set()
    widest = {f: next((x for x in forms(f) if x.lower() not in taken), "") for f in reasons}
    counts = Counter(filter(None, widest.values()))
    general = {form for form, count in counts.most_common(16) if count > 1}  # each takes a search
    names = {
        file: form if form in general else f"./{file.address}" for file, form in widest.items()
    }
    return [Unused(*entry) for entry in {names[f]: why for f, why in reasons.items()}.items()]


def leftovers(tree: Tree, spec: Spec, found: Pairing) -> list[File]:
    """The pictures that neither the patterns nor `unused` name."""
    used, named = found.paths(), {*found.lone, *found.unused, *unused_files(tree, spec)}
    return [file for file in tree.pictures if file.path not in used and file not in named]


def account_for(tree: Tree, spec: Spec, found: Pairing, strict: bool, report: Report) -> None:
    """List the leftovers as unused. If `strict`, those among the images or masks lack a partner."""
    rest, pairs = leftovers(tree, spec, found), found.pairs.values()
    _refuse_second_masks(spec, found, [*found.lone, *found.unused, *rest])
    if rest and strict and spec.masks.format == "raster" and spec.splits.from_ != "lists":
        images, masks = {p.image.parent for p in pairs}, {p.mask.parent for p in pairs}
        for file in rest if images.isdisjoint(masks) else ():
            if file.path.parent in images | masks:
                found.lone[file] = "mask" if file.path.parent in images else "image", file.split
    reasons = {file: NO_PAIR for file in rest if file not in found.lone} | found.unused
    kept = {*tree.pictures, *tree.others}.difference(reasons, unused_files(tree, spec))
    spec.unused += entries(reasons, kept)
    if labelled := [file.address for file, why in reasons.items() if why == NO_SPLIT]:
        report.note(f"Warning: images with masks are in no split, and so unused: {some(labelled)}.")


def _refuse_second_masks(spec: Spec, found: Pairing, rest: list[File]) -> None:
    """Skipping ``a_mask_1`` beside ``a_mask``, or ``mask2_a`` beside ``mask1_a``, loses objects."""
    masks, pattern = {pair.mask for pair in found.pairs.values()}, str(spec.masks.files)
    parts = [part.rpartition(".") for part in pattern.split("|") if part[0] != "!"]
    wider, seconds = pattern.split("|"), list[File]()
    for file in rest:
        for gap in re.finditer(r"(?<=[^-_. ])[-_. ]|(?<=[^\W\d])\d", file.path.stem):
            first, more = file.path.stem[: gap.start()], file.path.stem[gap.start() :]
            if file.path.with_stem(first) in masks and not is_aside(more):
                ending = re.sub(r"\d+", "*", literal(more))
                wider += (f"{start}{ending}.{end}" for start, _, end in parts)
                seconds.append(file)
    if not seconds and (numbered := any_number(pattern)) != pattern:
        beside, wider = {path.parent for path in masks}, [numbered]
        seconds = [f for f in sorted(selected(numbered, rest)) if f.path.parent in beside]
        if len(seconds) >= len(masks):  # another whole set, which the user has chosen against
            return
    if seconds and spec.masks.format == "raster":
        merged = CandidateLayout(str(spec.images.files), "|".join(dict.fromkeys(wider)))
        raise UserError(
            f"An image has two masks or more, as {some({f.path: 0 for f in seconds})} shows. "
            f"Remove one, or merge them with {merged.setting()}"
        )
