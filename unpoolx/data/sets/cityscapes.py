"""Cityscapes (Cordts et al.): the fine labels, in the benchmark's 19 classes."""

from pathlib import Path

from torchvision import datasets

from unpoolx.data.pairs import FilePairs, WithheldTest, images_in, pair_up
from unpoolx.data.roots import Layout
from unpoolx.data.source import VOID, MaskedImages
from unpoolx.registry import register

_LABELS = [label for label in datasets.Cityscapes.classes if label.id >= 0]
CLASSES = {label.name: label.color for label in _LABELS if not label.ignore_in_eval}
CODES = {label.id: VOID if label.ignore_in_eval else label.train_id for label in _LABELS}

# Each of the two zip files may also have been unpacked into a folder of its own name.
LAYOUT = Layout(
    "Cityscapes",
    markers=("leftImg8bit", "leftImg8bit_trainvaltest", "gtFine", "gtFine_trainvaltest"),
    description="leftImg8bit/{train,val}/CITY/NAME_leftImg8bit.png\n"
    "gtFine/{train,val}/CITY/NAME_gtFine_labelIds.png",
)


def list_frames(folder: Path, kind: str, split: str, ending: str) -> dict[str, Path]:
    unzipped = folder / f"{kind}_trainvaltest" / kind
    files = images_in(
        (unzipped if unzipped.is_dir() else folder / kind) / split, LAYOUT, f"*/*{ending}.*"
    )
    return {stem.removesuffix(ending): path for stem, path in files.items()}


@register("data", "cityscapes")
class Cityscapes(WithheldTest):
    def __init__(self, root: str | None = None) -> None:
        self.root = root
        self.class_names, self.class_colours = list(CLASSES), list(CLASSES.values())

    def open_split(self, name: str) -> MaskedImages:
        if self.root is None:
            raise LAYOUT.error(
                "Cityscapes cannot be downloaded for you. Register at "
                "https://www.cityscapes-dataset.com, then unpack leftImg8bit_trainvaltest.zip and "
                "gtFine_trainvaltest.zip into one folder."
            )
        folder = LAYOUT.find(self.root)
        images = list_frames(folder, "leftImg8bit", name, "_leftImg8bit")
        labels = list_frames(folder, "gtFine", name, "_gtFine_labelIds")
        return FilePairs(pair_up(images, labels, LAYOUT), CODES)
