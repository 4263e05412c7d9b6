"""Draws LabelMe's JSON and YOLO's text, each as its own tool does."""

import base64
import io
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from unpoolx.data.folder.text import read_text, visible
from unpoolx.data.images import MAX_PIXELS
from unpoolx.errors import UserError

MAX_JSON_BYTES = 2**31
LINE_WIDTH, POINT_RADIUS = 10, 5  # as LabelMe exports lines and points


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


def class_name(label: object) -> str:
    """A label is typed anew for each shape, so what cannot be seen must make no other class."""
    if label is None or not (name := visible(str(label)).strip()):
        raise ValueError("a class has no name")
    return name


def canvas(width: float | str, height: float | str) -> np.ndarray:
    width, height = float(width), float(height)
    if not (width >= 1 and height >= 1 and width * height <= MAX_PIXELS):
        raise ValueError(
            f"its image's size, {width:g}x{height:g}, is not 1 to {MAX_PIXELS:,} pixels"
        )
    return np.full((int(height), int(width)), -1, np.int16)


def corners(numbers: Any, shape: tuple[int, ...]) -> np.ndarray:
    """N x 2. The time to draw grows with an outline's length, so a wild corner is refused."""
    points = np.array(numbers, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(shape)).all():
        raise ValueError("a corner lies far outside the image")
    return points


def decode(code: dict[str, Any]) -> np.ndarray:
    from pycocotools import mask as coco

    with warnings.catch_warnings():  # it asks NumPy for a copy in an old way
        warnings.simplefilter("ignore", DeprecationWarning)
        return coco.decode(code).astype(bool)


def fill(rings: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie in any ring, by COCO's own routine."""
    from pycocotools import mask as coco

    flat = [points.ravel().tolist() for r in rings if len(points := corners(r, shape)) > 2]
    if not flat:
        return np.zeros(shape, bool)
    return decode(dict(coco.merge(coco.frPyObjects(flat, *shape))))


@dataclass(frozen=True)
class LabelMe:
    path: Path
    names: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> "LabelMe":
        with faults_of(path, "LabelMe JSON"):
            labels = (class_name(shape["label"]) for shape in read_json(path)["shapes"])
            return cls(path, tuple(dict.fromkeys(labels)))

    def draw(self, size: tuple[int, int], page: int) -> np.ndarray:
        with faults_of(self.path, "LabelMe JSON"):
            content = read_json(self.path)
            width, height = content.get("imageWidth"), content.get("imageHeight")
            picture = Image.fromarray(canvas(width or size[0], height or size[1]).astype(np.int32))
            for shape in content["shapes"]:
                _draw_shape(picture, shape, self.names.index(class_name(shape["label"])))
            return np.asarray(picture)


def _draw_shape(picture: Image.Image, shape: dict[str, Any], index: int) -> None:
    pen, kind = ImageDraw.Draw(picture), shape.get("shape_type") or "polygon"
    points = [(x, y) for x, y in corners(shape["points"], picture.size).tolist()]
    (x, y), (xs, ys) = points[0], zip(*points, strict=True)
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        pen.polygon(points, index, index)
    elif kind == "rectangle":
        pen.rectangle((min(xs), min(ys), max(xs), max(ys)), index, index)
    elif kind in ("line", "linestrip"):
        pen.line(points, index, LINE_WIDTH)
    elif kind in ("circle", "point"):
        radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), index, index)
    elif kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"]))) as patch:
            picture.paste(index, (int(x), int(y)), Image.fromarray(np.asarray(patch) > 0))
    else:
        raise ValueError(f"the shape type '{kind}' is no polygon, rectangle, circle, line or mask")


def yolo_rows(path: Path) -> list[tuple[int, list[float]]]:
    """Each object's class number, and its corners as shares of the image's width and height."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (cells := line.split()) or cells[0].startswith("#"):
            continue
        try:
            label, *values = map(float, cells)
        except ValueError:
            label, values = -1.0, []
        if len(values) in (4, 5):
            raise UserError(
                f"{path} has a box in line {number}, which does not show the object's outline. "
                "Export the labels for segmentation, as polygons."
            )
        whole = label.is_integer() and 0 <= label < 10_000
        if not whole or len(values) < 6 or len(values) % 2 or not all(-1 < v < 2 for v in values):
            raise UserError(
                f"{path} has no YOLO polygon in line {number}. That is a class number, then x and "
                "y of three corners or more, each from 0 to 1, with spaces between."
            )
        rows.append((int(label), values))
    return rows


@dataclass(frozen=True)
class Yolo:
    path: Path | None  # an image without objects needs no file
    names: Sequence[str]

    def draw(self, size: tuple[int, int], page: int) -> np.ndarray:
        indices = canvas(*size)
        for label, values in yolo_rows(self.path) if self.path else ():
            if label >= len(self.names):
                raise UserError(
                    f"{self.path} has the class number {label}, but the names end at "
                    f"{len(self.names) - 1}, '{self.names[-1]}'. Add the missing names."
                )
            indices[fill([np.reshape(values, (-1, 2)) * size], indices.shape)] = label
        return indices


def holds_polygons(path: Path) -> bool:
    """Whether it is meant as LabelMe's or YOLO's, though it may be broken."""
    try:
        if path.suffix.lower() == ".json":
            return isinstance(content := read_json(path), dict) and "shapes" in content
        lines = (line.split() for line in read_text(path).splitlines())
        return any(
            len(cells) >= 5 and [*map(float, cells)] for cells in lines if cells[:1] != ["#"]
        )
    except ValueError:
        return False
