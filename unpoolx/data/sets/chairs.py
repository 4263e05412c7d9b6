"""The rendered chairs of Aubry, Maturana, Efros, Russell and Sivic: 62 views of each 3-D model."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np

from unpoolx.data.download import Archive, obtain
from unpoolx.data.images import read_image
from unpoolx.data.roots import Layout, is_litter
from unpoolx.data.views import ModelSource, View, resized
from unpoolx.errors import UserError
from unpoolx.registry import register

LAYOUT = Layout(
    "the rendered chairs",
    markers=("*/renders/image_*_p*_t*",),
    description="MODEL/renders/image_INDEX_pELEVATION_tAZIMUTH_rDISTANCE.png",
)
ARCHIVE = Archive("https://www.di.ens.fr/willow/research/seeing3Dchairs/data/rendered_chairs.tar")
# The index skips a number, so the angles are taken from the name.
RENDER = re.compile(r"image_\d+_p(?P<elevation>\d+)_t(?P<azimuth>\d+)_r\d+\.png", re.IGNORECASE)
BORDER = 0.05  # around a chair, as a share of its longer side


def cut_out(render: np.ndarray) -> np.ndarray | None:
    """The chair on black and its mask (all that is not white), centred in a square."""
    mask = render.min(0) < 255
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return None
    box = np.s_[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    mask = mask[box]
    planes = np.concatenate([render[box] * mask, mask[None] * np.uint8(255)])
    side = max(mask.shape) + 2 * round(BORDER * max(mask.shape))
    margins = [((side - length) // 2, (side - length + 1) // 2) for length in mask.shape]
    return np.pad(planes, [(0, 0), *margins])


@register("data", "chairs")
class Chairs(ModelSource):
    @cached_property
    def folder(self) -> Path:
        return obtain(self.root, "chairs", LAYOUT, [ARCHIVE])

    @cached_property
    def class_names(self) -> list[str]:  # type: ignore[override]
        folders = (path.parent for path in self.folder.glob("*/renders"))
        found = (folder.name for folder in folders if not is_litter(folder))
        return self.choose(found, self.folder)

    def list_views(self) -> list[View]:
        views = []
        for label, name in enumerate(self.class_names):
            renders = self.folder / name / "renders"
            own = [
                View(label, int(angles["azimuth"]) % 360, int(angles["elevation"]), str(path))
                for path in sorted(renders.iterdir())
                if (angles := RENDER.fullmatch(path.name))
            ]
            if not own:
                raise LAYOUT.error(f"{renders} has no renders. Restore them, or remove the folder.")
            views += own
        return views

    def load(self, view: View) -> np.ndarray:
        planes = cut_out(read_image(view.path).numpy())
        if planes is None:
            raise UserError(f"{view.path} is all white. Restore the file, or remove it.")
        return resized(planes, self.size)
