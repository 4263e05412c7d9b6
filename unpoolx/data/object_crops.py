"""DeconvNet's training examples, square crops round single objects, made from plain masks.

The authors had instance labels and EdgeBoxes proposals. Here an object is a connected region of one
class, and a proposal is a random box that overlaps the object's by at least half.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torchvision.ops import box_iou

from unpoolx.data.augment import resize
from unpoolx.data.source import VOID, MaskedImages
from unpoolx.data.windows import window
from unpoolx.errors import UserError
from unpoolx.messages import terminal_bar

KINDS = ("objects", "proposals")
MIN_PIXELS = 64  # a smaller region is a speck, which enlarging would turn into a blur
CONTEXT = 1.2
MIN_OVERLAP = 0.5
PROPOSAL_TRIES = 32

_EIGHT_NEIGHBOURS = np.ones((3, 3))


class Region(NamedTuple):
    image: int
    label: int
    box: tuple[int, int, int, int]  # left, top, right, bottom
    anchor: int  # the column of one of its pixels in the box's top row


def find_regions(mask: Tensor, image: int, background: int | None) -> list[Region]:
    regions, labels = [], mask.numpy()
    for label in sorted(set(np.flatnonzero(np.bincount(labels.ravel()))) - {VOID, background}):
        numbered, _ = ndimage.label(labels == label, _EIGHT_NEIGHBOURS)
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbered), start=1):
            own = numbered[rows, columns] == number
            if own.sum() >= MIN_PIXELS:
                box = (columns.start, rows.start, columns.stop, rows.stop)
                regions.append(Region(image, int(label), box, columns.start + int(own[0].argmax())))
    return regions


class ObjectCrops:
    """A crop for each object of a split, with rare classes repeated to match the commonest.

    `objects` is the first stage: the crop is centred on the object, and all else in it becomes
    background, if there is such a class. `proposals` is the second: the crop is off centre and
    keeps every label.
    """

    def __init__(
        self,
        split: MaskedImages,
        kind: str,
        size: int,
        background: int | None,
        padding: str = "mirror",
    ) -> None:
        self.padding = padding
        self.split, self.kind, self.size, self.background = split, kind, size, background
        images = terminal_bar(range(len(split)), "Finding objects", delay=2)
        regions = [each for n in images for each in find_regions(split.mask(n), n, background)]
        if not regions:
            raise UserError(
                f"The training masks hold no object of {MIN_PIXELS} pixels or more to crop round. "
                "Train on whole images, with task.crops=null."
            )
        counts = Counter(region.label for region in regions)
        most = max(counts.values())
        self.regions = [each for each in regions for _ in range(round(most / counts[each.label]))]

    def __len__(self) -> int:
        return len(self.regions)

    def keeps(self, label: int) -> bool:
        """Whether crops can show this class, of which there may be only specks."""
        if self.kind == "proposals" or self.background in (None, label):
            return True
        return any(region.label == label for region in self.regions)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """An image and its mask, `size` x `size`. Past the image's edge the mask is void."""
        region = self.regions[index]
        image, mask = self.split.image(region.image), self.split.mask(region.image)
        box = torch.tensor(region.box, dtype=torch.float32)
        if self.kind == "proposals":
            box = propose(box)
        elif self.background is not None:
            mask = _isolated(mask, region, self.background)
        side = round(CONTEXT * (box[2:] - box[:2]).max().item())
        left, top = ((box[:2] + box[2:] - side) / 2).round().long().tolist()
        image, mask = window(image, mask, (top, left), (side, side), self.padding)
        return resize(image, mask, [self.size, self.size])


def propose(box: Tensor) -> Tensor:
    """A random box whose intersection over union with `box` is at least `MIN_OVERLAP`."""
    sides = (box[2:] - box[:2]).repeat(2)
    candidates = torch.cat([box + (torch.rand(PROPOSAL_TRIES, 4) - 0.5) * sides, box[None]])
    return candidates[box_iou(candidates, box[None])[:, 0] >= MIN_OVERLAP][0]


def _isolated(mask: Tensor, region: Region, background: int) -> Tensor:
    left, top, right, bottom = region.box
    inside = mask[top:bottom, left:right].numpy()
    numbered, _ = ndimage.label(inside == region.label, _EIGHT_NEIGHBOURS)
    own = torch.from_numpy(numbered == numbered[0, region.anchor - left])
    alone = mask.masked_fill(mask != VOID, background)
    alone[top:bottom, left:right][own] = region.label
    return alone
