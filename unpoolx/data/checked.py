"""Holds a user's own data set to what `MaskedImages` promises."""

import torch
from torch import Tensor

from unpoolx.data.source import VOID, MaskedImages, SegmentationSource
from unpoolx.errors import UserError


def check_split(source: SegmentationSource, name: str) -> None:
    """Look at the first image and at every mask, which would otherwise fail deep in a step."""
    split: MaskedImages = source.split(name)
    if not len(split):
        return
    where, classes = f"of {source.name}'s {name} split", len(source.class_names)
    image = split.image(0)
    is_rgb = source.bands is None
    if not _is_tensor(image, 3) or (is_rgb and (image.dtype != torch.uint8 or len(image) != 3)):
        wanted = "a uint8 tensor of 3 x H x W" if is_rgb else "a tensor of C x H x W"
        raise UserError(f"image(0) {where} must be {wanted}, not {_describe(image)}.")
    for index in range(len(split)):
        mask = split.mask(index)
        if not _is_tensor(mask, 2) or mask.is_floating_point():
            raise UserError(
                f"mask({index}) {where} must be a uint8 tensor of H x W, not {_describe(mask)}."
            )
        labels = mask.unique().tolist()
        if strays := [label for label in labels if not 0 <= label < classes and label != VOID]:
            raise UserError(
                f"mask({index}) {where} holds {strays[0]}. With {classes} class_names the labels "
                f"are 0 to {classes - 1}, and {VOID} where a pixel is not scored."
            )


def _is_tensor(value: object, dimensions: int) -> bool:
    return isinstance(value, Tensor) and value.dim() == dimensions


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} of {' x '.join(map(str, value.shape))}"
    return f"a {type(value).__name__}"
