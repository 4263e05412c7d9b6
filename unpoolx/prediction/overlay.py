"""Pictures of a segmentation: the classes in their palette, and laid over the image."""

from collections.abc import Sequence
from functools import cache

from matplotlib import get_data_path
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

Colours = Sequence[Sequence[int]]

FONT = f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"  # Pillow's has no accents, Greek or Cyrillic
MIN_WIDTH = 240  # of an overlay, so that a thumbnail's legend can be read
MAX_NAME = 32  # characters in the legend


def with_palette(classes: Image.Image, colours: Colours) -> Image.Image:
    """Make a grey image of class indices show in colour. Its values stay the indices."""
    classes.putpalette([value for colour in colours for value in colour])
    return classes


def overlay(
    image: Image.Image,
    classes: Image.Image,
    names: Sequence[str],
    opacity: float,
    every_class: bool = False,
) -> Image.Image:
    """The classes (a palette image) over `image`, and below it a legend of those that occur.

    A legend of `every_class` keeps the pages of a stack or the frames of a video alike.
    """
    width = max(image.width, MIN_WIDTH)
    em = min(max(width // 48, 11), 96)
    font = ImageFont.truetype(FONT, em)
    areas = classes.histogram()
    shown = {k: _caption(k, name) for k, name in enumerate(names) if areas[k] or every_class}

    entries: list[tuple[int, str, int, int]] = []
    x, y = em // 2, image.height + em // 2
    for index, name in shown.items():
        length = round(font.getlength(name)) + 5 * em // 2
        if entries and x + length > width:
            x, y = em // 2, y + 3 * em // 2
        entries.append((index, name, x, y))
        x += length

    picture = Image.new("RGB", (width, y + 3 * em // 2), "white")
    for top in range(0, image.height, 256):  # in strips, which spares two copies of a huge image
        box = (0, top, image.width, min(top + 256, image.height))
        picture.paste(Image.blend(image.crop(box), classes.crop(box).convert("RGB"), opacity), box)
    pen, palette = ImageDraw.Draw(picture), classes.getpalette() or []
    for index, name, x, y in entries:
        pen.rectangle((x, y, x + em, y + em), tuple(palette[3 * index : 3 * index + 3]), "black")
        pen.text((x + 4 * em // 3, y + em // 2), name, "black", font, anchor="lm")
    return picture


@cache
def _caption(index: int, name: str) -> str:
    name = " ".join(name.split())
    font = FT2Font(FONT)
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return f"class {index}"  # names in Chinese, say, would all be the same empty boxes
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 1]}…"
