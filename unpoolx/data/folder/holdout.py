"""The seeded splits, and the record by which a run finds them again."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from unpoolx.checks import check_whole
from unpoolx.data.fingerprints import Fingerprint, KnownImages, as_text, from_text, name_digest
from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.survey import Sample
from unpoolx.errors import UserError

Parts = dict[str, list[Sample]]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


@dataclass
class Plan:
    val_fraction: float
    test_fraction: float | None
    folds: int | None
    fold: int
    seed: int

    def __post_init__(self) -> None:
        shares = {"val": self.val_fraction, "test": self.test_fraction or 0.5}
        for split, share in shares.items():
            if not isinstance(share, int | float) or not 0 < share < 1:
                raise UserError(f"data.{split}_fraction must lie between 0 and 1, not {share!r}.")
        if self.folds is not None:
            check_whole("data.folds", self.folds, 2)
            check_whole("data.fold", self.fold, 0, self.folds - 1)
        elif self.fold:
            raise UserError("data.fold needs data.folds, as in data.folds=5 data.fold=0.")

    def least_groups(self, has_val: bool) -> int:
        return (self.folds or 2 - has_val) + bool(self.test_fraction)

    def divide(self, samples: list[Sample], groups: list[str] | None, has_val: bool) -> Parts:
        """Only the names and the seed decide. The test split is the same for every fold."""
        units: dict[object, list[int]] = defaultdict(list)
        for n in range(len(samples)):
            units[groups[n] if groups else n].append(n)
        names = groups or [sample.pair.name for sample in samples]
        left = sorted(units.values(), key=lambda unit: _hash(f"{self.seed}/{names[unit[0]]}"))
        taken = {}
        if self.test_fraction:
            taken["test"], left = _take(left, self.test_fraction, self.least_groups(has_val) - 1)
        if self.folds:
            folds: list[list[list[int]]] = [[] for _ in range(self.folds)]
            sizes = [0] * self.folds
            for unit in sorted(left, key=len, reverse=True):
                smallest = sizes.index(min(sizes))
                folds[smallest].append(unit)
                sizes[smallest] += len(unit)
            taken["val"] = folds.pop(self.fold)
            left = [unit for fold in folds for unit in fold]
        elif not has_val:
            taken["val"], left = _take(left, self.val_fraction, 1)
        return {
            split: [samples[n] for n in sorted(n for unit in part for n in unit)]
            for split, part in ({"train": left} | taken).items()
        }


def _take(
    units: list[list[int]], fraction: float, keep: int
) -> tuple[list[list[int]], list[list[int]]]:
    """Those that come nearest to this share, but at least one, and the others."""
    missing = round(sum(map(len, units)) * fraction)
    chosen: set[int] = set()
    for n, unit in enumerate(units):
        if len(unit) < 2 * missing and len(chosen) < len(units) - keep:
            chosen.add(n)
            missing -= len(unit)
    chosen = chosen or {min(range(len(units)), key=lambda n: len(units[n]))}
    return [units[n] for n in chosen], [unit for n, unit in enumerate(units) if n not in chosen]


def fingerprint(sample: Sample) -> Fingerprint:
    return Fingerprint(name_digest(sample.pair.name), sample.digest, sample.perceptual_hash)


def record(samples: Sequence[Sample]) -> str:
    return as_text(map(fingerprint, samples))


class Record:
    def __init__(self, text: str) -> None:
        images = from_text(text)
        self.images = {image[:2]: n for n, image in enumerate(images)}
        self.names = {image.name for image in images}
        self.pixels = {image.pixels: n for n, image in enumerate(images)}
        self.known = KnownImages(images)

    def has(self, sample: Sample) -> bool:
        """Under the same name, and with the same pixels."""
        return fingerprint(sample)[:2] in self.images

    def in_order(self, samples: list[Sample]) -> list[Sample]:
        """As the run had them, if they are all its own: a resumed run finds them by position."""
        places = [
            self.images.get(fingerprint(s)[:2], self.pixels.get(s.digest, -1)) for s in samples
        ]
        order = sorted(range(len(samples)), key=places.__getitem__)
        return samples if -1 in places else [samples[n] for n in order]


def sort_again(samples: Sequence[Sample], records: dict[str, Record], findings: Findings) -> Parts:
    """Split a folder as it was split for a checkpoint. `records` has "train" first.

    Images that the run never saw go under "new". A name alone counts only if this is the run's own
    set, since two sets may both start at 0001.png.
    """
    same_set = any(each.has(sample) for sample in samples for each in records.values())
    parts: Parts = {split: [] for split in (*records, "new")}
    for sample in samples:
        image = fingerprint(sample)
        found = [split for split in reversed(records) if records[split].has(sample)]
        found += [
            split
            for split, each in records.items()
            if image in each.known or (same_set and image.name in each.names)
        ]
        parts[found[0] if found else "new"].append(sample)
    trained = records["train"]
    unsure = trained.names - trained.known.hashes.keys()  # stored without a perceptual hash
    if namesakes := [s.pair.image for s in parts["new"] if fingerprint(s).name in unsure]:
        findings.note(
            f"Warning: these have the names of training images, but other pixels: "
            f"{some(namesakes, 3)}. If they are resized or resaved copies, scores are too high."
        )
    return parts


def warn_of_copies(
    split: str, samples: Sequence[Sample], trained: Record, findings: Findings
) -> None:
    if copies := [s.pair.image for s in samples if s.digest and s.digest in trained.pixels]:
        findings.note(
            f"Warning: '{split}' has copies of training images, which its scores leave out: "
            f"{some(dict.fromkeys(copies), 3)}."
        )
