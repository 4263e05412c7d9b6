"""Finds the classes that training masks have, but that resizing leaves in no target."""

from collections.abc import Iterator

import torch
from torch import Tensor

from unpoolx.data.augment import Augmentation, resized_mask
from unpoolx.data.source import MaskedImages


def erased_classes(
    split: MaskedImages, shown: Tensor, size: list[int] | None, augment: Augmentation, stride: int
) -> list[int]:
    """`shown` (masks x classes) says which mask has which class. Mostly few masks are read."""
    missing = shown.any(0)
    for index, own in enumerate(shown):
        if not (own & missing).any():
            continue
        mask = split.mask(index)
        for target in _targets(resized_mask(mask, size or mask.shape), augment, stride):
            missing &= target.flatten().bincount(minlength=len(own))[: len(own)] == 0
            if not (own & missing).any():
                break
    return missing.nonzero()[:, 0].tolist()


def _targets(mask: Tensor, augment: Augmentation, stride: int) -> Iterator[Tensor]:
    """At each zoom, all the pixels of `mask` that the loss can be taken at."""
    stride = 1 if augment.rotate else stride  # which can bring any pixel onto the grid
    for size in augment.zoomed_sizes(mask.shape):
        axes = zip(size, augment.crop or size, (augment.vertical_flip, augment.flip), strict=True)
        rows, columns = (_reached(*axis, stride) for axis in axes)
        yield resized_mask(mask, size)[rows][:, columns]


def _reached(side: int, crop: int, flips: bool, stride: int) -> Tensor:
    """Whether each place along an axis is on the stride's grid in some crop, or in its flip."""
    length, reached = min(side, crop), torch.zeros(side, dtype=torch.bool)
    for place in range(0, length, stride):
        reached[place : place + side - length + 1] = True
    return reached | reached.flip(0) if flips else reached
