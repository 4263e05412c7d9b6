"""Suggests which files are images and masks. Each layout gives its readings of a folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from unpoolx.data.folder import files as fs
from unpoolx.data.folder import naming, pairing, shapes, tables, unused
from unpoolx.data.folder.files import File, Tree, selected
from unpoolx.data.folder.keys import Keys
from unpoolx.data.folder.lists import require_lists_followed, suggest_lists
from unpoolx.data.folder.masks import looks_like_mask
from unpoolx.data.folder.naming import CandidateLayout, Given
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.spec import LISTED, Images, Masks, Spec
from unpoolx.data.formats.rasters import read_page
from unpoolx.errors import UserError

EXPECTED = (
    "Name the folders with data.images=NAME and data.masks=NAME, or give patterns whose wildcards "
    "match the same text in both, as in data.images='raw/*.tif' data.masks='truth/*_mask.png'."
)
MAX_COCO_FILES = 24  # in a folder; where there are more, each is one image's
_LABEL_STUDIO = re.compile(r"task-\d+-annotation-\d+-by-.*?-(\w+)-(.+)-\d+\.png")
_UNREAD = {".xml", ".json", ".npy", ".npz", ".mat", ".h5", ".dcm", ".mha", ".mhd", ".nrrd", ".shp"}


@dataclass
class Folder:
    """What a layout may look at."""

    tree: Tree
    spec: Spec
    given: dict[str, Given]  # by role

    @cached_property
    def aside(self) -> set[File]:
        """Previews, predictions and instance masks, by any name below an archive's own folder."""
        pictures = self.tree.pictures
        start = fs.shared_length([*{file.folders for file in pictures}] or [()])
        return {f for f in pictures if any(map(fs.is_aside, (*f.folders[start:], f.path.stem)))}

    @cached_property
    def texts(self) -> list[list[File]]:
        """The text files that may hold labels, by folder and extension."""
        alike, given = defaultdict(list), self.given.get("masks")
        for file in self.tree.others:
            if file.is_text and (not given or file in given.files):
                alike[file.folders, file.path.suffix.lower()].append(file)
        return list(alike.values())

    @cached_property
    def polygons(self) -> list[File]:
        """Those of the folders in which any is LabelMe's or YOLO's, and the empty ones."""
        found, empty = [], []
        for files in self.texts:
            filled = (f for f in files if f.path.is_file() and f.path.stat().st_size)
            if not (first := [*islice(filled, 9)]):
                empty += files
            elif any(shapes.holds_polygons(file.path) for file in first):
                found += files
        return found and found + empty

    @cached_property
    def by_names(self) -> list[CandidateLayout]:
        """Files are set aside only if another reading remains."""
        pictures = self.tree.pictures
        kept = [file for file in pictures if file not in self.aside]
        found = naming.candidate_layouts(kept, self.given)
        return naming.candidate_layouts(pictures, self.given) if self.aside and not found else found


def _patterns(folder: Folder) -> list[CandidateLayout]:
    patterns = [each.text for each in folder.given.values() if each.is_pattern]
    return [CandidateLayout(patterns[0], patterns[1])] if len(patterns) == 2 else []


def _lists(folder: Folder) -> list[CandidateLayout]:
    lists = folder.spec.splits.lists
    if "train" not in lists or any(each.is_pattern for each in folder.given.values()):
        return []
    paths = pairing.list_paths(folder.tree, folder.spec)
    paired = all(p.is_file() and {*map(len, pairing.read_list(p, x))} <= {2} for p, x in paths)
    return [CandidateLayout(LISTED, LISTED)] if paired else []


def _nnunet(folder: Folder) -> list[CandidateLayout]:
    """With a file for each band."""
    banded = not folder.given and selected("imagesTr/*_0001.*", folder.tree.pictures)
    marked = banded and any(map(tables.is_nnunet, folder.tree.others))
    return [CandidateLayout("images{split}/*_{band}.*", "labels{split}/*.*")] if marked else []


def _label_studio(folder: Folder) -> list[CandidateLayout]:
    found = [match for f in folder.tree.pictures if (match := _LABEL_STUDIO.fullmatch(f.path.name))]
    if not found or "masks" in folder.given:
        return []
    text = (
        f"There is a mask for each label ({some(sorted({match[2] for match in found}))}), to be "
        "merged. Label Studio names them by task, so first name each image by its task, as in "
        "task-1.jpg (its JSON export has both names)"
    )
    masks = f"task-*-annotation-*-{found[0][1]}-{{class}}-*.png"
    return [CandidateLayout("task-*.*", masks, text, sure=False)]


def _marked_masks(folder: Folder) -> list[CandidateLayout]:
    """Masks that were drawn already are taken before the polygons beside them."""
    found = folder.by_names
    if not (found and found[0].sure):
        return []
    masks = selected(found[0].masks, folder.tree.pictures) if folder.texts else None
    return found if not masks or looks_like_mask(min(masks).path) else []


