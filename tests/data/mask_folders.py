"""Small folders of images and masks, painted in the ways that people save them."""

import io
import re
import shlex

import numpy as np
import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image

from unpoolx import data
from unpoolx.commands.overrides import prepare
from unpoolx.errors import UserError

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


def put(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)


def lay_out(root, forms, numbers=range(5), **words):
    """`forms` maps a path, with {n} for the number, to what paints that file."""
    for n in numbers:
        for form, paint in forms.items():
            put(root / form.format(n=n, **words), paint(n))
    return root


def assert_masks(source, wanted):
    """The splits hold these masks between them, each once."""
    found = [mask.tobytes() for split in source.splits for mask in masks(source, split)]
    assert sorted(found) == sorted(np.asarray(mask, np.uint8).tobytes() for mask in wanted)


def stop(root, **options):
    with pytest.raises(UserError) as stopped:
        create(root, **options)
    return str(stopped.value)


def advice(message, word):
    """The first run of settings that has this word, as a shell and the commands read it."""
    setting = r"data\.\w+=(?:'[^']*'|\[[^]]*\]|\S*[^\s.,])"
    runs = re.findall(rf"{setting}(?: {setting})*", message)
    assert word in " ".join(runs), message
    typed = shlex.split(next(run for run in runs if word in run))
    overrides = OverridesParser.create().parse_overrides(prepare("check-data", typed))
    return {each.key_or_group.removeprefix("data."): each.value() for each in overrides}
