"""A user's own images and masks. See docs/your-data.md."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unpoolx.data.folder import classes, holdout, layout, tables
from unpoolx.data.folder.findings import Findings, printable, some
from unpoolx.data.folder.labels import Labels
from unpoolx.data.folder.options import Options
from unpoolx.data.folder.splits import SPLITS, find_splits
from unpoolx.data.folder.survey import Sample, settle_rotation, survey
from unpoolx.data.images import read_image, turn
from unpoolx.data.source import VOID, MaskedImages, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.registry import register


class FolderSplit(MaskedImages):
    def __init__(self, samples: list[Sample], labels: Labels) -> None:
        self.samples, self.labels = samples, labels

    def __len__(self) -> int:
        return len(self.samples)

    def image(self, index: int) -> Tensor:
        return read_image(self.samples[index].pair.image)

    def mask(self, index: int) -> Tensor:
        sample = self.samples[index]
        mask = self.labels.decode(sample.pair.mask, sample.smeared)
        if sample.mask_orientation != 1:
            mask = np.array(turn(Image.fromarray(mask), sample.mask_orientation))
        return torch.from_numpy(mask)


@register("data", "folder")
class UserFolder(SegmentationSource):
    """Checks every file, works out the classes and splits, and prints what it decided.

    `decided` is what an earlier run worked out. The classes are then fixed, and each split is
    checked only when it is asked for.
    """

    def __init__(
        self,
        root: str | Path | None = None,
        images: str | None = None,
        masks: str | None = None,
        classes: Any = None,
        ignore: Any = None,
        encoding: str = "auto",
        snap: bool = False,
        mask_rotation: str = "auto",
        skip_unpaired: bool = False,
        val_fraction: float = 0.2,
        split_seed: int = 0,
        decided: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(val_fraction, int | float) or not 0 < val_fraction < 1:
            raise UserError(f"data.val_fraction must lie between 0 and 1, not {val_fraction!r}.")
        self.root = _existing_folder(root)
        self.options = Options(ignore, encoding, snap, mask_rotation)
        self.decided = decided or {}
        self.chosen = {
            role: _pattern(role, name, self.root)
            for role, name in (("images", images), ("masks", masks))
            if name is not None
        }
        self.findings: dict[str | None, Findings] = defaultdict(Findings)
        folders = self._walk()
        self.pairs = find_splits(folders, skip_unpaired, self.findings)
        self.parts: dict[str, FolderSplit] = {}
        self.printed: set[str] = set()
        if decided:
            self.table = self._read_table(classes, folders)
            self._recall()
        else:
            self._decide(classes, folders, val_fraction, split_seed)
        self.class_names = list(self.decided["labels"]["names"])
        self.class_colours = [tables.channels_of(c) for c in self.decided["labels"]["colours"]]
        self.findings[None].stop_on_problems(sound=self)

    def decisions(self) -> dict[str, Any]:
        return {"root": str(self.root), **self.chosen, "decided": self.decided}

    def split(self, name: str) -> MaskedImages:
        if name in SPLITS and name not in self.splits:
            raise UserError(
                f"{self.root} has no '{name}' split, only {' and '.join(self.splits)}. Set "
                f"split={self.splits[-1]} to score that one, or set data.root to other images."
            )
        return super().split(name)

    def open_split(self, name: str) -> MaskedImages:
        if name not in self.parts:
            part = self.parts[name] = self._fit(name)
            findings = Findings()
            if name != "train":
                trained = holdout.Record(self.decided["trained"])
                holdout.warn_of_copies(name, part.samples, trained, findings)
            self._print(findings.notes)
        return self.parts[name]

    def _walk(self) -> list[layout.Folder]:
        folders = layout.walk(self.root, self.chosen)
        found = {folder.role for folder in folders}
        if missing := [role for role in self.chosen if role not in found]:
            if not self.decided:
                name = self.chosen[missing[0]]
                raise UserError(f"{self.root} has no folder '{name}'. Correct data.{missing[0]}.")
            # The names were given for the training folder, and this is another one.
            return layout.walk(self.root, {r: n for r, n in self.chosen.items() if r in found})
        return folders

    def _read_table(self, given: Any, folders: list[layout.Folder]) -> tables.Table | None:
        if given is None or given is False:
            return tables.find_table(folders) if given is None else None
        if isinstance(given, list | tuple | dict):
            try:
                rows = tables.rows_from_values(given)
            except ValueError as error:
                raise UserError(f"In data.classes, {error}.") from None
            return tables.make_table("data.classes", rows)
        for path in self.root / str(given), Path(str(given)).expanduser():
            if path.is_file():
                return tables.read_table(path)
        if self.decided:
            return None
        raise UserError(
            f"The class table {given} is neither in {self.root} nor in the working folder. Set "
            "data.classes to a file, or to names as in data.classes=[background,crack]."
        )

    def _survey(self, splits: list[str], findings: Findings) -> tuple[list[Sample], bool]:
        """The samples of these splits in order, and whether their labels are in alpha."""
        pairs = [pair for split in splits for pair in self.pairs[split]]
        for split in splits:
            findings.problems += self.findings[split].problems
        first_look, from_alpha = Findings(), self.options.encoding == "alpha"
        samples = survey(pairs, from_alpha, first_look)
        if not from_alpha and self._labels_are_in_alpha(samples):
            first_look, from_alpha = Findings(), True
            samples = survey(pairs, from_alpha, first_look)
        findings.problems += first_look.problems
        if from_alpha:
            findings.note("The labels are read from the masks' alpha channel.")
        if dark := [sample.pair.image for sample in samples if sample.dark]:
            findings.note(
                f"Warning: 16-bit images that use little of their range come out nearly black: "
                f"{some(dark, 3)}. Scale them all up by one factor."
            )
        chosen = None if self.options.mask_rotation == "auto" else self.options.mask_rotation
        self.rotation = settle_rotation(samples, chosen, self.decided.get("rotation"), findings)
        return samples, from_alpha

    def _labels_are_in_alpha(self, samples: list[Sample]) -> bool:
        """Whether the masks are one colour throughout, and that colour names no class."""
        if self.options.encoding in ("index", "colour") or not any(s.see_through for s in samples):
            return False
        ink = {f"#{colour:06x}" for sample in samples for colour in sample.ink}
        if self.decided:
            return len(ink) <= 1 and (self.decided["labels"]["from_alpha"] or ink == {"#000000"})
        named = {row.colour for row in self.table.rows} if self.table else set()
        return len(ink) == 1 and not ink & (named - {"#000000"})

    def _decide(self, given: Any, folders: list[layout.Folder], fraction: float, seed: int) -> None:
        findings = self.findings[None]
        self.table, table_is_broken = None, False
        try:
            self.table = self._read_table(given, folders)
        except UserError as error:
            findings.problem(None, str(error))
            table_is_broken = True
        samples, from_alpha = self._survey(list(self.pairs), findings)
        if table_is_broken:
            findings.stop_on_problems()
        try:
            labels = classes.decide(samples, self.table, self.options, findings)
        except UserError as error:
            findings.problem(None, str(error))
            findings.stop_on_problems()
        labels.from_alpha = from_alpha
        indices = labels.check(samples, self._hint(labels), findings)
        present = {sample.pair: found for sample, found in zip(samples, indices, strict=True)}

        remaining = iter(samples)
        parts = {split: [next(remaining) for _ in pairs] for split, pairs in self.pairs.items()}
        if "train" in parts and "val" not in parts:
            if len(parts["train"]) > 1:
                parts["train"], parts["val"] = holdout.hold_out(parts["train"], fraction, seed)
                findings.note(f"Validation images are held out with data.split_seed={seed}.")
            elif not findings.problems:
                findings.problem(
                    self.root, "has one training pair, which leaves 'val' empty. Add more pairs."
                )
        if not findings.problems:
            _check_classes(parts, present, labels, self.root, findings)
        if findings.problems:  # check-data still counts and draws the other pairs
            parts = _sound_parts(parts, findings)
            if not parts or not labels.names:
                findings.stop_on_problems()

        self.splits = tuple(split for split in SPLITS if split in parts)
        self.parts = {split: FolderSplit(parts[split], labels) for split in self.splits}
        self.decided = {
            "labels": labels.to_plain(),
            "rotation": self.rotation,
            "trained": holdout.record(parts.get("train", [])),
            "held_out": "" if "val" in self.pairs else holdout.record(parts.get("val", [])),
        }
        trained = holdout.Record(self.decided["trained"])
        for split in ("val", "test"):
            holdout.warn_of_copies(split, parts.get(split, []), trained, findings)
        origin = self.table.origin if self.table else "the masks"
        title = f"{len(labels.names)} classes, from {origin}:"
        self._print([self._sizes(), *findings.notes, title, *labels.describe()])

    def _recall(self) -> None:
        """Open the splits as an earlier run made them."""
        self.findings[None].stop_on_problems()
        self.splits = tuple(self.pairs)
        if "train" not in self.pairs or "val" in self.pairs:
            return
        whole, findings = self._fit("train"), Findings()
        trained, held_out = (holdout.Record(self.decided[key]) for key in ("trained", "held_out"))
        parts = holdout.sort_again(whole.samples, trained, held_out, findings)
        new = parts.pop("new")
        if not parts["train"]:  # nothing here was trained on, so all of it can be scored
            parts["val"] = parts["test"] = whole.samples
        elif new:
            parts["test"] = new
            findings.note(f"Images that are new to the run, and not trained on: {len(new):,}.")
        if "test" in self.pairs:
            parts.pop("test", None)
        self.parts = {name: FolderSplit(part, whole.labels) for name, part in parts.items() if part}
        self.splits = tuple(s for s in SPLITS if s in self.parts or s == "test" in self.pairs)
        self._print([self._sizes(), *findings.notes])

    def _fit(self, split: str) -> FolderSplit:
        findings = Findings(notes=list(self.findings[None].notes))
        samples, from_alpha = self._survey([split], findings)
        earlier = Labels.from_plain(self.decided["labels"])
        labels = classes.fit(earlier, samples, self.table, self.options, findings)
        labels.from_alpha = from_alpha
        hint = f"The checkpoint knows only the classes {some(earlier.names, 8)}."
        labels.check(samples, hint, findings)
        findings.stop_on_problems()
        changed = labels.describe() if labels.lookup != earlier.lookup else []
        self._print([*findings.notes, *changed])
        return FolderSplit(samples, labels)

    def _hint(self, labels: Labels) -> str:
        """What to do about a value or colour that the table lacks."""
        if self.table is None:
            return "Correct the mask."
        rows, origin = self.table.rows, self.table.origin
        if rows[0].colour is None and "colour" in labels.encodings.values():
            return f"Give each class in {origin} its colour, as in 'road,128,64,128'."
        if rows[0].value is None and "colour" not in labels.encodings.values():
            return (
                f"The rows of {origin} stand for the values 0 to {len(rows) - 1}. Correct the "
                "mask, add the missing row (background too needs one), or give each row its "
                "value, as in 'road,7'."
            )
        return f"Correct the mask, or add the class to {origin}."

    def _sizes(self) -> str:
        counts = ", ".join(f"{len(part):,} {name}" for name, part in self.parts.items())
        sound = " without a problem" if self.findings[None].problems else ""
        return f"Data in {self.root}{sound}: {counts}."

    def _print(self, lines: list[str]) -> None:
        if os.environ.get("RANK", "0") == "0":
            for line in lines:
                if line not in self.printed:
                    print(printable(line), flush=True)
        self.printed.update(lines)


def _sound_parts(parts: dict[str, list[Sample]], findings: Findings) -> dict[str, list[Sample]]:
    faulty = {problem.file for problem in findings.problems}
    sound = {
        split: [s for s in part if not s.smeared and not faulty & {s.pair.image, s.pair.mask}]
        for split, part in parts.items()
    }
    return {split: part for split, part in sound.items() if part}


def _check_classes(
    parts: dict[str, list[Sample]],
    present: dict[Any, set[int]],
    labels: Labels,
    root: Path,
    findings: Findings,
) -> None:
    for number, split in enumerate(split for split in SPLITS if split in parts):
        masks = Counter(index for sample in parts[split] for index in present[sample.pair])
        scored = [name for index, name in enumerate(labels.names) if masks[index]]
        if not scored:
            findings.problem(
                root, f"has only ignored pixels in '{split}'. Add labelled masks, or ignore less."
            )
        elif len(scored) == 1 and number == 0:
            unscored = " If the ignored pixels are a class, set data.ignore=[]." * bool(masks[VOID])
            findings.problem(
                root,
                f"has only one scored class in '{split}' ('{scored[0]}'), so there is nothing to "
                f"learn. Check that the masks were exported with their labels.{unscored}",
            )
        elif split == "train" and len(scored) < len(labels.names):
            absent = (name for name in labels.names if name not in scored)
            findings.note(f"Warning: these classes are in no training mask: {some(absent, 8)}.")


def _existing_folder(root: str | Path | None) -> Path:
    if root is None:
        raise UserError(f"data=folder needs data.root=DIR. {layout.EXPECTED}")
    path = Path(os.path.abspath(os.path.expanduser(str(root))))  # noqa: PTH100, PTH111
    if not path.is_dir():
        cause = "is a file. If it is an archive, unpack it" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}. Set data.root to the folder with your images and masks.")
    return path


def _pattern(role: str, name: object, root: Path) -> str:
    """Relative to the root, so that a checkpoint scored on another root never reads the old one."""
    path = Path(str(name))
    if path.is_relative_to(root):
        path = path.relative_to(root)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UserError(
            f"data.{role} must name a folder inside {root}. Set data.root to a folder above both "
            "the images and the masks, or link them into one."
        )
    return path.as_posix()