def _coco(folder: Folder) -> list[CandidateLayout]:
    images: dict[str, set[object]] = defaultdict(set)  # that the files of each form outline
    boxes = None
    for file in chain(*(files for files in folder.texts if len(files) <= MAX_COCO_FILES)):
        if content := shapes.read_coco(file.path):
            parts = (fs.split_within(name)[1] for name in file.address.split("/"))
            form = "./" + "/".join(map(fs.literal, parts))
            with shapes.faults_of(boxes := file.path, "COCO JSON"):
                if any(each.get("segmentation") for each in content["annotations"]):
                    images[form] |= {each.get("file_name") for each in content["images"]}
    if boxes and not images:
        fix = "Boxes do not show outlines: export the labels for segmentation."
        raise UserError(f"{boxes} has no polygons or run lengths. {fix}")
    given, forms = folder.given.get("images"), "|".join(sorted(images))
    pattern = "*.*" if not given else given.text if given.is_pattern else f"{given.text}/**/*.*"
    report = Report()
    if len(set().union(*images.values())) < sum(map(len, images.values())):
        # Exports in folders of their own may share names, and yet be of other images.
        trial = Spec(images=Images(pattern), masks=Masks(forms, "coco"))
        pairing.find_pairs(folder.tree, trial, True, report)
    if report.problems:
        return [CandidateLayout(pattern, x, f"COCO, {len(images[x]):,} images") for x in images]
    return [CandidateLayout(pattern, forms)] if images else []


def _polygons(folder: Folder) -> list[CandidateLayout]:
    """LabelMe's and YOLO's, with a file for each image."""
    if not folder.polygons:
        return []
    masks = folder.given.get("masks", Given("", set(), False))._replace(files={*folder.polygons})
    files = [file for file in folder.tree.pictures if file not in folder.aside] + folder.polygons
    return naming.candidate_layouts(files, folder.given | {"masks": masks})


# The first that gives a reading counts.
LAYOUTS: dict[str, Callable[[Folder], list[CandidateLayout]]] = {
    "patterns": _patterns,
    "lists": _lists,
    "nnunet": _nnunet,
    "label_studio": _label_studio,
    "masks": _marked_masks,
    "coco": _coco,
    "polygons": _polygons,
    "unmarked": lambda folder: folder.by_names,
}


def suggest_pairs(
    tree: Tree,
    spec: Spec,
    keys: Keys,
    report: Report,
    earlier: CandidateLayout | None = None,
    held_out: Collection[str] | None = None,
) -> dict[str, list[pairing.Pair]]:
    """Fill in what the spec leaves open of the files, and account for every picture.

    `earlier` has a stored run's patterns, which are empty if it kept none. If this is taken for
    that run's own folder, `held_out` are the splits that it made itself.
    """
    plan, is_new = spec.splits, held_out is None
    # These are worked out anew, as the lists or the labels may have changed.
    listed, spec.unused = spec.unused, [u for u in spec.unused if u.why not in pairing.DERIVED]
    if open_splits := not plan.from_:
        suggest_lists(tree, plan, held_out, report)
    elif is_new:
        require_lists_followed(tree, spec, report)
    if open_files := keys.images or keys.masks or not (spec.images.files and spec.masks.files):
        _suggest_files(Folder(tree, spec, _given(tree, spec, keys, earlier)), earlier, report)
    if not spec.masks.format:
        _suggest_format(tree, spec, keys)
    found = pairing.find_pairs(tree, spec, keys.skip_unpaired, report)
    if is_new and open_splits and _has_category_named_train(found):
        plan.from_ = "none"
        found = pairing.find_pairs(tree, spec, keys.skip_unpaired, report)
    rest = set() if open_files else {*unused.leftovers(tree, spec, found)}
    if not is_new:
        spec.unused = listed
    elif rest := rest - pairing.unused_files(tree, Spec(unused=listed)):
        names = some(file.address for file in sorted(rest))
        text = f"has files that the spec does not account for: {names}."
        report.problem(tree.root, f"{text} List them under 'unused', or widen its patterns.")
    else:
        chosen = any(fs.names_files(text or "") for text in (keys.images, keys.masks))
        strict = bool(open_files) and spec.layout == "masks" and not (chosen or keys.skip_unpaired)
        unused.account_for(tree, spec, found, strict, report)
    setting = CandidateLayout(str(spec.images.files), str(spec.masks.files)).setting()
    report.note(f"Files ({spec.masks.format}): {setting}")
    others = len({file.path for file in tree.pictures} - found.paths())
    reasons = some(f"{each.files} ({each.why})" for each in spec.unused) or "none"
    report.note(f"Of {len(tree.pictures):,} pictures, {others:,} are unused: {reasons}.")
    if plan.lists:
        report.note(f"Splits are listed in {some(dict.fromkeys(chain(*plan.lists.values())))}.")
    return pairing.by_split(found, tree, spec, report)


def _given(tree: Tree, spec: Spec, keys: Keys, earlier: CandidateLayout | None) -> dict[str, Given]:
    given, texts = {}, [file for file in tree.others if file.is_text]
    for role, text, files in (
        ("images", keys.images or spec.images.files, tree.pictures),
        ("masks", keys.masks or spec.masks.files, tree.pictures + texts),
    ):
        if text and (found := Given.of(text, files)).files:
            given[role] = found
        elif text and not (earlier and not earlier.masks):  # or it was for the run's own folder
            raise UserError(
                f"{tree.root} has no folder '{text}' with files in it, and no file that matches "
                f"it. Correct data.{role}.{_contents(tree)}"
            )
    return given


