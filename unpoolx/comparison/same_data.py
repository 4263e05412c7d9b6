"""The runs of one table have learnt from the same images and labels, and are scored on the same."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unpoolx.checkpoints import checkpoint
from unpoolx.comparison import records
from unpoolx.comparison.records import Record
from unpoolx.data.fingerprints import digest, from_text
from unpoolx.data.parallel import read_seeded
from unpoolx.data.sets.folder import UserFolder
from unpoolx.data.source import VOID, SegmentationSource, Source
from unpoolx.engine.run_folder import BEST, LAST, SPLITS
from unpoolx.errors import UserError
from unpoolx.files import write_json

DIGESTS = "data_digests.json"  # in a run's folder from its start; its record comes only at the end
LEARNT_FROM = {"train": "training", "val": "validation"}


@dataclass
class Contents:
    """What the data holds now. Each split is read once."""

    source: Source
    init: str = ""  # a digest of the weights that the runs start from
    _digests: dict[str, str] = field(default_factory=dict)
    _pixels: dict[str, Any] = field(default_factory=dict)  # each class's count

    def digest(self, split: str) -> str:
        """Of the images with their labels. A file's name and place are not part of it."""
        if split not in self._digests:
            entries = [image.pixels for image in self.source.fingerprints(split)]
            if entries and isinstance(self.source, SegmentationSource):
                read = self.source.whole_split(split).mask
                masks = read_seeded(read, len(entries), f"Reading {split}'s labels")
                entries = [image + digest(mask) for image, mask in zip(entries, masks, strict=True)]
            names = list(map(str, self.source.class_names))
            # The tallies of a scored split are paired by position.
            listed = sorted(entries) if split == "train" else entries
            self._digests[split] = digest(json.dumps([names, listed]).encode())
        return self._digests[split]

    def scored_part(self, split: str) -> str:
        """A digest of the split, and of which images its scores leave out."""
        return digest(f"{self.digest(split)}{sorted(self.source.left_out(split))}".encode())

    def learnt_from(self) -> dict[str, str]:
        return {split: self.digest(split) for split in LEARNT_FROM} | {"init": self.init}

    def note_in(self, folder: Path) -> None:
        write_json(folder / DIGESTS, self.learnt_from())

    def require_same(self, folder: Path) -> None:
        """Refuse a run, begun or finished, that has learnt from other data."""
        record = records.read(folder)
        stored = (record and record.data) or _noted(folder)
        if stored.get("init", self.init) != self.init:
            raise UserError(
                f"{folder} began from other weights than init= holds now, so it cannot share a "
                "table with new runs. Restore that checkpoint, or name another run_dir."
            )
        for split, adjective in LEARNT_FROM.items():
            if stored:
                is_same = stored[split] == self.digest(split)
            else:
                is_same = self._has_same_images(folder, split)
                if record and split in record.scores:
                    is_same = is_same and self._has_same_labels(record, split)
            if not is_same:
                was_split = not stored and isinstance(self.source, UserFolder)
                cause = (
                    " Its release may also have split the folder otherwise." if was_split else ""
                )
                raise UserError(
                    f"The {adjective} images or their labels have changed since {folder} was "
                    "trained, so it cannot share a table with runs on the data as it is now."
                    f"{cause} Restore the data, delete that folder, or name another run_dir."
                )

    def was_scored(self, record: Record, split: str, can_score: bool) -> bool:
        """Whether the record's scores are of the split as it is now."""
        if split in record.scored_on:
            return record.scored_on[split] == self.scored_part(split)
        if can_score and isinstance(self.source, UserFolder):  # its images may have changed too
            return False
        return self._has_same_labels(record, split)

    def _has_same_images(self, folder: Path, split: str) -> bool:
        """For a run without digests: a folder's checkpoint or its list of files may still tell."""
        if not isinstance(source := self.source, UserFolder):
            return True
        file = next((folder / name for name in (LAST, BEST) if (folder / name).exists()), None)
        run = checkpoint.read(file)["data"]["arguments"]["run"] if file else {}
        if images := from_text(run.get(split, "")):
            then, now = (
                [each.pixels for each in of] for of in (images, source.fingerprints(split))
            )
            return sorted(then) == sorted(now)
        if (folder / SPLITS).exists():
            listed = json.loads((folder / SPLITS).read_bytes())[split]
            return set(listed) == set(source.listing(whole=True)[split])
        return True

    def _has_same_labels(self, record: Record, split: str) -> bool:
        """For scores without a digest: they count the images, and each class's pixels."""
        scores, images = record.scores[split], self.source.split(split)
        if scores["images"] != len(images):
            return False
        if "classes" not in scores or self.source.generated:
            return True
        if split not in self._pixels:
            masks = (images.mask(k).flatten() for k in range(len(images)))
            self._pixels[split] = sum(mask.bincount(minlength=VOID + 1) for mask in masks)
        now = zip(self.source.class_names, self._pixels[split].tolist(), strict=False)
        return [(each["name"], each["pixels"]) for each in scores["classes"]] == list(now)


def weights_digest(saved: checkpoint.Checkpoint) -> str:
    return digest("".join(digest(t.double().numpy()) for t in saved["weights"].values()).encode())


def _noted(folder: Path) -> dict[str, str]:
    return json.loads(file.read_bytes()) if (file := folder / DIGESTS).exists() else {}
