"""COIL-20 (Nene, Nayar and Murase): 20 objects on a turntable, photographed every 5 degrees."""

import re

import numpy as np
from scipy import ndimage

from unpoolx.data.download import Archive, obtain
from unpoolx.data.images import IMAGE_SUFFIXES, read_image
from unpoolx.data.roots import Layout
from unpoolx.data.views import View, ViewSource, resized
from unpoolx.registry import register

LAYOUT = Layout("COIL-20", markers=("obj*__*.*",), description="obj{1..20}__{0..71}.png")
ARCHIVE = Archive(
    "https://cave.cs.columbia.edu/old/databases/SLAM_coil-20_coil-100/coil-20/coil-20-proc.zip",
    "464dec76a6abfcd00e8de6cf1e7d0acc",
)
OBJECTS, POSES = 20, 72
BACKDROP = 16  # grey levels up to this are the black cloth


def estimate_mask(grey: np.ndarray) -> np.ndarray:
    """The set has no masks. Take what is brighter than the backdrop, and all that it encloses."""
    return ndimage.binary_fill_holes(grey > BACKDROP)


@register("data", "coil20")
class Coil20(ViewSource):
    channels = 1

    def __init__(self, root: str | None = None, size: int = 128, hold_out: int = 8) -> None:
        super().__init__(size, hold_out)
        self.root = root
        self.class_names = [f"obj{number + 1}" for number in range(OBJECTS)]

    def list_views(self) -> list[View]:
        folder = obtain(self.root, "coil20", LAYOUT, [ARCHIVE])
        views = {}
        for path in sorted(folder.iterdir()):
            numbers = re.fullmatch(r"obj(\d+)__(\d+)", path.stem)
            if not numbers or path.suffix.lower() not in IMAGE_SUFFIXES:
                continue
            label, pose = int(numbers[1]) - 1, int(numbers[2])
            if not 0 <= label < OBJECTS or pose >= POSES:
                raise LAYOUT.error(f"{path} is not one of COIL-20's files. Is this COIL-100?")
            views[label, pose] = View(label, pose * 360 / POSES, 0, str(path))
        if not views:
            raise LAYOUT.error(f"{folder} has no images with COIL-20's names.")
        return [views[key] for key in sorted(views)]

    def load(self, view: View) -> np.ndarray:
        # The photograph stays as it is: its backdrop is black enough, and the mask is an estimate.
        grey = read_image(view.path)[0].numpy()
        return resized(np.stack([grey, estimate_mask(grey) * np.uint8(255)]), self.size)
