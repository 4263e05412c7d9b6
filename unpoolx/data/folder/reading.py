"""Settles on the patterns of the images and the masks, and pairs the files that they match."""

import re
from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from unpoolx.data.folder import coco
from unpoolx.data.folder.detection import Detector, Proposal
from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.layout import File, Tree, bare_name, fold, role_named, split_within
from unpoolx.data.folder.masks import looks_like_mask
from unpoolx.data.folder.pairing import Pair, Pairing, pair_up
from unpoolx.data.folder.patterns import (
    POLYGON_SUFFIXES,
    below,
    holds_text,
    literal,
    names_files,
    select,
    selected,
)
from unpoolx.data.folder.polygons import Yolo, holds_polygons, read_json
from unpoolx.data.folder.series import Home
from unpoolx.errors import UserError

EXAMPLE = "data.images='raw/*.tif' data.masks='truth/*_mask.png'"
EXPECTED = (
    "Name the folders with data.images=NAME and data.masks=NAME, or give patterns whose wildcards "
    f"match the same text in both, as in {EXAMPLE}."
)
MAX_COCO_FILES = 24  # in a folder; where there are more, each is one image's
_LABEL_STUDIO = re.compile(r"task-\d+-annotation-\d+-by-.*?-(\w+)-(.+)-\d+\.png")
_UNREAD = {".xml", ".json", ".npy", ".npz", ".mat", ".h5", ".dcm", ".mha", ".mhd", ".nrrd", ".shp"}


