"""A user's own images and masks. See docs/your-data.md."""

import os
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from functools import wraps
from typing import Any

from unpoolx.data.class_names import named_background
from unpoolx.data.fingerprints import Fingerprint, as_text, from_text
from unpoolx.data.folder import check, groups, layouts, records, refit, suggest, tables
from unpoolx.data.folder.dataset import FolderSplit
from unpoolx.data.folder.files import SPLITS, Tree, walk
from unpoolx.data.folder.keys import Keys, existing_folder, relative_pattern
from unpoolx.data.folder.lists import listed_splits
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.report import Report, printable, some
from unpoolx.data.folder.scan import Sample
from unpoolx.data.folder.spec import BLACK, Groups, Spec, channels_of, read_spec
from unpoolx.data.folder.splits import APART, Splitter, check_plan
from unpoolx.data.source import MaskedImages, SegmentationSource
from unpoolx.errors import UserError
from unpoolx.messages import log
from unpoolx.registry import register


@register("data", "folder")
class UserFolder(SegmentationSource):
    """Reads a folder by a spec. What `spec` and the other keys leave open is suggested.

    `run` has a stored run's fingerprints of its splits and of its class table. The classes and
    splits are then fixed, and each split is checked only when it is asked for.
    """

    # The registry reads a set's keys from its signature.
    @wraps(Keys.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, **given: Any) -> None:
        self.keys = keys = Keys(**given)
        self.root, self.run = existing_folder(keys.root), keys.run or {}
        keys.images = relative_pattern("images", keys.images, self.root)
        keys.masks = relative_pattern("masks", keys.masks, self.root)
        self.spec = Spec() if keys.spec is None else read_spec(keys.spec)
        keys.write_reading(self.spec)
        self.parts: dict[str, FolderSplit] = {}
        self.printed: dict[str, None] = {}
        self.report = Report()
        if keys.run:
            self._reopen(walk(self.root))
        else:
            keys.write_meaning(self.spec, self.root)
            check_plan(self.spec.splits, keys.fold)
            self._open(walk(self.root), keys.fold)
        self.bands, self.class_names = self.spec.images.bands, self.spec.names
        self.class_colours = [channels_of(str(each.colour)) for each in self.spec.classes]
        self.background_class = named_background(self.class_names)
        if self.background_class is None and len(self.class_names) == 2:  # in whichever row
            self.background_class = int(bool({0, BLACK} & {*self.spec.classes[1].values}))
        if not keys.run:
            self.report.stop_on_problems(sound=self)

    def _open(self, tree: Tree, fold: int) -> None:
        """Complete the spec, check every pair against it, and hold out what is missing."""
        spec, report, table = self.spec, self.report, None
        self.pairs = layouts.suggest_pairs(tree, spec, self.keys, report)
        with report.naming_errors():  # so that the files' problems are listed too
            if not spec.classes:
                table = tables.choose_table(self.keys.classes, tree, spec.masks.names)
        pairs = [pair for part in self.pairs.values() for pair in part]
        samples = suggest.Suggester(spec, table, self.keys, report).read_new(pairs)
        check.check_annotated(spec, samples, report)
        faulty = {problem.file for problem in report.problems}  # check-data still counts the others
        sound = [s for s in samples if not faulty & {s.pair.image, s.pair.mask}]
        if not sound or not spec.classes:
            report.stop_on_problems()
            raise UserError(f"{self.root} has no image with a labelled mask.")
        parts = {split: [s for s in sound if s.pair.split == split] for split in self.pairs}
        self.run = {"train": "", "table": table and table.digest, "lists": listed_splits(tree)}
        # The files' problems may be why there are too few pairs.
        with suppress(UserError) if report.problems else report.naming_errors():
            splitter = Splitter(parts, spec.splits, fold, self.root, report)
            spec.groups = spec.groups or groups.suggest(sound, splitter.pool, report)
            if self.keys.group or spec.groups.has_table:
                groups.require_all_named(splitter.pool, spec.groups, self.root)
            parts = parts | (made := splitter.split(spec.groups))
            self.run |= {k: as_text(s.fingerprint for s in part) for k, part in made.items()}
        parts = {split: parts[split] for split in SPLITS if parts.get(split)}
        if not report.problems:
            check.check_learnable(spec, parts, self.root, report)
            check.check_field_of_view(spec, parts.get("train", []), bool(self.keys.masks), report)
        self.parts = {split: FolderSplit(part, spec, self.root) for split, part in parts.items()}
        self.splits = tuple(parts)
        report.notes += [line for split in parts for line in self._copies_in(split)]
        title = f"{len(spec.classes)} classes{f', from {table.origin}' if table else ''}:"
        self._print([self._sizes(), *report.notes, title, *spec.describe_classes()])

    def _reopen(self, tree: Tree) -> None:
        """Open the splits as the run made them."""
        self.records = {k: records.Fingerprints(self.run.get(k, "")) for k in (*SPLITS, APART)}
        self.spec, self.pairs, self.report = records.pair_again(
            tree, self.spec, self.keys, self.records, self.run.get("lists")
        )
        how = self.spec.masks
        table = tables.choose_table(self.keys.classes, tree, how.names, required=False)
        is_other = table and self.run.get("table") not in (None, table.digest)
        self.table = table if is_other or (how.format == "yolo" and not how.names) else None
        Report([each for each in self.report.problems if not each.split]).stop_on_problems()
        self.splits = tuple(self.pairs)
        pooled = self.spec.splits.folds and "val" in self.pairs
        has_val = "val" in self.pairs and not pooled
        if "train" not in self.pairs or (has_val and not self.records["test"].places):
            return
        whole, report = self._read(["train", "val"] if pooled else ["train"]), Report()
        parts = records.sort_again(whole.samples, self.records, report)
        if not parts["train"] and "val" in self.pairs:  # another set, with splits of its own
            return
        if not parts["train"]:  # nothing here was trained on, so all of it can be scored
            parts["val"] = parts["test"] = whole.samples
        elif new := parts["new"]:
            parts["test"] = parts["test"] or new
            report.note(f"Images that are new to the run, and not trained on: {len(new):,}.")
        on_disk = {"test", "val" if has_val else "test"} & self.pairs.keys()
        for split in (split for split in SPLITS if parts[split] and split not in on_disk):
            samples = self.records[split].in_order(parts[split])
            self.parts[split] = FolderSplit(samples, whole.spec, self.root)
        self.splits = tuple(split for split in SPLITS if split in self.parts or split in on_disk)
        self._print([self._sizes(), *report.notes])

    def _read(self, splits: list[str]) -> FolderSplit:
        """These of the folder's own splits, in the run's classes."""
        problems = [each for each in self.report.problems if each.split in splits]
        spec, report = deepcopy(self.spec), Report(problems, list(self.report.notes))
        pairs = [pair for split in splits for pair in self.pairs[split]]
        samples = refit.Refitter(spec, self.table, self.keys, report).read_again(pairs)
        report.stop_on_problems()
        changed = spec.describe_classes() if spec.lookup() != self.spec.lookup() else []
        self._print(report.notes + changed)
        return FolderSplit(samples, spec, self.root)

    def open_split(self, name: str) -> MaskedImages:
        if name not in self.parts:
            part = self.parts[name] = self._read([name])
            if name == "train":
                apart = self.records[APART].places
                kept = [each for each in part.samples if each.fingerprint[:2] not in apart]
                part.samples = self.records["train"].in_order(kept)
            self._print(self._copies_in(name))
        self.parts[name].bands = self.bands  # which may be a checkpoint's by now
        return self.parts[name]

    def split(self, name: str) -> MaskedImages:
        if name in SPLITS and name not in self.splits:
            raise UserError(
                f"{self.root} has no '{name}' split, only {' and '.join(self.splits)}. Set "
                f"split={self.splits[-1]} to score that one, or set data.root to other images."
            )
        return super().split(name)

    def listing(self, whole: bool = False) -> dict[str, list[str]]:
        """The images of each split. A stack that is in several has its pages listed, from 0."""
        pairs = {split: self.pairs.get(split, []) for split in self.splits}
        for split, part in self.parts.items():
            pairs[split] = [each.pair for each in (part.samples if whole else self._kept(split))]
        homes = Counter(image for part in pairs.values() for image in {p.image for p in part})

        def title(pair: Pair) -> str:
            name = pair.title if homes[pair.image] > 1 else pair.image.name
            return printable(pair.image.relative_to(self.root).with_name(name).as_posix(), "utf-8")

        return {split: [*dict.fromkeys(map(title, part))] for split, part in pairs.items()}

    def description(self) -> str:
        return self.spec.to_yaml()

    def image_groups(self, split: str) -> list[tuple[str, int]]:
        self.split(split)
        return groups.find_groups(self._kept(split), self.spec.groups or Groups(), self.root)

    def find_fingerprints(self, split: str) -> list[Fingerprint]:
        samples = self.parts[split].samples
        if split != "train":
            return [sample.fingerprint for sample in samples]
        # Where each split starts at 0001.png, a namesake that looks alike is another image.
        uses = Counter(pair.name for pairs in self.pairs.values() for pair in pairs)
        names = (sample.pair.name.removesuffix(f"#{sample.pair.page}") for sample in samples)
        return [
            sample.fingerprint._replace(name="") if uses[name] > 1 else sample.fingerprint
            for sample, name in zip(samples, names, strict=True)
        ]

    def decisions(self) -> dict[str, Any]:
        in_spec = {"images": None, "masks": None, "spec": self.spec.to_plain()}
        return {"root": str(self.root), **in_spec, "run": self.run}

    def _copies_in(self, split: str) -> list[str]:
        """A warning, if it has training images."""
        trained = {image.pixels for image in from_text(self.run["train"])}
        seen = [s.pair.title for s in self.parts[split].samples if s.fingerprint.pixels in trained]
        text = f"'{split}' has copies of training images, which are not scored: {some(seen, 3)}."
        return [f"Warning: {text}"] if seen and split != "train" else []

    def _kept(self, split: str) -> list[Sample]:
        left_out = self.left_out(split)
        return [s for k, s in enumerate(self.parts[split].samples) if k not in left_out]

    def _sizes(self) -> str:
        counts = ", ".join(f"{len(part):,} {name}" for name, part in self.parts.items())
        which = " without a problem" if self.report.problems else ""
        return f"Data in {self.root}{which}: {counts}."

    def _print(self, lines: list[str]) -> None:
        for line in dict.fromkeys(lines):
            if line not in self.printed and os.environ.get("RANK", "0") == "0":
                (log.warning if line.startswith("Warning: ") else log.info)(printable(line))
        self.printed |= dict.fromkeys(lines)
        marked = (line for line in self.printed if line.startswith("Warning: "))
        self.warnings = [line.removeprefix("Warning: ") for line in marked]
