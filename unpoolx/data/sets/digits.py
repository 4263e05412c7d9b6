"""The autoencoders' built-in default: generated digits in MNIST's format, which need no files."""

import numpy as np
from PIL import Image, ImageDraw

from unpoolx.checks import check_count
from unpoolx.data.labelled import ImageSource, LabelledImages, refuse_root
from unpoolx.registry import register

SIDE, BOX = 28, 20  # as in MNIST, a digit fits a 20 px box in a 28 px image
OVERSAMPLE = 4

# Ways to write each digit. A stroke is a run of points xy on a grid from 00 (top left) to 69, and
# is rounded off between its ends. A bar separates strokes.
HANDS = (
    ("30 00 09 69 60 30", "40 11 07 29 57 61 20"),
    ("30 39", "12 30|30 39", "12 30|30 39|19 59"),
    ("02 10 60 54 09|09 69", "11 40 63 29 08 26 49 68"),
    ("01 30 61 54 24|24 64 69 19 08", "00 60|60 24|24 64 68 29 08"),
    ("10 05|05 65|50 49", "40 06|06 66|40 49", "00 04 25 55|50 59"),
    ("60 10|10 14|14 53 67 39 08", "60 20 04 55 68 29 08"),
    ("50 11 07 29 68 54 15 17", "40 05 09 69 65 26 28"),
    ("00 60|60 29", "02 00|00 60|60 44 39", "00 60|60 29|25 65"),
    ("51 20 02 56 59 19 16 53 51", "34 03 10 50 53 34 05 09 69 65 34"),
    ("51 20 03 25 53 51|51 49", "62 40 01 14 54 62|62 67 39 18"),
)


def rounded(points: np.ndarray) -> np.ndarray:
    """Chaikin's corner cutting, keeping the ends."""
    for _ in range(2):
        near, far = points[:-1], points[1:]
        cuts = np.stack([0.75 * near + 0.25 * far, 0.25 * near + 0.75 * far], 1).reshape(-1, 2)
        points = np.concatenate([points[:1], cuts, points[-1:]])
    return points


def draw_digit(digit: int, rng: np.random.Generator) -> np.ndarray:
    hand = HANDS[digit][rng.integers(len(HANDS[digit]))]
    wobble = rng.normal(0, 0.5, (7, 10, 2))  # of each grid point, so strokes that meet stay joined
    turn, slant, breadth = rng.normal(0, 0.15), rng.normal(-0.15, 0.2), rng.uniform(0.7, 1.3)
    posture = np.array([[breadth, turn], [slant - turn, 1]])
    strokes = []
    for stroke in hand.split("|"):
        grid = np.array([(int(x), int(y)) for x, y in map(tuple, stroke.split())])
        strokes.append(rounded(grid + wobble[grid[:, 0], grid[:, 1]]) @ posture)

    pen = rng.uniform(1.6, 3.4)
    points = np.concatenate(strokes)
    low, high = points.min(0), points.max(0)
    scale = (BOX - pen) / (high - low).max()
    offset = SIDE / 2 + rng.uniform(-1.5, 1.5, 2) - scale * (low + high) / 2
    page = Image.new("L", (SIDE * OVERSAMPLE,) * 2)
    draw, radius = ImageDraw.Draw(page), pen * OVERSAMPLE / 2
    for path in strokes:
        line = ((path * scale + offset) * OVERSAMPLE).tolist()
        draw.line([tuple(point) for point in line], 255, round(2 * radius))
        for x, y in line:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), 255)
    return np.array(page.reduce(OVERSAMPLE))[None]


class DigitSplit(LabelledImages):
    def __init__(self, seed: int, length: int) -> None:
        # Each run of ten holds every digit, in an order of its own.
        runs = np.random.default_rng(seed).random((-(-length // len(HANDS)), len(HANDS)))
        super().__init__(runs.argsort().ravel()[:length], (1, SIDE, SIDE))
        self.seed = seed

    def load(self, index: int) -> np.ndarray:
        return draw_digit(self.labels[index], np.random.default_rng([self.seed, index + 1]))


@register("data", "digits")
class Digits(ImageSource[DigitSplit]):
    """A digit depends on its split and index alone, so every run sees the same data."""

    generated = True
    channels = 1

    def __init__(
        self,
        root: str | None = None,
        train_images: int = 10_000,
        val_images: int = 500,
        test_images: int = 2000,
    ) -> None:
        refuse_root(root, "digits", "data=mnist")
        self.lengths = {"train": train_images, "val": val_images, "test": test_images}
        for split, length in self.lengths.items():
            check_count(f"data.{split}_images", length)
        self.class_names = [str(digit) for digit in range(len(HANDS))]

    def open_split(self, name: str) -> DigitSplit:
        return DigitSplit(self.splits.index(name), self.lengths[name])