class Reader:
    """`earlier` has the patterns of a stored run, and is empty if that run kept none."""

    def __init__(
        self, tree: Tree, chosen: dict[str, str], earlier: list[str] | None, findings: Findings
    ) -> None:
        self.earlier, self.findings = earlier, findings
        self.given: dict[str, str] = {}  # file patterns
        self.named: dict[str, str] = {}  # folder patterns
        self.tree = tree
        files = tree.pictures + [file for file in tree.others if holds_text(file)]
        for role, pattern in chosen.items():
            matched = selected(pattern, files if role == "masks" else tree.pictures)
            if not (matched and names_files(pattern)) and (inside := below(pattern, files)):
                self.named[role] = pattern
                files = [_with_split(f, pattern) if f in inside else f for f in files]
            elif matched:
                self.given[role] = pattern
            elif earlier is None:  # or else they were given for the training folder
                raise UserError(
                    f"{tree.root} has no folder '{pattern}' with files in it, and no file that "
                    f"matches it. Correct data.{role}. {self._examples()}"
                )
        if len(self.given) + len(self.named) < len(chosen):
            self.given = {}
        self.files, self.texts = files, [file for file in files if holds_text(file)]
        self.tree = tree._replace(pictures=[file for file in files if not holds_text(file)])
        self.chosen = Proposal("", "")

    def pair(self, skip_unpaired: bool) -> Pairing:
        if not self.tree.pictures:
            raise UserError(f"Found no images in {self.tree.root}.{self._unread_hint()} {EXPECTED}")
        proposals = self._propose(self.tree.pictures)
        if not self._are_pictures(proposals):
            if contents := self._coco_files():
                return self._pair_coco(contents, skip_unpaired)
            proposals = self._propose(self.tree.pictures + self._polygon_files()) or proposals
        self.chosen = self._choose(proposals)
        pairing = self._pair(self.chosen)
        self.findings.note(f"Files are paired as by {self.chosen._replace(folders=None).setting()}")
        if self.chosen.masks.lower().endswith(".txt") and not skip_unpaired:
            pairing = self._with_empty_labels(pairing)
        self._note_unused(pairing)
        self._note_polygons(pairing)
        return pairing

    def _propose(self, files: list[File]) -> list[Proposal]:
        if len(self.given) == 2:
            return [Proposal(self.given["images"], self.given["masks"])]
        if "masks" in self.given and not selected(self.given["masks"], files):
            return []
        named = {Home(name, role): below(name, files) for role, name in self.named.items()}
        if len(named) == 2:
            narrow, wide = sorted(named.values(), key=len)
            if narrow == wide:  # they lie side by side
                return Detector([f for f in files if f in wide], {}, {}).propose()
            wide -= narrow
        return Detector(files, self.given, named).propose()

    def _are_pictures(self, proposals: list[Proposal]) -> bool:
        """Masks that were drawn already are taken before the polygons beside them."""
        masks = selected(proposals[0].masks, self.tree.pictures) if proposals else set()
        if not masks or not self.texts or "masks" in self.given or self.earlier == []:
            return bool(masks)
        return proposals[0].sure and looks_like_mask(min(masks).path)

    def _choose(self, proposals: list[Proposal]) -> Proposal:
        root, best = self.tree.root, next(iter(proposals), None)
        if "masks" not in self.given:
            self._refuse_label_studio()
        if best and best.sure and len(proposals) == 1:
            return best
        if self.earlier and all(selected(pattern, self.files) for pattern in self.earlier):
            own = Proposal(self.earlier[0], self.earlier[1])
            if not self.given | self.named or own[:2] in (each[:2] for each in proposals):
                return own
        if best is None:
            raise UserError(
                f"Found no masks in {root} whose names go with those of images. "
                f"{self._examples()}{self._unread_hint()} {EXPECTED}"
            )
        options = "".join(f"\n- {p.example}:\n    {p.setting()}" for p in proposals if p.example)
        if self.earlier == [] and best.sure:
            self.findings.note(f"Warning: the run's files can be paired in other ways:{options}")
            return best
        if any(each.sure for each in proposals):
            raise UserError(
                f"{root} can be read in more than one way. Say which is right:{options}"
            )
        raise UserError(
            f"Found no masks in {root} that surely belong to its images. {EXPECTED} "
            f"These would pair:{options}"
        )

    def _pair(self, proposal: Proposal) -> Pairing:
        pictures = selected(proposal.images, self.tree.pictures)
        labels = selected(proposal.masks, self.files)
        if pictures <= labels:  # the narrower pattern keeps the files that both match
            labels -= pictures
        found = select(
            proposal.images, [f for f in self.files if f in pictures and f not in labels]
        )
        images = {match.file.path: match for part in found[::-1] for match in part}
        masks = select(proposal.masks, [file for file in self.files if file in labels])
        pairs, lone_images, lone_masks = pair_up(sorted(images.values()), masks, self.findings)
        if not pairs:
            self._refuse_label_studio()
            raise UserError(
                f"No image pairs with a mask by {proposal.setting()}. "
                + "".join(
                    f"In {match.file.address}, the wildcards match {list(match.keys)}. "
                    for side in (list(images.values()), *masks[:1])
                    for match in side[:1]
                )
                + "They must match the same text in an image and in its mask."
            )
        lone_masks = [
            file
            for file in (*lone_masks, *proposal.strays[1])
            if not holds_text(file) or holds_polygons(file.path)
        ]
        return Pairing(pairs, [*lone_images, *proposal.strays[0]], lone_masks)

    def _with_empty_labels(self, pairing: Pairing) -> Pairing:
        """To YOLO, an image without a text file shows no object."""
        labelled = {image.split for image in pairing.pairs}
        empty = [file for file in pairing.lone_images if file.split in labelled]
        if pairing.lone_masks or not empty:
            return pairing
        self.findings.note(
            "Warning: images without a text file are all background, as YOLO has it: "
            f"{some((file.path for file in empty), 3)}. If they are not labelled yet, set "
            "data.skip_unpaired=true."
        )
        blank = Yolo(None, ())
        pairs = {
            f: Pair(f.path, f.path, fold(bare_name(f.path.name)), drawing=blank) for f in empty
        }
        lone = [file for file in pairing.lone_images if file.split not in labelled]
        return Pairing(pairing.pairs | pairs, lone, [])

    def _wanted(self, role: str, files: list[File]) -> list[File]:
        if role in self.given:
            return sorted(selected(self.given[role], files))
        return sorted(below(self.named[role], files)) if role in self.named else files

    def _texts_by_folder(self) -> list[list[File]]:
        alike: dict[tuple[Path, str], list[File]] = defaultdict(list)
        for file in self._wanted("masks", self.texts):
            alike[file.path.parent, file.path.suffix.lower()].append(file)
        return list(alike.values())

    def _polygon_files(self) -> list[File]:
        """Those of the folders in which any is LabelMe's or YOLO's, and the empty ones."""
        found, empty = [], []
        for files in self._texts_by_folder():
            filled = list(
                islice((f for f in files if f.path.is_file() and f.path.stat().st_size), 9)
            )
            if any(holds_polygons(file.path) for file in filled):
                found += files
            elif not filled:
                empty += files
        return (
            found + empty if found else self._wanted("masks", self.texts) * ("masks" in self.given)
        )

    def _coco_files(self) -> dict[File, Any]:
        contents, faults = {}, []
        for files in self._texts_by_folder():
            for file in files if len(files) <= MAX_COCO_FILES else ():
                if file.path.suffix.lower() == ".json":
                    try:
                        if coco.is_coco(content := read_json(file.path)):
                            contents[file] = content
                    except UserError as error:
                        faults.append((file, error))
        for file, fault in faults:  # a broken file must not cost a split unnoticed
            with suppress(OSError), file.path.open("rb") as stream:
                if re.search(rb'"(annotations|images|categories)"', stream.read(2**20)):
                    raise fault
        outlined = {
            file: content for file, content in contents.items() if coco.has_outlines(content)
        }
        if contents and not outlined:
            raise UserError(
                f"{min(contents).path} has no polygons or run lengths. Boxes do not show outlines: "
                "export the labels for segmentation."
            )
        forms = {_form_of(file) for file in outlined}
        return {file: content for file, content in contents.items() if _form_of(file) in forms}

    def _pair_coco(self, contents: dict[File, Any], skip_unpaired: bool) -> Pairing:
        pictures, trial = self._wanted("images", self.tree.pictures), Findings()
        forms = sorted({_form_of(file) for file in contents})
        pairing = coco.pair_listed(contents, pictures, skip_unpaired, trial)
        if len(forms) > 1 and any(
            problem.text.startswith("is listed") for problem in trial.problems
        ):
            if self.earlier and (own := selected(self.earlier[1], list(contents))) < set(contents):
                return self._pair_coco({file: contents[file] for file in own}, skip_unpaired)
            options = "".join(f"\n    {Proposal('', form).setting()}" for form in forms)
            raise UserError(
                f"Several COCO files in {self.tree.root} label the same images. Say which are "
                f"right:{options}"
            )
        self.chosen = Proposal(self.given.get("images", "*.*"), "|".join(forms))
        self.findings.problems += trial.problems
        self.findings.notes += trial.notes
        self.findings.note(f"The labels are COCO JSON: {some(f.address for f in contents)}.")
        self._note_unused(pairing)
        return pairing

    def _refuse_label_studio(self) -> None:
        found = {f: m for f in self.tree.pictures if (m := _LABEL_STUDIO.fullmatch(f.path.name))}
        if found:
            file, labels = min(found), sorted({match[2] for match in found.values()})
            masks = f"task-*-annotation-*-{found[file][1]}-{{class}}-*.png"
            raise UserError(
                f"{file.path.parent} has a mask for each label ({some(labels)}), to be merged into "
                "one for each image. Label Studio names them by task and not by image, so name "
                "each image by its task, as in task-1.jpg (its JSON export has both names). They "
                f"are then merged by:\n    {Proposal('task-*.*', masks).setting()}"
            )

    def _note_unused(self, pairing: Pairing) -> None:
        used = {file.path for file in (*pairing.lone_images, *pairing.lone_masks)}
        for pair in pairing.pairs.values():
            used.update((pair.image, pair.mask), (path for path, _ in pair.layers))
        unused = {file.folders: file for file in self.tree.pictures if file.path not in used}
        if unused:
            unasked = "masks" not in self.given | self.named
            homes = {file.path.parent for file in unused.values()} - {path.parent for path in used}
            warning = unasked and any(role_named(home.name) == "masks" for home in homes)
            names = some(file.address for file in unused.values())
            self.findings.note(
                f"{'Warning: p' if warning else 'P'}assed over files such as {names}."
            )

    def _note_polygons(self, pairing: Pairing) -> None:
        """Masks are taken before polygons, though only some may have been exported."""
        if "masks" in self.given | self.named or self.chosen.masks.endswith(POLYGON_SUFFIXES):
            return
        count = len(pairing.pairs)
        if len(self.texts) > count and len(files := self._polygon_files()) > count:
            first = files[0].path
            photos = (
                f.path for f in self.tree.pictures if f.path.with_suffix(first.suffix) == first
            )
            images = next((f"*{path.suffix}" for path in photos), "")
            setting = Proposal(images, f"*{first.suffix}").setting()
            self.findings.note(
                f"Warning: there are {count:,} masks, but {len(files):,} files of "
                f"polygons, such as {files[0].address}. To read those instead, set {setting}"
            )

    def _examples(self) -> str:
        firsts = {file.folders: file for file in reversed(self.tree.pictures)}
        return f"Its image files are like {some(f.address for f in reversed(firsts.values()))}."

    def _unread_hint(self) -> str:
        if found := sorted({file.path.suffix.lower() for file in self.tree.others} & _UNREAD):
            return (
                f" Its {some(found)} files are in no form that is read: if they hold the labels, "
                "export them as PNG masks, or as COCO, LabelMe or YOLO polygons."
            )
        return ""


def _form_of(file: File) -> str:
    """A pattern for this file, and for its like in the other splits."""
    return "./" + "/".join(literal(split_within(name)[1]) for name in file.address.split("/"))


def _with_split(file: File, folder: str) -> File:
    """Any name of a folder that a user chose may hold its split, as ``train_x`` does."""
    names = (name for name in file.folders if fnmatchcase(name, folder.rpartition("/")[2]))
    return file._replace(split=split_within(next(names, ""))[0] or file.split)
