"""Reads COCO, LabelMe and YOLO labels, and draws their shapes as each one's own tool does."""

import base64
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from unpoolx.data.folder.files import read_text, visible
from unpoolx.data.images import MAX_PIXELS
from unpoolx.errors import UserError

MAX_JSON_BYTES = 2**31
LINE_WIDTH, POINT_RADIUS = 10, 5  # as LabelMe exports lines and points

Size = tuple[int, int]  # width and height
Shape = tuple[str, np.ndarray]  # a label, and the flat indices of its pixels
CocoImage = tuple[dict[str, Any], list[tuple[str, Any]]]  # its record; labels with their outlines


@contextmanager
def faults_of(path: Path, form: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path} cannot be read as {form}: {cause}. Export it again.") from None


def read_json(path: Path) -> Any:
    with faults_of(path, "JSON in UTF-8"):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise UserError(f"{path} is over {MAX_JSON_BYTES >> 30} GiB. Export it in parts.")
        try:
            return json.loads(path.read_bytes())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None


def read_coco(path: Path) -> dict[str, Any] | None:
    """None for any other file. A broken one of COCO's must not cost a split unnoticed."""
    try:
        content = read_json(path) if path.suffix.lower() == ".json" else None
    except UserError:
        with suppress(OSError), path.open("rb") as file:
            if re.search(rb'"(annotations|images|categories)"', file.read(2**20)):
                raise
        return None
    fits = isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()
    return content if fits else None


def holds_polygons(path: Path) -> bool:
    """Whether it is meant as LabelMe's or YOLO's, though it may be broken."""
    try:
        if path.suffix.lower() == ".json":
            return isinstance(content := read_json(path), dict) and "shapes" in content
        lines = (line.split() for line in read_text(path).splitlines())
        return any(len(cells) >= 5 and cells[0] != "#" and [*map(float, cells)] for cells in lines)
    except ValueError:
        return False


