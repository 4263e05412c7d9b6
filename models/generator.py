"""Learning to Generate Chairs: Dosovitskiy, Springenberg and Brox, arXiv 1411.5928.

A class, a view and a transformation go through fully connected layers, then through unpoolings and
convolutions to an image and its mask. The default is the two-stream network that the authors
released (stokasto/caffe, branch chairs_deconv). ``streams=1, softmax_mask=True`` is the journal
version's one-stream network, and ``deep=True`` adds its 3x3 convolutions; for those the layer list
is that of a third party's reimplementation.

Departures from the released network:
- It has the paper's 809 classes, not 843.
- The transformation has the 8 values that are used, not 28.
- The mask has one channel, not 3 copies, so the authors' recipes have three times its loss weight.
- Sizes other than 64 and 128 px drop or repeat the last hidden up-convolution, as 64 px does.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from unpoolx.checks import check_choice, check_classes, check_count, check_flag
from unpoolx.errors import UserError
from unpoolx.fusion import UpConv
from unpoolx.limits import MAX_CHANNELS
from unpoolx.models.blocks import scaled
from unpoolx.models.decoders import Decoder, make_decoder
from unpoolx.models.decoders.base import needs_encoder
from unpoolx.models.inputs import wants_details
from unpoolx.models.registry import Model
from unpoolx.registry import register

# The values of a transformation, in order. Angles are in radians, shifts in image sizes and the
# rest are logarithms of factors, so zeros change nothing.
TRANSFORM = ("rotation", "shift_x", "shift_y", "zoom", "squeeze", "brightness", "saturation", "hue")
SIZES = (16, 32, 64, 128, 256)
GRID = 8

# Maps at 8, 16, 32 and 64 px.
IMAGE_STREAM = (256, 256, 92, 92)
MASK_STREAM = (128, 92, 32, 32)
SINGLE_STREAM = (256, 256, 92, 48)


class Generated(NamedTuple):
    """All that the losses need, from ``model(..., details=True)``."""

    image: Tensor
    mask: Tensor
    mask_logits: Tensor | None  # of background and object, if the mask is a softmax


def _dense(*widths: int) -> nn.Sequential:
    return nn.Sequential(
        *(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU()))
    )


@fx.wrap
def _encoded(
    identity: Tensor, view: Tensor, transform: Tensor | None, num_classes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The three vectors that the network reads."""
    if identity.dim() == 1:
        identity = F.one_hot(identity.long(), num_classes)
    azimuth, elevation = torch.deg2rad(view).unbind(1)
    view = torch.stack([elevation.sin(), elevation.cos(), azimuth.sin(), azimuth.cos()], 1)
    if transform is None:
        transform = view.new_zeros(view.shape[0], len(TRANSFORM))
    return identity, view, transform


def up_conv(decoder: str, before: int, after: int, kernel: int) -> UpConv:
    return UpConv(make_decoder(decoder, before), nn.Conv2d(before, after, kernel))


def _stream(features: int, maps: list[int], decoder: str, kernel: int, deep: bool) -> nn.Sequential:
    layers = [*_dense(features, maps[0] * GRID**2), nn.Unflatten(1, (maps[0], GRID, GRID))]
    for before, after in pairwise(maps):
        layers += [up_conv(decoder, before, after, kernel), nn.ReLU()]
        if deep:
            layers += [nn.Conv2d(after, after, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers)


@register("model", "generator")
class Generator(Model):
    """Draws an object of a chosen class from a chosen view, `size` pixels square."""

    task = "generation"

    def __init__(
        self,
        num_classes: int = 809,
        channels: int = 3,
        size: int = 128,
        decoder: str = "zero",
        width: float = 1.0,
        streams: int = 2,
        deep: bool = False,
        softmax_mask: bool = False,
        init: str = "he",
    ) -> None:
        super().__init__()
        if needs_encoder(decoder):
            raise UserError(
                f"The generator has no encoder, so no pooling leaves switches or a guide for "
                f"decoder={decoder} to read. Use zero (the paper's), or any that needs neither."
            )
        if not isinstance(size, int) or size not in SIZES:
            raise UserError(
                f"The generator doubles an {GRID} px grid, so its size (data.size) must be one of "
                f"{', '.join(map(str, SIZES))}, not {size!r}."
            )
        check_classes(num_classes)
        check_count("channels", channels, MAX_CHANNELS)
        check_count("streams", streams, 2)
        check_flag("deep", deep)
        check_flag("softmax_mask", softmax_mask)
        check_choice("init", init, ("he", "orthogonal"))
        self.num_classes, self.softmax_mask = num_classes, softmax_mask

        own, shared = scaled(512, width), scaled(1024, width)
        self.identity = _dense(num_classes, own, own)
        self.view = _dense(4, own, own)
        self.transform = _dense(len(TRANSFORM), own, own)
        self.shared = _dense(3 * own, shared, shared)

        papers = [IMAGE_STREAM, MASK_STREAM] if streams == 2 else [SINGLE_STREAM]
        kernel = 5 if streams == 2 else 4
        levels = SIZES.index(size) + 1
        widths = [[scaled(n, width) for n in (*maps, maps[-1])[:levels]] for maps in papers]
        self.streams = nn.ModuleList(
            _stream(shared, maps, decoder, kernel, deep) for maps in widths
        )
        self.image = up_conv(decoder, widths[0][-1], channels, kernel)
        self.mask = up_conv(decoder, widths[-1][-1], 2 if softmax_mask else 1, kernel)

        # A decoder keeps its own start, and draws nothing that would change the other weights.
        decoders = (layer for layer in self.modules() if isinstance(layer, Decoder))
        started = {layer for each in decoders for layer in each.modules()}
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer not in started:
                fill = nn.init.kaiming_normal_ if init == "he" else nn.init.orthogonal_
                fill(layer.weight)
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)

    def forward(
        self, identity: Tensor, view: Tensor, transform: Tensor | None = None, details: bool = False
    ) -> tuple[Tensor, Tensor] | Generated:
        """The image on black, N x channels x size x size, and its mask, N x 1 x size x size.

        `identity` is N class indices, or N x num_classes weights that blend classes. `view` is
        N x 2: azimuth and elevation in degrees. `transform` is N x 8, as `TRANSFORM` lists.
        The outputs aim at [0, 1] but are not clamped.
        """
        dtype = next(self.parameters()).dtype
        identity, view, transform = _encoded(identity, view, transform, self.num_classes)
        codes = [
            self.identity(identity.to(dtype)),
            self.view(view.to(dtype)),
            self.transform(transform.to(dtype)),
        ]
        code = self.shared(torch.cat(codes, 1))
        maps = [stream(code) for stream in self.streams]
        image = self.image(maps[0]).contiguous()
        mask, logits = self.mask(maps[-1]).contiguous(), None
        if self.softmax_mask:
            logits, mask = mask, mask.softmax(1)[:, 1:]
        return Generated(image, mask, logits) if wants_details(details) else (image, mask)
