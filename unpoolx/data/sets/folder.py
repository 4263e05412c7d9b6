"""A user's own images and masks. See docs/your-data.md."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unpoolx.checks import check_count, check_flag
from unpoolx.data.bands import RGB, Bands, choose_bands, read_as
from unpoolx.data.class_names import named_background
from unpoolx.data.fingerprints import Fingerprint
from unpoolx.data.folder import classes, doubts, drawings, groups, holdout, layout, reading, tables
from unpoolx.data.folder.findings import Findings, printable, some
from unpoolx.data.folder.holdout import Parts
from unpoolx.data.folder.labels import Labels
from unpoolx.data.folder.layout import SPLITS
from unpoolx.data.folder.masks import BLACK
from unpoolx.data.folder.options import Options
from unpoolx.data.folder.patterns import names_files
from unpoolx.data.folder.splits import find_splits
from unpoolx.data.folder.survey import Pages, Sample, count_pages, settle_rotation, survey
from unpoolx.data.images import turn
from unpoolx.data.source import MaskedImages, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.registry import register

RECORDS = {"train": "trained", "val": "held_out", "test": "held_out_test"}  # in a checkpoint


class FolderSplit(MaskedImages):
    def __init__(
        self, samples: list[Sample], labels: Labels, bands: Bands | None, root: Path
    ) -> None:
        self.samples, self.labels, self.bands, self.root = samples, labels, bands, root

    def __len__(self) -> int:
        return len(self.samples)

    def image_name(self, index: int) -> str:
        pair = self.samples[index].pair
        return pair.image.relative_to(self.root).with_name(pair.title).as_posix()

    def image(self, index: int) -> Tensor:
        pair = self.samples[index].pair
        # A model that takes files as a viewer shows them must still be given the right page.
        bands = self.bands or (None if pair.page is None else RGB)
        return read_as(pair.image, pair.page or 0, bands)

    def mask(self, index: int) -> Tensor:
        sample = self.samples[index]
        mask = self.labels.decode(sample)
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
        channels: int | None = None,
        group: str | None = None,
        folds: int | None = None,
        fold: int = 0,
        test_fraction: float | None = None,
    ) -> None:
        plan = holdout.Plan(val_fraction, test_fraction, folds, fold, split_seed)
        groups.check_group(group)
        check_flag("data.skip_unpaired", skip_unpaired)
        if channels is not None:
            check_count("data.channels", channels)
        self.root, self.group = _existing_folder(root), group
        self.options = Options(ignore, encoding, snap, mask_rotation)
        self.decided = decided or {}
        self.chosen = {
            role: _pattern(role, name, self.root)
            for role, name in (("images", images), ("masks", masks))
            if name is not None
        }
        self.findings: dict[str | None, Findings] = defaultdict(Findings)
        self.parts: dict[str, FolderSplit] = {}
        self.printed: dict[str, None] = {}
        tree = layout.walk(self.root)
        earlier = self.decided.get("patterns", []) if decided else None
        reader = reading.Reader(tree, self.chosen, earlier, self.findings[None])
        self.pairs = find_splits(reader, skip_unpaired, self.findings)
        if decided:
            self.bands = Bands(**decided["bands"]) if "bands" in decided else None
            self.pages = Pages.FIRST
            if self.bands:
                self.pages = Pages.BANDS if self.bands.paged else Pages.SAMPLES
            self.table = self._find_classes(classes, tree)
            self._recall()
        else:
            self._decide(classes, tree, channels, plan, group)
            self.decided["patterns"] = list(reader.chosen[:2])
        self.class_names = list(self.decided["labels"]["names"])
        self.class_colours = [tables.channels_of(c) for c in self.decided["labels"]["colours"]]
        self.background_class = _background(Labels.from_plain(self.decided["labels"]))
        self.findings[None].stop_on_problems(sound=self)

    def listing(self, whole: bool = False) -> dict[str, list[str]]:
        """The images of each split. A stack that is in several has its pages listed, from 0."""
        opened = {
            split: [sample.pair for sample in (part.samples if whole else self._kept(split))]
            for split, part in self.parts.items()
        }
        pairs = {split: (self.pairs | opened)[split] for split in self.splits}
        homes = Counter(image for part in pairs.values() for image in {p.image for p in part})
        return {
            split: list(
                dict.fromkeys(
                    printable(pair.image.relative_to(self.root).as_posix(), "utf-8")
                    + f"#{pair.page}" * (pair.page is not None and homes[pair.image] > 1)
                    for pair in part
                )
            )
            for split, part in pairs.items()
        }

    def image_groups(self, split: str) -> list[str | Path]:
        """Those of data.group. Otherwise only the pages of a stack go together."""
        self.split(split)
        samples = self._kept(split)
        names = groups.groups_of(samples, self.group, self.root) if self.group else None
        return [
            sample.pair.image if name is None else name
            for sample, name in zip(samples, names or [None] * len(samples), strict=True)
        ]

    def find_fingerprints(self, split: str) -> list[Fingerprint]:
        images = [holdout.fingerprint(sample) for sample in self.parts[split].samples]
        if split != "train":
            return images
        # Where each split starts at 0001.png, a namesake that looks alike is another image.
        uses = Counter(pair.name for pairs in self.pairs.values() for pair in pairs)
        names = (s.pair.name.removesuffix(f"#{s.pair.page}") for s in self.parts[split].samples)
        return [
            image._replace(name="") if uses[name] > 1 else image
            for image, name in zip(images, names, strict=True)
        ]

    def _kept(self, split: str) -> list[Sample]:
        left_out = self.left_out(split)
        return [s for k, s in enumerate(self.parts[split].samples) if k not in left_out]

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
            part = self.parts[name] = self._fit([name])
            findings = Findings()
            if name != "train":
                holdout.warn_of_copies(name, part.samples, self._record("train"), findings)
            self._print(findings.notes)
        self.parts[name].bands = self.bands  # which may be a checkpoint's by now
        return self.parts[name]

    def _find_classes(self, given: Any, tree: layout.Tree) -> tables.Table | None:
        """The class table. Labels that name their classes get their values here."""
        pairs = [pair for part in self.pairs.values() for pair in part]
        own = {} if self.pages is Pages.FIRST else drawings.own_tables(pairs, tree, given is None)
        table = None
        if not own or given is not None:
            table = tables.choose_table(given, tree, required=not self.decided)
        drawn = drawings.number_classes(self.pairs, tree, table, own, self.options, self.findings)
        if drawn is None:
            return table
        if self.options.encoding == "binary" and not any(pair.layers for pair in pairs):
            return drawn if len(drawn.rows) == 2 else None
        self.options = replace(self.options, encoding="index")
        return drawn

    def _survey(self, splits: list[str], findings: Findings) -> tuple[list[Sample], bool]:
        """The samples of these splits in order, and whether their labels are in alpha."""
        pairs = [pair for split in splits for pair in self.pairs[split]]
        for split in splits:
            findings.problems += self.findings[split].problems
        first_look, from_alpha = Findings(), self.options.encoding == "alpha"
        samples = survey(pairs, from_alpha, self.pages, first_look)
        if not from_alpha and self._labels_are_in_alpha(samples):
            first_look, from_alpha = Findings(), True
            samples = survey(pairs, from_alpha, self.pages, first_look)
        findings.problems += first_look.problems
        findings.notes += first_look.notes
        if from_alpha:
            findings.note("The labels are read from the masks' alpha channel.")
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

    def _decide(
        self,
        given: Any,
        tree: layout.Tree,
        channels: int | None,
        plan: holdout.Plan,
        group: str | None,
    ) -> None:
        findings = self.findings[None]
        first = next((pair for pairs in self.pairs.values() for pair in pairs), None)
        paged = False
        if first and (channels or 0) > 1:
            paged = (count_pages(first.image), count_pages(first.mask)) == (channels, 1)
        self.pages = Pages.BANDS if paged else Pages.SAMPLES
        self.table, table_is_broken = None, False
        try:
            self.table = self._find_classes(given, tree)
        except UserError as error:
            findings.problem(None, str(error))
            table_is_broken = True
            if first and (first.drawing or first.mask.suffix.lower() in (".json", ".txt")):
                findings.stop_on_problems()
        samples, from_alpha = self._survey(list(self.pairs), findings)
        if table_is_broken or not any(sample.look for sample in samples):
            findings.stop_on_problems()
        try:
            labels = classes.decide(samples, self.table, self.options, findings)
            looks = {sample.look: sample.pair.image for sample in samples[::-1] if sample.look}
            bands, notes = choose_bands(looks, channels)
        except UserError as error:
            findings.problem(None, str(error))
            findings.stop_on_problems()
        self.bands = bands._replace(paged=paged)
        findings.notes += notes
        labels.from_alpha = from_alpha
        indices = labels.check(samples, classes.hint(self.table, labels), findings)
        present = {id(sample): found for sample, found in zip(samples, indices, strict=True)}

        split_of = {pair.image: split for split, pairs in self.pairs.items() for pair in pairs}
        parts: Parts = {split: [] for split in self.pairs}
        for sample in samples:
            parts[split_of[sample.pair.image]].append(sample)
        made: Parts = {}
        try:
            made = groups.split_up(parts, plan, group, self.root, findings)
        except UserError as error:
            if not findings.problems:  # which may be why there are too few pairs
                findings.problem(None, str(error))
        parts |= made
        if made:
            findings.note(f"Images are held out with data.split_seed={plan.seed}.")
        if not findings.problems:
            doubts.check_learnable(parts, present, labels, self.root, findings)
            doubts.check_field_of_view(parts.get("train", []), findings)
            groups.warn_of_shared_groups(parts, made, group, self.root, findings)
        if findings.problems:  # check-data still counts and draws the other pairs
            parts = _sound_parts(parts, findings)
            if not parts or not labels.names:
                findings.stop_on_problems()

        self.splits = tuple(split for split in SPLITS if split in parts)
        self.parts = {
            split: FolderSplit(parts[split], labels, self.bands, self.root) for split in self.splits
        }
        self.decided = {
            "labels": labels.to_plain(),
            "rotation": self.rotation,
            "bands": self.bands._asdict(),
            "pooled": bool(plan.folds),
        }
        for split, key in RECORDS.items():
            is_ours = split == "train" or split in made
            self.decided[key] = holdout.record(parts.get(split, []) if is_ours else [])
        for split in ("val", "test"):
            holdout.warn_of_copies(split, parts.get(split, []), self._record("train"), findings)
        origin = self.table.origin if self.table else "the masks"
        title = f"{len(labels.names)} classes, from {origin}:"
        self._print([self._sizes(), *findings.notes, title, *labels.describe()])

    def _record(self, split: str) -> holdout.Record:
        return holdout.Record(self.decided.get(RECORDS[split], ""))

    def _recall(self) -> None:
        """Open the splits as an earlier run made them."""
        self.findings[None].stop_on_problems()
        self.splits = tuple(self.pairs)
        records = {split: self._record(split) for split in SPLITS}
        pooled = self.decided.get("pooled") and "val" in self.pairs
        has_val = "val" in self.pairs and not pooled
        if "train" not in self.pairs or (has_val and not records["test"].images):
            return
        whole, findings = self._fit(["train", "val"] if pooled else ["train"]), Findings()
        parts = holdout.sort_again(whole.samples, records, findings)
        new = parts.pop("new")
        if not parts["train"] and "val" in self.pairs:  # another set, with splits of its own
            return
        if not parts["train"]:  # nothing here was trained on, so all of it can be scored
            parts["val"] = parts["test"] = whole.samples
        elif new:
            parts["test"] = parts["test"] or new
            findings.note(f"Images that are new to the run, and not trained on: {len(new):,}.")
        on_disk = {"test", "val" if has_val else "test"} & self.pairs.keys()
        self.parts = {
            name: FolderSplit(records[name].in_order(part), whole.labels, self.bands, self.root)
            for name, part in parts.items()
            if part and name not in on_disk
        }
        self.splits = tuple(split for split in SPLITS if split in self.parts or split in on_disk)
        self._print([self._sizes(), *findings.notes])

    def _fit(self, splits: list[str]) -> FolderSplit:
        findings = Findings(notes=list(self.findings[None].notes))
        samples, from_alpha = self._survey(splits, findings)
        earlier = Labels.from_plain(self.decided["labels"])
        labels = classes.fit(earlier, samples, self.table, self.options, findings)
        labels.from_alpha = from_alpha
        hint = f"The checkpoint knows only the classes {some(earlier.names, 8)}."
        labels.check(samples, hint, findings)
        findings.stop_on_problems()
        changed = labels.describe() if labels.lookup != earlier.lookup else []
        self._print([*findings.notes, *changed])
        if splits == ["train"]:
            samples = self._record("train").in_order(samples)
        return FolderSplit(samples, labels, self.bands, self.root)

    def _sizes(self) -> str:
        counts = ", ".join(f"{len(part):,} {name}" for name, part in self.parts.items())
        sound = " without a problem" if self.findings[None].problems else ""
        return f"Data in {self.root}{sound}: {counts}."

    def _print(self, lines: list[str]) -> None:
        if os.environ.get("RANK", "0") == "0":
            for line in lines:
                if line not in self.printed:
                    print(printable(line), flush=True)
        self.printed |= dict.fromkeys(lines)
        marked = (line for line in self.printed if line.startswith("Warning: "))
        self.warnings = [line.removeprefix("Warning: ") for line in marked]


def _background(labels: Labels) -> int | None:
    """Of two classes with other names it is the one that is 0 or black, in whichever row."""
    named = named_background(labels.names)
    if named is not None or len(labels.names) != 2:
        return named
    return 1 if labels.lookup.get(0, labels.lookup.get(BLACK)) == 1 else 0


def _sound_parts(parts: Parts, findings: Findings) -> Parts:
    faulty = {problem.file for problem in findings.problems}
    sound = {
        split: [s for s in part if not s.smeared and not faulty & {s.pair.image, s.pair.mask}]
        for split, part in parts.items()
    }
    return {split: part for split, part in sound.items() if part}


def _existing_folder(root: str | Path | None) -> Path:
    if root is None:
        raise UserError("data=folder needs data.root=DIR, the folder with your images and masks.")
    path = Path(os.path.abspath(os.path.expanduser(str(root))))  # noqa: PTH100, PTH111
    if not path.is_dir():
        cause = "is a file. If it is an archive, unpack it" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}. Set data.root to the folder with your images and masks.")
    return path


def _pattern(role: str, name: object, root: Path) -> str:
    """Relative to the root, so that a checkpoint scored on another root never reads the old one."""
    path = Path(str(name))
    if not path.is_absolute() and names_files(str(name)) and ".." not in path.parts:
        return str(name)
    if path.is_relative_to(root):
        path = path.relative_to(root)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UserError(
            f"data.{role} must name a folder or files inside {root}. Set data.root to a folder "
            "above both the images and the masks, or link them into one."
        )
    return path.as_posix()
