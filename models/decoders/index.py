"""IndexNet: Lu, Dai, Shen and Xu, arXiv 1908.00672: the holistic family, nonlinear, with context.

As in the paper, the learned indices replace both the max pooling and the unpooling.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.errors import UserError
from unpoolx.fusion import Sequential
from unpoolx.models import sizing
from unpoolx.models.decoders.base import Decoder
from unpoolx.registry import register


@dataclass(frozen=True, eq=False)
class Indices:
    """Stands for the switches: a weight in (0, 1) for each cell that was pooled, N x 1 x H x W."""

    weights: Tensor

    @property
    def input_size(self) -> tuple[int, ...]:
        height, width = self.weights.shape[-2:]
        return height, width

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes

    def size(self) -> torch.Size:
        """For tools that take every output of a layer for a tensor."""
        return self.weights.shape


class IndexPool(nn.Module):
    """The mean of each window, weighted by the softmax of its indices, which start near a half."""

    def __init__(self, channels: int, factor: int, ceil_mode: bool) -> None:
        super().__init__()
        self.factor, self.ceil_mode, context = factor, ceil_mode, factor // 2
        self.logits = Sequential(
            conv=nn.Conv2d(
                channels, 2 * channels, factor + 2 * context, factor, context, bias=False
            ),
            norm=nn.BatchNorm2d(2 * channels),
            act=nn.ReLU6(),
            cells=nn.Conv2d(2 * channels, factor**2, 1, bias=False),
        )
        nn.init.normal_(self.logits.get_parameter("cells.weight"), std=0.001)

    def forward(self, x: Tensor) -> tuple[Tensor, Indices]:
        height, width = x.shape[-2:]
        factor, size = self.factor, (height, width)
        overhang = factor - 1 if self.ceil_mode else 0
        x = sizing.fit_to(x, [(side + overhang) // factor * factor for side in size])
        indices = self.logits(x).sigmoid()
        shares = F.pixel_shuffle(indices.softmax(1) * factor**2, factor).to(x.dtype)
        pooled = F.avg_pool2d(x * shares, factor)
        return pooled, Indices(sizing.fit_to(F.pixel_shuffle(indices, factor), size))


@register("decoder", "index")
class Index(Decoder):
    """A value goes to every cell of its block, times that cell's index."""

    needs_switches = True

    @classmethod
    def make_pool(cls, pool: nn.Module, channels: int | None) -> nn.Module:
        factor = getattr(pool, "kernel_size", None)
        if not (
            isinstance(pool, ops.MaxPool2d)
            and isinstance(factor, int)
            and (pool.stride or factor, pool.padding, pool.dilation) == (factor, 0, 1)
        ):
            raise UserError(
                "decoder=index learns its own pooling, in place of a max pooling whose square "
                f"windows tile the map. It cannot replace {pool}."
            )
        if channels is None:
            raise UserError("decoder=index learns its own pooling, so make_pool needs channels=.")
        return IndexPool(channels, factor, bool(pool.ceil_mode))

    def forward(self, x: Tensor, indices: Indices) -> Tensor:
        if not isinstance(indices, Indices):
            raise UserError(
                "decoder=index reads the indices of its own pooling. Name the decoder where the "
                "model pools: Down(..., decoder=decoder) or make_pool(decoder, channels=...)."
            )
        return ops.nearest_unpool(x, self.factor, indices.input_size) * indices.weights.to(x.dtype)
