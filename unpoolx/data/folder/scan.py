"""Opens every pair once, and keeps only a few facts about each: memory does not hold pixels."""

import functools
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unpoolx.data.fingerprints import Fingerprint, digest, finite, name_digest, perceptual_hash
from unpoolx.data.folder.labels import read_labels
from unpoolx.data.folder.masks import Value
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.spec import Rotation, Spec
from unpoolx.data.formats.bands import ImageFormat, format_of, read_joined
from unpoolx.data.formats.nifti import grids_differ
from unpoolx.data.formats.page import Page
from unpoolx.data.formats.rasters import describe, read_page
from unpoolx.data.images import open_image, orientation, to_rgb
from unpoolx.data.parallel import in_parallel
from unpoolx.errors import UserError

MAX_PAGES = 100_000
THUMBNAIL = 12  # pixels on a side


@dataclass(slots=True, eq=False)
class Sample:
    pair: Pair
    fingerprint: Fingerprint = field(default=Fingerprint("", ""))  # empty if it cannot be read
    size: tuple[int, int] = (1, 1)  # upright, width and height
    image_format: ImageFormat | None = None
    areas: dict[Value, int] = field(default_factory=dict)  # empty if the mask is broken, or a photo
    thumbnails: tuple[np.ndarray, ...] = ()  # of the image and of the mask
    classes: Set[int] = frozenset()  # those in its mask, once it is checked
    smeared: bool = False
    no_data: Value | None = None  # if its mask declares one, and has it
    orientation: int = 1  # the photo's, if the mask has no tag of its own
    rotation: Rotation | None = None  # which way up such a mask was drawn, once that is known


def scan(pairs: Sequence[Pair], spec: Spec, report: Report) -> list[Sample]:
    """A sample for each pair, or for each of its pages."""
    pairs = [page for pair in pairs for page in pages_of(pair, spec, report)]
    only_first = spec.images.pages == "first"
    if stacks := [pair.image for pair in pairs if only_first and count_pages(pair.image) > 1]:
        report.note(
            f"Warning: as when this run was trained, only the first page of {some(stacks, 3)} is "
            "read. A new run reads them all."
        )
    results = list(in_parallel(lambda pair: inspect(pair, spec), pairs, "Checking"))
    report.problems += [problem for _, own in results for problem in own.problems]
    return [sample for sample, _ in results]


def read_bands(pair: Pair, spec: Spec) -> Page:
    if spec.images.pages == "bands":
        return read_joined(pair.image)
    first, *others = (read_page(path, pair.page or 0) for path in pair.bands or [pair.image])
    if any(page.pixels.shape[:2] != first.pixels.shape[:2] for page in others):
        raise UserError(f"{pair.image} and its other bands differ in size. Export them again.")
    planes = [page.pixels for page in (first, *others)]
    return first._replace(pixels=np.dstack(planes), alpha=False) if others else first


def count_pages(path: Path) -> int:
    """0 if it cannot be read, which is reported when it is opened."""
    try:
        is_plain = path.suffix.lower() in (".png", ".jpg", ".jpeg", ".json", ".txt")
        return 1 if is_plain else describe(path).pages
    except UserError:
        return 0


