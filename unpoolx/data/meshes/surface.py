"""What both formats' readers give, and how they find the files that a mesh names."""

import posixpath
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

GAMMA = 2.2
PLAIN_GREY = np.full(3, 0.4)  # of a surface with no colour of its own
TEXTURE_SIDE = 512  # larger ones are shrunk, as a view has no room for their detail

File = Path | zipfile.Path


class Damaged(Exception):
    """Its text follows the mesh's name in a sentence."""


class Surface(NamedTuple):
    """The triangles of one material. Colours are linear RGB."""

    vertices: np.ndarray  # V x 3, with y up
    faces: np.ndarray  # F x 3
    colour: np.ndarray  # one (3), one for each vertex (V x 3), or a texture (H x W x 3)
    uv: np.ndarray | None = None  # V x 2, from the texture's top left corner


def beside(file: Any, name: str) -> Any:
    """The file that `file` names. Windows leaves a drive's path there, and ignores case."""
    relative = posixpath.normpath(name.replace("\\", "/"))
    if (exact := file.parent / relative).is_file():
        return exact
    wanted = posixpath.basename(relative).casefold()
    alike = [each for each in file.parent.iterdir() if each.name.casefold() == wanted]
    if len(alike) != 1:
        raise Damaged(f"needs {name}, which is not there")
    return alike[0]


def texture_of(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    image.thumbnail((TEXTURE_SIDE, TEXTURE_SIDE))
    return (np.asarray(image, np.float32) / 255) ** GAMMA