def coco_images(content: dict[str, Any]) -> tuple[dict[int, str], list[CocoImage]]:
    """The categories, by id, and the images."""
    used = {int(each["category_id"]) for each in content["annotations"]}
    parents = {each.get("supercategory") for each in content["categories"]}
    names = {  # Roboflow lists the parent of all classes as one more
        int(each["id"]): _label(each["name"])
        for each in sorted(content["categories"], key=lambda each: int(each["id"]))
        if int(each["id"]) in used or each["name"] not in parents - {each.get("supercategory")}
    }
    images = {str(image["id"]): image for image in content["images"] if image["file_name"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have one id")
    objects = defaultdict(list)
    for each in content["annotations"]:
        image, category = str(each["image_id"]), int(each["category_id"])
        if image not in images or category not in names:
            raise ValueError(f"the image {image} or the category {category} is used but not listed")
        objects[image].append((names[category], each.get("segmentation")))
    return names, [(image, objects[key]) for key, image in images.items()]


def coco_shapes(path: Path, entry: CocoImage, size: Size, thin: bool) -> tuple[Size, list[Shape]]:
    (image, objects), shapes = entry, []
    with faults_of(path, f"COCO JSON, at {image['file_name']}"):
        size = _size(image.get("width") or size[0], image.get("height") or size[1])
        for label, outline in objects:
            if not outline:
                raise UserError(
                    f"{path} has only a box for a '{label}' in {image['file_name']}. Outline it, "
                    "and export for segmentation."
                )
            if isinstance(outline, dict):
                shapes.append((label, _decoded(outline, size)))
            else:
                rings = outline if isinstance(outline[0], list) else [outline]
                shapes.append((label, np.concatenate([_filled(r, size, thin) for r in rings])))
    return size, shapes


def labelme_shapes(path: Path, size: Size) -> tuple[Size, list[Shape]]:
    with faults_of(path, "LabelMe JSON"):
        content = read_json(path)
        size = _size(content.get("imageWidth") or size[0], content.get("imageHeight") or size[1])
        return size, [(_label(shape["label"]), _drawn(shape, size)) for shape in content["shapes"]]


def yolo_shapes(path: Path, size: Size, thin: bool) -> list[Shape]:
    """The labels are the class numbers."""
    shapes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (cells := line.split()) or cells[0].startswith("#"):
            continue
        try:
            label, *values = map(float, cells)
        except ValueError:
            label, values = -1.0, []
        if len(values) in (4, 5):
            raise UserError(
                f"{path} has a box in line {number}. Export polygons, for segmentation."
            )
        whole = label.is_integer() and 0 <= label < 10_000
        if not whole or len(values) < 6 or len(values) % 2 or not all(-1 < v < 2 for v in values):
            raise UserError(
                f"{path} has no YOLO polygon in line {number}. That is a class number, then x and "
                "y of three corners or more, each from 0 to 1, with spaces between."
            )
        shapes.append((str(int(label)), _filled(np.reshape(values, (-1, 2)) * size, size, thin)))
    return shapes


def _label(label: object) -> str:
    """A label is typed anew for each shape, so what cannot be seen must make no other class."""
    if label is None or not (name := visible(str(label)).strip()):
        raise ValueError("a class has no name")
    return name


def _size(*sides: float | str) -> Size:
    width, height = map(float, sides)
    if not (width >= 1 and height >= 1 and width * height <= MAX_PIXELS):
        raise ValueError(
            f"its image's size, {width:g}x{height:g}, is not 1 to {MAX_PIXELS:,} pixels"
        )
    return int(width), int(height)


def _corners(numbers: Any, size: Size) -> np.ndarray:
    """N x 2. The time to draw grows with an outline's length, so a wild corner is refused."""
    points = np.array(numbers, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(size)).all():
        raise ValueError("a corner lies far outside the image")
    return points


def _filled(ring: Any, size: Size, thin: bool) -> np.ndarray:
    """The pixels whose centres lie in it. With `thin`, its outline too if those are too few."""
    from pycocotools import mask as coco

    points, pixels = _corners(ring, size), np.zeros(0, np.int64)
    if len(points) > 2:
        pixels = _decoded(coco.frPyObjects([points.ravel().tolist()], *size[::-1])[0], size)
    if thin and len(points) and len(pixels) < max(1, np.ptp(points.clip(0, size), 0).max() - 1):
        return _drawn({"points": np.floor([*points, points[0]])}, size)
    return pixels


def _decoded(code: dict[str, Any], size: Size) -> np.ndarray:
    """pycocotools would fill the whole image for each shape, and not see that runs end early."""
    (width, height), counts = size, code["counts"]
    if [*map(int, code["size"])] != [height, width]:
        raise ValueError(f"run lengths for {code['size']} are on an image of {[height, width]}")
    if not isinstance(counts, list):
        counts = _unpacked(counts.encode() if isinstance(counts, str) else counts)
    runs = np.array([*map(int, counts)], np.int64)
    if runs.sum() != width * height or runs.min() < 0:
        raise ValueError("run lengths do not add up to the image's size")
    places = np.arange(runs[1::2].sum()) + np.repeat(runs[:-1:2].cumsum(), runs[1::2])
    return places % height * width + places // height  # the runs go down the columns


def _unpacked(text: Sequence[int]) -> list[int]:
    """Five bits to a character, as the difference from the run before the last."""
    runs: list[int] = []
    number = shift = 0
    for bits in (character - 48 for character in text):
        number, shift = number | (bits & 31) << shift, shift + 5
        if not bits & 32 or shift > 60:
            runs.append(number - (bool(bits & 16) << shift) + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs


def _drawn(shape: dict[str, Any], size: Size) -> np.ndarray:
    picture, kind = Image.new("1", size), shape.get("shape_type") or "polygon"
    pen = ImageDraw.Draw(picture)
    points = [(x, y) for x, y in _corners(shape["points"], size).tolist()]
    (x, y), (xs, ys) = points[0], zip(*points, strict=True)
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        pen.polygon(points, 1, 1)
    elif kind == "rectangle":
        pen.rectangle((min(xs), min(ys), max(xs), max(ys)), 1, 1)
    elif kind in ("line", "linestrip"):
        pen.line(points, 1, LINE_WIDTH)
    elif kind in ("circle", "point"):
        radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), 1, 1)
    elif kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"]))) as patch:
            picture.paste(1, (int(x), int(y)), Image.fromarray(np.asarray(patch) > 0))
    else:
        raise ValueError(f"the shape type '{kind}' is no polygon, rectangle, circle, line or mask")
    box = picture.getbbox() or (0, 0, 1, 1)
    rows, columns = np.nonzero(np.asarray(picture.crop(box)))
    return (rows + box[1]) * size[0] + columns + box[0]
