"""Opens every pair once, and keeps only a few facts about each: memory does not hold pixels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from unpoolx.data.bands import Look, look_at, read_joined
from unpoolx.data.fingerprints import digest, perceptual_hash
from unpoolx.data.folder.findings import Findings, Problem, some
from unpoolx.data.folder.masks import Shade, ink_of, read_labels
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.images import open_image, orientation, to_rgb, turn
from unpoolx.data.parallel import in_parallel
from unpoolx.data.rasters import describe, is_volume, open_volume, read_page
from unpoolx.errors import UserError

ROTATIONS = ("upright", "stored")
MAX_PAGES = 100_000
SPECK = 8  # pixels


class Pages(Enum):
    """What the pages of an image file are."""

    SAMPLES = auto()
    BANDS = auto()
    FIRST = auto()  # a checkpoint without `bands` read only that one, as 8-bit RGB


@dataclass(slots=True)
class Sample:
    pair: Pair
    digest: str = ""  # of the image's pixels; empty if it cannot be read
    perceptual_hash: str = ""
    size: tuple[int, int] = (0, 0)  # upright, width and height
    look: Look | None = None
    shades: frozenset[Shade] = frozenset()  # empty if the mask cannot be read, or is a photo
    specks: tuple[Shade, ...] = ()  # those that have few pixels, or few beside the white ones
    ink: frozenset[int] = frozenset()
    see_through: bool = False
    smeared: bool = False
    lossy: bool = False
    orientation: int = 1  # the photo's, if the mask has no tag of its own
    rotation: str | None = None  # which way up such a mask was drawn, once that is known
    problems: tuple[Problem, ...] = ()

    @property
    def mask_orientation(self) -> int:
        return self.orientation if self.rotation == "stored" else 1


def survey(
    pairs: Sequence[Pair], from_alpha: bool, pages: Pages, findings: Findings
) -> list[Sample]:
    """A sample for each pair, or for each of its pages."""
    if pages is not Pages.FIRST:
        pairs = [page for pair in pairs for page in _pages_of(pair, pages, findings)]
    elif stacks := [pair.image for pair in pairs if count_pages(pair.image) > 1]:
        findings.note(
            f"Warning: as when this run was trained, only the first page of {some(stacks, 3)} is "
            "read. A new run reads them all."
        )
    samples = []
    shared: dict[object, Any] = {}  # most masks repeat the shades of another
    for sample in in_parallel(lambda pair: _inspect(pair, from_alpha, pages), pairs, "Checking"):
        if sample.shades not in shared:
            shades = frozenset(shared.setdefault(shade, shade) for shade in sample.shades)
            shared[shades] = shades
        sample.shades, sample.look = (
            shared[sample.shades],
            shared.setdefault(sample.look, sample.look),
        )
        sample.specks = tuple(shared[shade] for shade in sample.specks)
        findings.problems += sample.problems
        samples.append(sample)
    return samples


def count_pages(path: Path) -> int:
    """0 if it cannot be read, which is reported when it is opened."""
    if path.suffix.lower() in (".png", ".jpg", ".jpeg", ".json", ".txt"):
        return 1
    try:
        return describe(path).pages
    except UserError:
        return 0


def _pages_of(pair: Pair, pages: Pages, findings: Findings) -> list[Pair]:
    count = count_pages(pair.image)
    count = min(count, 1) if pages is Pages.BANDS else count
    for mask in [path for path, _ in pair.layers] or [pair.mask]:
        if count and (theirs := count_pages(mask)) and theirs != count:
            fix = "Give each page its mask."
            if theirs == 1:
                fix += f" If the image's pages are its bands, set data.channels={count}."
            elif count == 1 and describe(pair.image).bands == theirs:
                fix = "The image calls its planes channels. Save them as slices (axes ZYX)."
            findings.problem(
                mask,
                f"has {theirs:,} page{'s' * (theirs > 1)}, but its image {pair.image.name} has "
                f"{count:,}. {fix}",
            )
            return []
    if count > MAX_PAGES:
        findings.problem(pair.image, f"has more than the limit of {MAX_PAGES:,} pages. Cut it up.")
        return []
    if count and is_volume(pair.image) and is_volume(pair.mask) and count_pages(pair.mask):
        ours, others = (open_volume(path) for path in (pair.image, pair.mask))
        stated = all(v.header["sform_code"] or v.header["qform_code"] for v in (ours, others))
        if stated and (np.diag(ours.affine[:3, :3].T @ others.affine[:3, :3]) <= 0).any():
            findings.problem(
                pair.mask, f"has other axes than {pair.image.name}. Resample it onto the image."
            )
    if count <= 1:
        return [pair]
    return [pair._replace(page=page, name=f"{pair.name}#{page}") for page in range(count)]


def _look_at_image(sample: Sample, pages: Pages) -> None:
    path, number = sample.pair.image, sample.pair.page
    if pages is Pages.FIRST:
        photo = open_image(path)
        sample.orientation = orientation(photo)
        pixels = to_rgb(turn(photo, sample.orientation), path).numpy()
    else:
        page = read_joined(path) if pages is Pages.BANDS else read_page(path, number or 0)
        sample.orientation, sample.look = page.orientation, look_at(page)
        pixels = np.moveaxis(page.pixels, 2, 0)
        if sample.look.dtype == "uint8" and sample.look.channels in (1, 3):  # however it is saved
            pixels = np.broadcast_to(pixels[: sample.look.channels], (3, *pixels.shape[1:]))
    if number is not None and pixels.min() == pixels.max():  # blank slices are no copies
        sample.digest = digest(pixels.tobytes() + sample.pair.name.encode(errors="replace"))
    else:
        sample.digest, sample.perceptual_hash = digest(pixels), perceptual_hash(pixels)
    sample.size = pixels.shape[2], pixels.shape[1]


def _inspect(pair: Pair, from_alpha: bool, pages: Pages) -> Sample:
    sample, findings = Sample(pair), Findings()
    try:
        _look_at_image(sample, pages)
    except UserError as error:
        findings.problem(pair.image, str(error))
    try:
        mask = read_labels(pair, sample.size if sample.digest else (1, 1), from_alpha)
    except UserError as error:
        findings.problem(pair.mask, str(error))
        sample.orientation = 1
    else:
        sample.smeared, sample.lossy = mask.is_smeared(), mask.lossy
        sample.ink, sample.see_through = ink_of(mask), mask.see_through
        if not sample.smeared or (len(mask.distinct) <= 256 and not mask.lossy):
            areas = dict(zip(mask.shades(), mask.areas(), strict=True))
            sample.shades = frozenset(areas)
            white = sum(area for shade, area in areas.items() if shade.level in (255, 65535))
            most = max(SPECK, mask.codes.size // 50_000, white // 20)
            sample.specks = tuple(shade for shade, area in areas.items() if area <= most)
        if mask.has_orientation or pair.mask.suffix.lower() == ".txt":  # YOLO turns photos upright
            sample.orientation = 1
        if sample.digest:
            _compare_sizes(sample, mask.codes.shape[::-1], findings)
    sample.problems = tuple(findings.problems)
    return sample


def _compare_sizes(sample: Sample, mask_size: tuple[int, ...], findings: Findings) -> None:
    stored_size = sample.size[::-1] if sample.orientation >= 5 else sample.size
    fits = [
        rotation
        for rotation, size in zip(ROTATIONS, (sample.size, stored_size), strict=True)
        if size == mask_size
    ]
    if len(fits) == 1:
        sample.rotation = fits[0]
    elif not fits:
        sample.orientation = 1
        fix = (
            "Turn it to match: the image may have lost its EXIF rotation."
            if mask_size == sample.size[::-1]
            else "Export it at the image's size, or resize it with nearest-neighbour sampling."
        )
        findings.problem(
            sample.pair.mask,
            "is {}x{}, but the size of {} is {}x{} (width x height). {}".format(
                *mask_size,
                sample.pair.image.name if sample.pair.drawing else "its image",
                *sample.size,
                fix,
            ),
        )


def settle_rotation(
    samples: Sequence[Sample], chosen: str | None, earlier: str | None, findings: Findings
) -> str | None:
    """Decide for masks that fit their EXIF-rotated photo both ways, and return the set's habit."""
    turned = [sample for sample in samples if sample.orientation != 1 and sample.digest]
    shown = {sample.rotation for sample in turned} - {None}
    habit = chosen or (None if len(shown) > 1 else next(iter(shown), earlier))
    unclear = [sample for sample in turned if sample.rotation is None]
    advice = (
        "Set data.mask_rotation=upright if the masks match the photos as viewers show them, or "
        "data.mask_rotation=stored if they match the stored pixels."
    )
    for sample in unclear:
        sample.rotation = habit or "upright"  # as labelling tools show photos
        if habit is None and shown:
            findings.problem(
                sample.pair.image,
                "has an EXIF rotation, its mask fits with and without it, and the other masks are "
                f"of both kinds. {advice}",
            )
    if unclear and habit is None:
        findings.note(
            f"Warning: the masks of {some((s.pair.image for s in unclear), 3)} fit with and "
            "without the photo's EXIF rotation, and are taken as upright. Look at check-data's "
            f"contact sheet. {advice}"
        )
    counts = Counter(sample.rotation for sample in turned)
    if counts["upright"] or counts["stored"]:
        findings.note(
            f"Photos turned upright by their EXIF tag: {counts['upright']:,} whose masks were "
            f"upright already, and {counts['stored']:,} whose masks are turned with them."
        )
    return habit
