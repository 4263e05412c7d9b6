"""Stacked What-Where Auto-encoders: Zhao, Mathieu, Goroshin and LeCun, arXiv 1506.02351.

Each encoder stage sends its maxima ("what") up, and their positions ("where") across to the decoder
stage that mirrors it. A classifier reads the top "what". The default is the MNIST network,
(64)5c-2p-(64)3c-2p-(64)3c-2p-10fc; the reconstruction experiment's (16)5c-(32)3c-Xp is
``maps=[[16, 32]], pool=X``.

The authors' code was not at hand, and the MNIST layer list was not checked against the paper. These
choices are ours:
- Convolutions keep the size and pooling is in ceil mode, so any pool size fits any image size.
  MNIST's top map is then 4x4; without padding it would be 1x1, a far tighter bottleneck.
- The classifier reads a `grid` of 4x4, the top map of a 28 px image. Others are averaged to it.
- The intermediate maps are the pooled maps.
- The decoder starts at the top map or, with `decode_labels`, at the class probabilities, as in the
  paper's general scheme. Only then does reconstructing an unlabelled image train the classifier.
- `batch_norm` puts BatchNorm, with no scale or shift, between each pooling and its ReLU. The
  encoder can then not make its maps easy to reconstruct by shrinking them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.checks import (
    check_amount,
    check_choice,
    check_classes,
    check_count,
    check_dropout,
    check_flag,
)
from unpoolx.errors import UserError
from unpoolx.fusion import Sequential
from unpoolx.limits import MAX_CHANNELS, limit
from unpoolx.models.autoencoding import Autoencoded
from unpoolx.models.blocks import he_conv
from unpoolx.models.decoders import Decoder, make_decoder, make_pool
from unpoolx.models.decoders.switch_skip import SwitchSkip
from unpoolx.models.inputs import wants_details
from unpoolx.models.registry import Model
from unpoolx.registry import register

LABEL_GAIN = 5  # of the class probabilities, so that their decoder reaches the maps' scale early
OUTPUT_GAIN = 0.1
TEMPERATURE = 0.5  # of those probabilities; sharper ones draw an image towards one class
MAX_LAYERS = 64


class SoftSwitch(ops.SoftUnpool, Decoder):
    """What `decoder=switch` is after soft pooling."""

    needs_switches = True


def _convs(layers: list[tuple[int, int, int]], last_relu: bool) -> Sequential:
    """Convolutions, each given as (maps in, maps out, kernel size), with ReLUs after them."""
    convs = Sequential()
    for number, layer in enumerate(layers):
        convs.add_module(str(number), he_conv(*layer))
        convs.add_module(f"relu{number}", nn.ReLU())
    return convs if last_relu else convs[:-1]


@register("model", "swwae")
class SWWAE(Model):
    """Reconstructs and classifies images in [0, 1].

    `maps` lists the stages, each as the widths of its convolutions, and `pool` is one size or one
    a stage. With ``num_classes=0`` there is no classifier, and with ``reconstruct=False`` no
    decoder.
    """

    task = "reconstruction"

    def __init__(
        self,
        channels: int = 1,
        num_classes: int = 10,
        decoder: str = "switch",
        maps: Sequence[Sequence[int]] = ((64,), (64,), (64,)),
        pool: int | Sequence[int] = 2,
        pooling: str = "hard",
        beta: float = 100.0,
        dropout: float = 0.0,
        reconstruct: bool = True,
        stage_dropout: float = 0.0,
        batch_norm: bool = False,
        grid: int = 4,
        decode_labels: bool = False,
    ) -> None:
        super().__init__()
        check_count("channels", channels, MAX_CHANNELS)
        check_flag("reconstruct", reconstruct)
        check_flag("batch_norm", batch_norm)
        check_flag("decode_labels", decode_labels)
        check_count("grid", grid, limit("model.grid"))
        if decode_labels and not num_classes:
            raise UserError("model.decode_labels needs a classifier, and so task.labels above 0.")
        if num_classes != 0 or not reconstruct:
            check_classes(num_classes)
        check_choice("pooling", pooling, ("hard", "soft"))
        check_amount("beta", beta)
        check_dropout(dropout)
        check_dropout(stage_dropout)
        pools = _pool_sizes(maps, pool)

        stages = []  # of layers, each (maps in, maps out, kernel size)
        for widths in maps:
            stages.append([(*pair, 3) for pair in pairwise([channels, *widths])])
            channels = widths[-1]
        stages[0][0] = (*stages[0][0][:2], 5)

        def down(count: int, size: int) -> nn.Module:
            if pooling == "soft":
                return make_pool(decoder, ops.SoftPool2d(size, ceil_mode=True, beta=beta), count)
            return make_pool(decoder, ops.MaxPool2d(size, ceil_mode=True), count)

        def up(count: int, size: int) -> Decoder:
            if pooling == "soft" and decoder == "switch":
                return SoftSwitch(count, size)
            made = make_decoder(decoder, count, size)
            if pooling == "soft" and isinstance(made, SwitchSkip):
                made.unpool = SoftSwitch(count, size)
            return made

        # The decoder draws last, so one seed gives the same encoder and classifier without it.
        self.encoder = nn.ModuleList(
            Sequential(convs=_convs(layers, not batch_norm), pool=down(layers[-1][1], size))
            for layers, size in zip(stages, pools, strict=True)
        )
        self.norms = nn.ModuleList(
            Sequential(nn.BatchNorm2d(widths[-1], affine=False), nn.ReLU())
            if batch_norm
            else nn.Identity()
            for widths in maps
        )
        self.stage_dropout, self.dropout = nn.Dropout(stage_dropout), nn.Dropout(dropout)
        self.grid, features = grid, channels * grid**2
        self.classifier = nn.Linear(features, num_classes) if num_classes else None
        self.label_decoder = None
        if reconstruct and decode_labels:
            self.label_decoder = nn.Sequential(
                nn.Linear(num_classes, features), nn.ReLU(), nn.Unflatten(1, (channels, grid, grid))
            )
        self.decoder = nn.ModuleList(
            Sequential(
                decoder=up(layers[-1][1], size),
                convs=_convs([(b, a, kernel) for a, b, kernel in layers[::-1]], last_relu=False),
            )
            for layers, size in zip(reversed(stages), reversed(pools), strict=True)
            if reconstruct
        )
        if reconstruct:
            # At He's scale the first images lie far outside [0, 1], and the quickest way back is
            # to switch off the units that make them.
            *_, output = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d))
            output.weight.detach().mul_(OUTPUT_GAIN)

    def forward(self, image: Tensor, details: bool = False) -> Tensor | Autoencoded:
        whats, wheres = self._encode(image)
        logits = None if self.classifier is None else self._logits(whats[-1])
        reconstruction, intermediate, top = None, [], None
        if self.decoder:
            *upper, lowest = self.decoder
            x = whats[-1]
            if self.label_decoder is not None and logits is not None:
                x = self.label_decoder(LABEL_GAIN * (logits / TEMPERATURE).softmax(1))
                x = F.adaptive_avg_pool2d(x, (whats[-1].shape[-2], whats[-1].shape[-1]))
                top = (whats[-1], x)
            for stage, what in zip(upper, reversed(whats[:-1]), strict=True):
                x = stage(x, *wheres.pop()).relu()
                intermediate.append((what, x))
            reconstruction = lowest(x, *wheres.pop())
        if wants_details(details):
            return Autoencoded(reconstruction, logits, tuple(intermediate), top)
        if reconstruction is None:
            raise UserError(
                "This swwae was made to learn from labels alone, so it has no decoder to "
                "reconstruct with. Call its classify(), or train with task.input_weight above 0."
            )
        return reconstruction

    def classify(self, image: Tensor) -> Tensor:
        """Class logits, N x num_classes. Only the encoder runs."""
        whats, _ = self._encode(image)
        return self._logits(whats[-1])

    def _encode(self, x: Tensor) -> tuple[list[Tensor], list[Any]]:
        whats: list[Tensor] = []
        wheres = []
        for stage, norm in zip(self.encoder, self.norms, strict=True):
            x, *where = stage(self.stage_dropout(x) if whats else x)
            x = norm(x)
            whats.append(x)
            wheres.append(where)
        return whats, wheres

    def _logits(self, what: Tensor) -> Tensor:
        if self.classifier is None:
            raise UserError(
                "This swwae was made without labels, so it has no classifier. "
                "Train one with task.labels=all, or a number of labels."
            )
        what = F.adaptive_avg_pool2d(what, self.grid)
        return self.classifier(self.dropout(what.flatten(1)))


def _pool_sizes(maps: Sequence[Sequence[int]], pool: int | Sequence[int]) -> list[int]:
    """Check the layout of the stages, and give each its pool size."""

    def is_list(value: object) -> bool:
        return isinstance(value, list | tuple) and len(value) > 0

    if not is_list(maps) or not all(map(is_list, maps)) or sum(map(len, maps)) > MAX_LAYERS:
        raise UserError(
            f"maps lists the stages, each as the widths of its convolutions ({MAX_LAYERS} at most "
            f"in all), such as [[64],[64],[64]] or [[16,32]], not {maps!r}."
        )
    for widths in maps:
        for width in widths:
            check_count("Each width in maps", width, limit("model.maps"))
    pools = list(pool) if isinstance(pool, list | tuple) else [pool] * len(maps)
    if len(pools) != len(maps):
        raise UserError(
            f"pool has {len(pools)} sizes for the {len(maps)} stages of maps. "
            "Give one size, or one for each stage."
        )
    for size in pools:
        check_count("pool", size, limit("model.pool"))
    return pools  # type: ignore[return-value]
