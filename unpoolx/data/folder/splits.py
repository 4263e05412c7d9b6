"""Holds whole groups out, and keeps the twins of held-out images from training."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from unpoolx.checks import check_whole
from unpoolx.data.folder import groups as related
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.scan import Sample
from unpoolx.data.folder.spec import Groups, Splits
from unpoolx.errors import UserError

Part = list[Sample]
SplitSamples = dict[str, Part]
APART = "apart"  # the images that are in no split, since they are too like held-out ones


def check_plan(plan: Splits, fold: int) -> None:
    for split, share in ("val", plan.val_fraction), ("test", plan.test_fraction or 0.5):
        if not isinstance(share, int | float) or not 0 < share < 1:
            raise UserError(f"data.{split}_fraction must lie between 0 and 1, not {share!r}.")
    if plan.folds is not None:
        check_whole("data.folds", plan.folds, 2)
        check_whole("data.fold", fold, 0, plan.folds - 1)
    elif fold:
        raise UserError("data.fold needs data.folds, as in data.folds=5 data.fold=0.")


@dataclass
class Splitter:
    """`own` are the folder's splits. Only names, groups and the seed decide how they divide."""

    own: SplitSamples
    plan: Splits
    fold: int
    root: Path
    report: Report

    def __post_init__(self) -> None:
        self.has_val = "val" in self.own and not self.plan.folds
        self.pool = self.own.get("train", [])  # what is divided
        if self.has_val and not self.plan.test_fraction:
            self.pool = []
        elif self.pool and not self.has_val:
            self.pool = self.pool + self.own.get("val", [])

    def split(self, groups: Groups) -> SplitSamples:
        """The splits that are made here: always "train" if there is one, and `APART`."""
        if self.plan.test_fraction and "test" in self.own:
            raise UserError(f"{self.root} has a test split already. Leave out data.test_fraction.")
        if "train" not in self.own:
            return {}
        made = self._divide(groups) if self.pool else {}
        parts = self.own | made
        # Groups are whole in the splits that are made here, but runs of frames are not.
        looked_at = (s for s in parts if s not in made or groups.blocks is not None)
        held = [sample for split in looked_at if split != "train" for sample in parts[split]]
        # An exact copy is trained on, since every score leaves out the images that were.
        trained = {sample.fingerprint.pixels for sample in parts["train"]}
        held = [sample for sample in held if sample.fingerprint.pixels not in trained]
        made["train"] = self._without_twins(parts["train"], held, groups)
        kept = {sample for part in (parts | made).values() for sample in part}
        return made | {APART: [s for part in self.own.values() for s in part if s not in kept]}

    def _divide(self, groups: Groups) -> SplitSamples:
        plan, pool = self.plan, self.pool
        least = (plan.folds or 2 - self.has_val) + bool(plan.test_fraction)
        whole = len(pool) + (len(self.own["val"]) if self.has_val else 0)
        shares = {"test": plan.test_fraction or 0, "val": plan.val_fraction}
        shares["val"] *= not (self.has_val or plan.folds)
        counts = {split: max(1, round(whole * share)) for split, share in shares.items() if share}
        if len(pool) < least:
            pairs = "one training pair" if len(pool) == 1 else f"{len(pool)} training pairs"
            raise UserError(f"{self.root} has {pairs}, but its splits need {least}. Add more.")
        if sum(shares.values()) >= 1:
            raise UserError("data.val_fraction and data.test_fraction leave nothing to train on.")
        if groups.blocks is not None:
            return self._in_runs(counts, groups.blocks)
        units = defaultdict(list)
        for sample, name in zip(pool, related.find_groups(pool, groups, self.root), strict=True):
            units[name].append(sample)
        if len(units) < least and not groups.by and any(related.stacks_of(pool)):
            return self._in_runs(counts, 0)
        if len(units) < least:
            raise UserError(
                f"Keeping related images together makes {len(units)} of the {least} groups that "
                f"the splits need: {some(name for name, _ in units)}. Add images, or name other "
                "groups as in data.group='patient\\d+', or set data.group=false."
            )
        if len(units) < len(pool):
            names = some((name for (name, _), unit in units.items() if len(unit) > 1), 3)
            text = f"groups, such as {names}. Each stays in one split; see data.group."
            self.report.note(f"The {len(pool):,} images form {len(units):,} {text}")
        texts = {key: f"{plan.seed}/{key[0]}".encode(errors="backslashreplace") for key in units}
        left = [units[k] for k in sorted(units, key=lambda k: hashlib.sha256(texts[k]).digest())]
        taken = {}
        for split, count in counts.items():
            taken[split], left = _take(left, count, least - 1 if split == "test" else 1)
        if plan.folds:
            folds: list[Part] = [[] for _ in range(plan.folds)]
            for unit in sorted(left, key=len, reverse=True):
                min(folds, key=len).extend(unit)
            taken["val"] = folds[self.fold]
        place = {sample: split for split, part in taken.items() for sample in part}
        return {x: [s for s in pool if place.get(s, "train") == x] for x in ("train", *taken)}

    def _in_runs(self, counts: dict[str, int], gap: int) -> SplitSamples:
        """Neighbouring frames or pages are nearly copies, so each split gets one run of them."""
        pool = related.in_order(self.pool)
        kind = "frames or sections" if pool[0].pair.page is None else "pages"
        self.report.note(
            f"Warning: the images are one series, so runs of {kind} are held out, with a gap of "
            f"{gap}. Scores on another specimen or video may be lower."
        )
        stop = end = len(pool) - counts.get("test", 0)
        start = end - counts.get("val", 0)
        if folds := self.plan.folds:
            start, stop = end * self.fold // folds, end * (self.fold + 1) // folds
        last = max(0, end - gap) if "test" in counts else end
        held = {"val": pool[start:stop], "test": pool[end:]}
        train = pool[: max(0, start - gap)] + pool[stop + gap : last]
        return {"train": train} | {split: part for split, part in held.items() if part}

    def _without_twins(self, train: Part, held: Part, groups: Groups) -> Part:
        if not train:
            raise UserError("The held-out splits and their gaps leave nothing to train on.")
        groups = groups if groups.across_splits else replace(groups, by=None)
        columns, count = related.group_keys(train + held, groups, self.root), len(train)
        named: set[int] = set()
        for column in columns:
            held_keys = {*filter(None, column[count:])}
            named |= {k for k in range(count) if column[k] in held_keys}
        for least in related.thresholds(groups):
            twins = named | {k for k, _ in related.near_copies(train + held, least, count)}
            if 2 * len(twins) <= count:
                break
        text = (
            f"{len(twins):,} of the {count:,} training images are copies of held-out ones, or of "
            f"their patient or group: {some((train[k].pair.title for k in sorted(twins)), 3)}."
        )
        if 2 * len(twins) > count:
            raise UserError(
                f"{text}\n- To divide the training and validation images anew, set data.folds=5"
                "\n- To keep the splits as they are, set data.group=false"
            )
        if twins:
            self.report.note(f"Warning: {text} They are left out, unless data.group=false.")
        return [sample for k, sample in enumerate(train) if k not in twins]


def _take(units: list[Part], missing: int, keep: int) -> tuple[Part, list[Part]]:
    """The groups that come nearest to this count, but at least one, and the others."""
    chosen: set[int] = set()
    for n, unit in enumerate(units):
        if len(unit) < 2 * missing and len(chosen) < len(units) - keep:
            chosen.add(n)
            missing -= len(unit)
    chosen = chosen or {min(range(len(units)), key=lambda n: len(units[n]))}
    others = [unit for n, unit in enumerate(units) if n not in chosen]
    return [sample for n in chosen for sample in units[n]], others
