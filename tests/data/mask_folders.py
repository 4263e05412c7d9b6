"""Small folders of images and masks, painted in the ways that people save them."""

import io

import numpy as np
import torch
from PIL import Image

from unpoolx import data

COLOURS = np.array([[0, 0, 0], [0, 90, 200], [200, 30, 10], [250, 250, 0]], np.uint8)
COLOUR_TABLE = "a,0,0,0\nb,0,90,200\nc,200,30,10"


def truth(number, classes=3):
    """Blocks that no flip or turn maps onto themselves, off JPEG's grid."""
    mask = np.zeros((24, 36), np.uint8)
    mask[2:13, 3 + number : 15 + number] = 1
    mask[14:23, 21:34] = classes - 1
    return mask


def photo(number):
    return np.random.default_rng(number).integers(0, 256, (24, 36, 3), dtype=np.uint8)


def grey(*values, dtype=np.uint8):
    return lambda mask: Image.fromarray(np.array(values, dtype)[mask])


def rgb(mask):
    return Image.fromarray(COLOURS[mask])


def palette(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def renumbered(mask):
    order = np.roll(np.arange(3, dtype=np.uint8), int(mask.argmax()))
    return palette(np.argsort(order).astype(np.uint8)[mask], COLOURS[order])


def with_alpha(colour, levels=(0, 255)):
    def paint(mask):
        image = Image.new("RGBA", mask.shape[::-1], colour)
        image.putalpha(grey(*levels)(mask))
        return image

    return paint


def build(root, paint=Image.fromarray, classes=3, suffix="png", table=None, splits=None):
    for split, numbers in (splits or {"train": [0, 1, 2], "val": [3]}).items():
        for role in "images", "masks":
            (root / split / role).mkdir(parents=True, exist_ok=True)
        for n in numbers:
            Image.fromarray(photo(n)).save(root / split / f"images/{n}.png")
            paint(truth(n, classes)).save(root / split / f"masks/{n}.{suffix}")
    if table:
        (root / "classes.txt").write_text(table)
    return root


def create(root, **options):
    return data.create("folder", root=str(root), **options)


def masks(source, split="train"):
    return np.stack([source.split(split).mask(i) for i in range(len(source.split(split)))])


def expected(classes=3, ids=None, numbers=range(3)):
    return np.array(ids or range(classes))[np.stack([truth(n, classes) for n in numbers])]


def again(source, root=None, **changes):
    """Open the source from its arguments as a checkpoint stores them."""
    file = io.BytesIO()
    torch.save(source.arguments, file)
    arguments = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    return data.create("folder", **arguments | ({"root": str(root)} if root else {}) | changes)