def pages_of(pair: Pair, spec: Spec, report: Report) -> list[Pair]:
    if spec.images.pages == "first":
        return [pair]
    count = count_pages(pair.image)
    count = min(count, 1) if spec.images.pages == "bands" else count
    for mask in dict(pair.layers) or [pair.mask]:
        if count and (theirs := count_pages(mask)) and theirs != count:
            fix = "Give each page its mask."
            if theirs == 1:
                fix += f" If the image's pages are its bands, set data.channels={count}."
            elif count == 1 and describe(pair.image).bands == theirs:
                fix = "The image calls its planes channels. Save them as slices (axes ZYX)."
            text = f"has {theirs:,} page{'s' * (theirs > 1)}, but its image {pair.image.name} has"
            report.problem(mask, f"{text} {count:,}. {fix}")
            return []
    if count > MAX_PAGES:
        report.problem(pair.image, f"has more than the limit of {MAX_PAGES:,} pages. Cut it up.")
        return []
    if spec.masks.same_grid and count and theirs and grids_differ(pair.image, pair.mask):
        text = f"has other axes, spacing or origin than {pair.image.name}. Resample it onto"
        report.problem(pair.mask, f"{text} the image, or put 'same_grid: false' in a spec.")
    pages = [pair._replace(page=page, name=f"{pair.name}#{page}") for page in range(count)]
    return pages if count > 1 else [pair]


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Of C x H x W: flat, with a mean of 0 and a length of 1, or all 0 if it is blank."""
    stride = max(1, min(pixels.shape[1:]) // 128)
    grey = finite(pixels[:, ::stride, ::stride]).sum(0, float)
    flat = (_shrinking(len(grey)) @ (grey - grey[0, 0]) @ _shrinking(grey.shape[1]).T).ravel()
    flat -= flat.sum() / flat.size
    return (flat / ((flat @ flat) ** 0.5 or 1)).astype(np.float32)


@functools.lru_cache(64)
def _shrinking(side: int) -> np.ndarray:
    """Bilinear resizing as a matrix: on small images, that is several times quicker than Pillow."""
    step = side / THUMBNAIL
    distances = np.arange(side) + 0.5 - step * (np.arange(THUMBNAIL)[:, None] + 0.5)
    weights = (1 - np.abs(distances) / max(step, 1)).clip(0)
    return weights / weights.sum(1, keepdims=True)


def inspect(pair: Pair, spec: Spec) -> tuple[Sample, Report]:
    sample, report = Sample(pair), Report()
    with report.naming_errors(pair.image):
        _inspect_image(sample, spec)
    if sample.thumbnails or not spec.masks.has_shapes:  # shapes need their image's size
        with report.naming_errors(pair.mask):
            _inspect_mask(sample, spec)
    return sample, report


def _inspect_image(sample: Sample, spec: Spec) -> None:
    pair = sample.pair
    if spec.images.pages == "first":
        sample.orientation = orientation(photo := open_image(pair.image))
        pixels = to_rgb(photo, pair.image, sample.orientation).numpy()
    else:
        page = read_bands(pair, spec)
        sample.orientation = page.orientation
        sample.image_format = image_format = format_of(page)
        pixels = np.moveaxis(page.pixels, 2, 0)
        if image_format.dtype == "uint8" and image_format.channels in (1, 3):  # however it is saved
            pixels = np.broadcast_to(pixels[: image_format.channels], (3, *pixels.shape[1:]))
    name = name_digest(pair.name)
    if pair.page is not None and pixels.min() == pixels.max():  # blank slices are no copies
        content = pixels.tobytes() + pair.name.encode(errors="replace")
        sample.fingerprint = Fingerprint(name, digest(content))
    else:
        sample.fingerprint = Fingerprint(name, digest(pixels), perceptual_hash(pixels))
    sample.size, sample.thumbnails = (pixels.shape[2], pixels.shape[1]), (_thumbnail(pixels),)


def _inspect_mask(sample: Sample, spec: Spec) -> None:
    pair, turned, sample.orientation = sample.pair, sample.orientation, 1
    mask = read_labels(pair, sample.size, spec.masks)
    if mask.turned or spec.masks.format == "yolo":  # YOLO turns photos upright
        turned = 1
    sample.smeared = mask.is_smeared()
    if not sample.smeared or (len(mask.distinct) <= 256 and not mask.lossy):
        sample.areas = dict(zip(values := mask.values(), mask.areas(), strict=True))
        sample.no_data = dict(zip(mask.distinct.tolist(), values, strict=True)).get(mask.no_data)
    if not sample.thumbnails:  # the image has been named
        return
    size, stored = mask.codes.shape[::-1], sample.size[:: -1 if turned >= 5 else 1]
    if size not in (sample.size, stored):
        fix = "Export it at the image's size, or remove it if it is not a mask."
        if size == sample.size[::-1]:
            fix = "Turn it to match: the image may have lost its EXIF rotation."
        sizes = "is {}x{}, but the size of {} is {}x{}".format(*size, pair.image.name, *sample.size)
        raise UserError(f"{sizes} (width x height). {fix}")
    if stored != sample.size:
        sample.rotation = "upright" if size == sample.size else "stored"
    sample.orientation = turned
    sample.thumbnails += (_thumbnail(mask.codes[None]),)
