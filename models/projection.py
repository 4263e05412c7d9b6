"""Zeiler and Fergus's visualisation, arXiv 1311.2901: one activation, projected back to pixels.

Going back, each pooling is undone through its switches, then the map is rectified and filtered by
the transposed kernels. Their networks had no BatchNorm; here its scale counts as part of the kernel
before it, and its shift is left out like a bias.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.checks import check_choice
from unpoolx.errors import UserError
from unpoolx.models.blocks import ConvBlock, PlainBlock
from unpoolx.models.decoders.index import IndexPool
from unpoolx.models.inputs import normalised
from unpoolx.models.modes import evaluating
from unpoolx.models.normalise import reverses_bands
from unpoolx.models.registry import Model
from unpoolx.models.vgg import batch_norm_of, encoder_stages

Step = ConvBlock | PlainBlock | None  # None is a pooling


class Projection(NamedTuple):
    """Both have the image's bands and cover the receptive field, with zeros outside the image."""

    patch: Tensor
    pattern: Tensor  # signed, in the units of the preprocessed image


def _steps(model: nn.Module) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for level, blocks in enumerate(encoder_stages(model), start=1):
        steps |= {f"conv{level}_{n}": block for n, block in enumerate(blocks, start=1)}
        steps[f"pool{level}"] = None
    return steps


class Projector:
    """Looks at one layer of a VGG-style encoder: `conv3_2`, after its ReLU, or `pool3`."""

    def __init__(self, model: Model, layer: str) -> None:
        steps = _steps(model)
        if not steps:
            raise UserError(
                f"{model.name} has no VGG-style encoder to project through. Use segnet, "
                "segnet_basic, bayesian_segnet, deconvnet or fcn."
            )
        if any(isinstance(each, IndexPool) for each in model.modules()):
            raise UserError(
                "decoder=index replaces max pooling, so this encoder has no switches to project "
                "through. Use a model with another decoder."
            )
        check_choice(f"{model.name} layer", layer, steps)
        self.model, self.preprocess = model, model.get_submodule("preprocess")
        self.steps = list(steps.values())[: list(steps).index(layer) + 1]
        # The activation at n sees the pixels from n * stride - margin on, `field` of them.
        self.stride, self.margin = 1, 0
        for step in self.steps:
            if step is None:
                self.stride *= 2
            else:
                self.margin += self.stride * (step.conv.kernel_size[0] // 2)
                self.channels = step.conv.out_channels
        self.field = self.stride + 2 * self.margin

    def activations(self, image: Tensor) -> Tensor:
        """The layer's C x h x w output for a 3 x H x W image in [0, 1]."""
        return self._forward(image)[0][0]

    def peaks(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's highest activation, and its row and column (C x 2).

        Padding looks like a strong edge, so places that see it count only if all places do.
        """
        maps = self.activations(image)
        first = -(-self.margin // self.stride)
        stops = [(size - self.margin) // self.stride for size in image.shape[1:]]
        rows, columns = (slice(first, stop) if stop > first else slice(0, None) for stop in stops)
        maps = maps[:, rows, columns]
        heights, places = maps.flatten(1).max(1)
        row, column = torch.unravel_index(places, maps.shape[1:])
        return heights, torch.stack([row + rows.start, column + columns.start], 1)

    @torch.no_grad()
    def _forward(self, image: Tensor) -> tuple[Tensor, list[ops.Switches]]:
        with evaluating(self.model):
            x, where = self.preprocess(normalised(self.model, image[None])), []
            for step in self.steps:
                if step is None:
                    x, switches = ops.max_pool2d(x, 2, ceil_mode=True)
                    where.append(switches)
                else:
                    x = step(x)
        return x, where

    @torch.no_grad()
    def project(self, image: Tensor, channel: int, row: int, column: int) -> Projection:
        """What made one of `activations(image)` fire."""
        top, left = (n * self.stride - self.margin for n in (row, column))
        # Only the receptive field matters. Start it on the pooling grid, to keep the same windows.
        rows_skipped, columns_skipped = (max(0, start // self.stride) for start in (top, left))
        first_row, first_column = rows_skipped * self.stride, columns_skipped * self.stride
        image = image[:, first_row : top + self.field, first_column : left + self.field]
        maps, where = self._forward(image)

        x = torch.zeros_like(maps)
        place = (0, channel, row - rows_skipped, column - columns_skipped)
        x[place] = maps[place]
        for step in reversed(self.steps):
            x = ops.max_unpool(x, where.pop()) if step is None else _filter_back(x.relu(), step)
        bgr = reverses_bands(self.model)

        top, left = top - first_row, left - first_column
        height, width = image.shape[1:]
        to_field = (-left, left + self.field - width, -top, top + self.field - height)
        patch = normalised(self.model, image[None])[0]
        return Projection(F.pad(patch, to_field), F.pad(x[0].flip(0) if bgr else x[0], to_field))


def _filter_back(x: Tensor, block: ConvBlock | PlainBlock) -> Tensor:
    if (norm := batch_norm_of(block)) is not None:
        assert norm.running_var is not None
        x = x * (norm.weight * (norm.running_var + norm.eps).rsqrt()).view(-1, 1, 1)
    return F.conv_transpose2d(x, block.conv.weight, padding=block.conv.kernel_size[0] // 2)
