"""Finds a stored run's folder and splits again, by the fingerprints of their images."""

from contextlib import suppress
from copy import deepcopy

from unpoolx.data.fingerprints import KnownImages, from_text
from unpoolx.data.folder import layouts, scan
from unpoolx.data.folder.files import Tree
from unpoolx.data.folder.keys import Keys
from unpoolx.data.folder.lists import listed_splits
from unpoolx.data.folder.naming import CandidateLayout
from unpoolx.data.folder.pairing import Pair, unused_files
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.spec import Spec
from unpoolx.data.folder.splits import Part, SplitSamples
from unpoolx.errors import UserError

PROBES = 8  # images by which a run knows its own folder


class Fingerprints:
    """The images of a stored run's split."""

    def __init__(self, text: str) -> None:
        images = from_text(text)
        self.places = {image[:2]: n for n, image in enumerate(images)}
        self.pixels = {image.pixels: n for n, image in enumerate(images)}
        self.names, self.known = {image.name for image in images}, KnownImages(images)

    def in_order(self, samples: Part) -> Part:
        """As the run had them, if they are all its own: a resumed run finds them by position."""
        at = {s: self.pixels.get(s.fingerprint.pixels, -1) for s in samples}
        at = {s: self.places.get(s.fingerprint[:2], place) for s, place in at.items()}
        return samples if -1 in at.values() else sorted(samples, key=at.__getitem__)


def sort_again(samples: Part, records: dict[str, Fingerprints], report: Report) -> SplitSamples:
    """Split a folder as it was split for a run. Images that the run never saw go under "new".

    A name alone counts only in the run's own set, since two sets may both start at 0001.png.
    """
    own = any(s.fingerprint[:2] in each.places for s in samples for each in records.values())
    parts: SplitSamples = {split: [] for split in (*records, "new")}
    for sample in samples:
        image = sample.fingerprint
        found = [split for split in reversed(records) if image[:2] in records[split].places]
        found += (
            x for x, r in records.items() if image in r.known or (own and image.name in r.names)
        )
        parts[[*found, "new"][0]].append(sample)
    unsure = records["train"].names - records["train"].known.hashes.keys()  # no perceptual hash
    if namesakes := [s.pair.image for s in parts["new"] if s.fingerprint.name in unsure]:
        text = f"these have the names of training images, but other pixels: {some(namesakes, 3)}."
        report.note(f"Warning: {text} If they are resaved copies, scores are too high.")
    return parts


def pair_again(
    tree: Tree, stored: Spec, keys: Keys, records: dict[str, Fingerprints], lists: list[str] | None
) -> tuple[Spec, dict[str, list[Pair]], Report]:
    """A run's own folder is read by its spec. In another, the files are suggested again.

    So they are if its own has gained a split. `lists` are the splits that had lists, if known.
    """
    earlier = CandidateLayout(stored.images.files or "", stored.masks.files or "")
    held_out = [s for s in ("val", "test") if records[s].places and not stored.splits.folds]
    spec, report, is_own = deepcopy(stored), Report(), False
    with suppress(UserError):
        pairs = layouts.suggest_pairs(tree, spec, keys, report, earlier, held_out)
        other_masks = earlier.masks and keys.masks
        is_own = not other_masks and _has_any(pairs.get("train", []), spec, records)
    if is_own:
        places = {file.split for file in {*tree.pictures} - unused_files(tree, stored)}
        gained = [split for split in places if split and not pairs.get(split)]
        by_folders = stored.splits.from_ == "folders"
        if lists is None or (lists == listed_splits(tree) and not (gained and by_folders)):
            return spec, pairs, report
    spec, report = deepcopy(stored), Report()
    spec.images.files = spec.masks.files = spec.masks.format = spec.masks.names = None
    spec.unused, spec.splits.from_, spec.splits.lists = spec.unused if is_own else [], None, {}
    return spec, layouts.suggest_pairs(tree, spec, keys, report, earlier), report


def _has_any(pairs: list[Pair], spec: Spec, records: dict[str, Fingerprints]) -> bool:
    """Whether the run knows one of a few of them."""
    known = {pixels for record in records.values() for pixels in record.pixels}
    pages = (scan.pages_of(pair, spec, Report()) for pair in pairs[:: len(pairs) // PROBES + 1])
    return any(scan.inspect(own[0], spec)[0].fingerprint.pixels in known for own in pages if own)