def _contents(tree: Tree) -> str:
    """For a message."""
    firsts = {file.folders: file.address for file in tree.pictures[::-1]}
    text = f" Its image files are like {some(reversed(firsts.values()))}." if firsts else ""
    if unread := sorted({file.path.suffix.lower() for file in tree.others} & _UNREAD):
        text += f" If its {some(unread)} files hold the labels, export them as PNG masks, or as"
        text += " COCO, LabelMe or YOLO polygons."
    return text


def _suggest_files(folder: Folder, earlier: CandidateLayout | None, report: Report) -> None:
    tree, spec = folder.tree, folder.spec
    layout, found = next(((n, r) for n, read in LAYOUTS.items() if (r := read(folder))), ("", []))
    options = "".join(f"\n- {each.example}:\n    {each.setting()}" for each in found)
    files = tree.pictures + tree.others
    if len(found) == 1 and found[0].sure:
        pass
    elif earlier and not folder.given and all(p and selected(p, files) for p in earlier[:2]):
        found = [earlier]
    elif earlier and not earlier.masks and found and found[0].sure:
        report.note(f"Warning: the run's files can be paired in other ways:{options}")
    elif not found:
        missing = "masks whose names go with those of images" if tree.pictures else "images"
        raise UserError(f"Found no {missing} in {tree.root}.{_contents(tree)} {EXPECTED}")
    elif any(each.sure for each in found):
        text = "can be read in more than one way. Say which is right:"
        raise UserError(f"{tree.root} {text}{options}")
    else:
        text = f"that surely belong to its images. {EXPECTED} These would pair:"
        raise UserError(f"Found no masks in {tree.root} {text}{options}")
    spec.layout, (spec.images.files, spec.masks.files) = layout, found[0][:2]
    if layout in ("masks", "polygons", "unmarked"):
        _set_aside(folder, found[0])
    if layout == "masks" and (polygons := folder.polygons):
        reasons = dict.fromkeys(polygons, "polygons beside masks")
        spec.unused += unused.entries(reasons, {*files}.difference(polygons))
        count = len(selected(found[0].masks, tree.pictures))
        if len(polygons) > count and (others := _polygons(folder)):
            text = f"there are {count:,} masks, but {len(polygons):,} files of polygons."
            setting = others[0]._replace(images="").setting()
            report.note(f"Warning: {text} To read those instead, set {setting}")


def _set_aside(folder: Folder, reading: CandidateLayout) -> None:
    """Unless they were asked for, pair among themselves, or are needed for any pair at all."""
    tree, (images, masks) = folder.tree, reading[:2]
    aside = sorted(folder.aside.difference(*(each.files for each in folder.given.values())))
    others = [*{*tree.pictures, *tree.others}.difference(aside)]
    if aside and selected(images, others) and selected(masks, others):
        with suppress(UserError):
            paths = pairing.match_files(images, masks, aside + folder.polygons, Report()).paths()
            aside = [file for file in aside if file.path not in paths]
        reasons = dict.fromkeys(aside, "previews or other results")
        folder.spec.unused += unused.entries(reasons, {*tree.pictures}.difference(aside))


def _suggest_format(tree: Tree, spec: Spec, keys: Keys) -> None:
    how, files = spec.masks, tree.pictures + tree.others
    masks = sorted(selected(str(how.files), files) - pairing.unused_files(tree, spec))
    first = masks[0].path if masks else Path()
    own = tables.own_names(tree, [file.path for file in masks], keys.classes is None)
    if first.suffix.lower() == ".json":
        many = max(Counter(file.folders for file in masks).values()) > MAX_COCO_FILES
        labelme = many or any(shapes.holds_polygons(file.path) for file in masks[:3])
        how.format = "labelme" if labelme else "coco"
    elif first.suffix.lower() == ".txt":
        config = tables.yolo_config(tree)
        if config and "kpt_shape" in tables.read_yaml(config):
            raise UserError(f"{config} has kpt_shape, so the labels are poses. Export polygons.")
        how.format, how.names = "yolo", config.name if config else own
    elif "{class}" in str(how.files):
        how.format = "per_class"
    else:
        how.format, how.names = "per_file_names" if own else "raster", own
        with suppress(UserError):  # it is named when it is scanned
            if first.suffix.lower() in (".tif", ".tiff") and read_page(first).band_names:
                how.format = "channels"


def _has_category_named_train(found: pairing.Pairing) -> bool:
    """As beside bus, car and truck: two folders or more that differ from it only by name."""
    outside = {file.folders for file, why in found.unused.items() if why == pairing.NO_SPLIT}
    places = {file.folders for file in found.pairs}
    alike = {o for o in outside for p in places if len(o) == len(p) and len({*o} - {*p}) == 1}
    return len(alike) > 1 and {pair.split for pair in found.pairs.values()} == {"train"}
