"""Serial sections of a Drosophila larva's ventral nerve cord, under the electron microscope.

By Gerhard, Funke, Martel, Cardona and Fetter. Only their stack 1 has labels.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from torch import Tensor

from unpoolx.data.download import Archive, obtain, require_labels
from unpoolx.data.fingerprints import Fingerprint, digest
from unpoolx.data.pairs import CachedPairs, FilePairs, Pair, all_present
from unpoolx.data.roots import Layout
from unpoolx.data.source import MaskedImages, SegmentationSource
from unpoolx.registry import register

CLASSES = {
    "intracellular": (0, 0, 0),
    "membrane": (255, 255, 0),
    "glia": (0, 128, 255),
    "mitochondrion": (0, 192, 64),
    "synapse": (255, 0, 64),
}
# Membranes are labelled by direction, which a flip would falsify.
CODES = {255: 0, 0: 1, 32: 1, 64: 1, 96: 1, 128: 1, 159: 2, 191: 3, 223: 4}
SIZE = (1024, 1024)
GRID = 4  # patches a side

SECTIONS = range(20)
# In runs, since neighbouring sections resemble each other.
SPLITS = {"train": SECTIONS[:14], "val": SECTIONS[14:16], "test": SECTIONS[16:]}

LAYOUT = Layout(
    "the Drosophila VNC sections",
    markers=("labels/labels000000[01][0-9].png",),
    description="stack1/raw/{00..19}.tif\nstack1/labels/labels000000{00..19}.png",
)
ARCHIVE = Archive(
    "https://github.com/unidesigner/groundtruth-drosophila-vnc/archive/"
    "4a5f051466d24d8dc1e855ab55658bb1b1dcd6bf.zip"
)
LABELS_SHA256 = "cfb04dc6ab207c6b95bacae43e54e7e697ca3cb3871cf00add16163edb43cee2"


def list_pairs(folder: Path, sections: Iterable[int]) -> list[Pair]:
    pairs = [(folder / f"raw/{n:02}.tif", folder / f"labels/labels{n:08}.png") for n in sections]
    return all_present(pairs, LAYOUT)


def check_download(folder: Path) -> None:
    require_labels(list_pairs(folder, SECTIONS), LABELS_SHA256)


class Patches(MaskedImages):
    """The sections, cut along one grid. The patches of one place in it follow each other."""

    def __init__(self, sections: MaskedImages) -> None:
        self.sections = sections

    def __len__(self) -> int:
        return GRID * GRID * len(self.sections)

    def image(self, index: int) -> Tensor:
        return self._cut(self.sections.image, index)

    def mask(self, index: int) -> Tensor:
        return self._cut(self.sections.mask, index)

    def image_name(self, index: int) -> str:
        place, section = divmod(index, len(self.sections))
        return f"{self.sections.image_name(section)}#{place}"

    def _cut(self, read: Callable[[int], Tensor], index: int) -> Tensor:
        place, section = divmod(index, len(self.sections))
        row, column = divmod(place, GRID)
        return read(section).tensor_split(GRID, -2)[row].tensor_split(GRID, -1)[column].clone()


@register("data", "drosophila_vnc")
class DrosophilaVNC(SegmentationSource):
    note = "All splits are sections of one stack, so scores say little about other specimens."

    def __init__(self, root: str | None = None, patches: bool = False) -> None:
        self.root, self.patches = root, patches
        self.class_names, self.class_colours = list(CLASSES), list(CLASSES.values())

    def image_groups(self, split: str) -> list[int]:
        """A structure runs on through the sections, so each place is one group."""
        places = GRID * GRID if self.patches and split != "train" else 1
        return [place for place in range(places) for _ in SPLITS[split]]

    def find_fingerprints(self, split: str) -> list[Fingerprint]:
        """A patch has its section's."""
        if not isinstance(patches := self.whole_split(split), Patches):
            return super().find_fingerprints(split)
        sections = map(patches.sections.image, range(len(patches.sections)))
        return [Fingerprint("", digest(each.numpy())) for each in sections] * GRID * GRID

    def open_split(self, name: str) -> MaskedImages:
        folder = obtain(self.root, "drosophila_vnc", LAYOUT, [ARCHIVE], check_download)
        pairs = list_pairs(folder, SPLITS[name])
        if name == "train":
            return CachedPairs(pairs, CODES, SIZE)
        return Patches(CachedPairs(pairs, CODES, SIZE)) if self.patches else FilePairs(pairs, CODES)
