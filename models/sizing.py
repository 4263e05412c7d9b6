"""Bringing a map to a size, in ways that hold for every size when the model is exported.

Call them through this module, as `sizing.fit_to`: only then does torch.fx record them whole.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from unpoolx import fusion


@fx.wrap
def fit_to(x: Tensor, size: Sequence[int]) -> Tensor:
    """Cut `x` to `size` at its bottom and right, or repeat its last row and column up to it."""
    rows: Any = size[0] - x.shape[-2]
    columns: Any = size[1] - x.shape[-1]
    if isinstance(rows, torch.SymInt) or isinstance(columns, torch.SymInt):
        padding: Any = (0, torch.sym_max(columns, 0), 0, torch.sym_max(rows, 0))
        x = F.pad(x, padding, mode="replicate")
        # A slice's size would be a minimum, and those nest until tracing takes minutes.
        return F.pad(x, (0, size[1] - x.shape[-1], 0, size[0] - x.shape[-2]))
    return _pad_edges(x, rows, columns)


@fx.wrap
def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    # Written so that an export's symbolic sizes are plainly multiples, which keeps them simple.
    rows, columns = ((n + multiple - 1) // multiple * multiple - n for n in image.shape[-2:])
    return _pad_edges(image, rows, columns)


def _pad_edges(x: Tensor, rows: int, columns: int) -> Tensor:
    fits = type(rows) is type(columns) is int and rows == columns == 0
    return x if fits else F.pad(x, (0, columns, 0, rows), mode="replicate")


@fx.wrap
def crop_to(logits: Tensor, image: Tensor) -> Tensor:
    """The part that `image` covers. It is contiguous unless the image is channels-last."""
    height, width = image.shape[-2:]
    if torch.compiler.is_compiling() or image.stride(1) != 1:
        return fusion.contiguous(logits)[..., :height, :width].contiguous()
    return logits[..., :height, :width].contiguous(memory_format=torch.channels_last)
