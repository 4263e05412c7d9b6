"""What the masks of a split hold: their sizes, and their pixels of each class."""

from typing import NamedTuple

import torch
from torch import Tensor

from unpoolx.data.source import VOID, MaskedImages
from unpoolx.messages import terminal_bar


class Census(NamedTuple):
    sizes: Tensor  # masks x 2
    pixels: Tensor  # masks x classes


def census(split: MaskedImages, num_classes: int) -> Census:
    """It reads every mask, so the split keeps the result."""
    if "_census" not in vars(split):
        sizes, pixels = [], []
        for index in terminal_bar(range(len(split)), "Counting classes", delay=2):
            mask = split.mask(index)
            sizes.append(mask.shape)
            pixels.append(torch.bincount(mask.flatten().byte(), minlength=VOID)[:num_classes])
        vars(split)["_census"] = Census(torch.tensor(sizes), torch.stack(pixels))
    return vars(split)["_census"]
