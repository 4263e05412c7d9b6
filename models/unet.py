"""U-Net: Ronneberger, Fischer and Brox, arXiv 1505.04597.

Follows the paper's Figure 1: five levels of two 3x3 convolutions, and a decoder that concatenates
each level's encoder map. The input has ImageNet's normalisation. Departures:
- Convolutions are padded, so nothing is cropped and the logits have the image's size.
- BatchNorm follows each 3x3 convolution.
- The paper's 2x2 up-convolution both halves the channels and doubles the size. Here a 1x1
  convolution does the first and `decoder` the second, so that any decoder fits.
- Its dropout at the end of the encoder is off unless `dropout` is set, and its loss's weight map
  for touching cells is left out.
- `encoder="vgg16"` has VGG-16's thirteen convolutions, for pretrained weights.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unpoolx import fusion
from unpoolx.checks import check_choice, check_classes, check_dropout
from unpoolx.fusion import Sequential
from unpoolx.models.blocks import ConvBlock, he_conv, scaled
from unpoolx.models.decoders import make_decoder, make_pool
from unpoolx.models.preprocess import Preprocess
from unpoolx.models.registry import Model
from unpoolx.models.vgg import VGG16
from unpoolx.registry import register

# The channels of each level's 3x3 convolutions.
ENCODERS = {"unet": ((64, 64), (128, 128), (256, 256), (512, 512), (1024, 1024)), "vgg16": VGG16}


def blocks(*channels: int) -> Sequential:
    convs = (he_conv(before, after, 3) for before, after in pairwise(channels))
    return Sequential(*(ConvBlock(conv, shift=0, eps=1e-5) for conv in convs))


class UpStage(nn.Module):
    def __init__(self, deeper: int, channels: int, decoder: str) -> None:
        super().__init__()
        reduce = he_conv(deeper, channels, 1)
        self.up = Sequential(reduce=reduce, decoder=make_decoder(decoder, channels))
        self.blocks = blocks(2 * channels, channels, channels)

    def forward(self, x: Tensor, skip: Tensor, *where: Any) -> Tensor:
        return self.blocks(torch.cat([skip, self.up(x, *where)], 1))


@register("model", "unet")
class UNet(Model):
    for_vgg: ClassVar[Mapping[str, Any]] = {"encoder": "vgg16"}

    def __init__(
        self,
        num_classes: int = 2,
        decoder: str = "transpose",
        width: float = 1.0,
        dropout: float = 0.0,
        encoder: str | None = None,
        preprocessing: str | None = None,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        check_dropout(dropout)
        encoder = "unet" if encoder is None else encoder
        check_choice("encoder", encoder, ENCODERS)
        self.preprocess = Preprocess(preprocessing or "imagenet", in_channels)
        self.resolved_arguments = {"encoder": encoder, "preprocessing": self.preprocess.name}
        levels = [[scaled(count, width) for count in level] for level in ENCODERS[encoder]]
        ends = [level[-1] for level in levels]
        self.encoder = nn.ModuleList(
            blocks(before, *level)
            for before, level in zip([in_channels, *ends[:-1]], levels, strict=True)
        )
        self.pools = nn.ModuleList(make_pool(decoder, channels=count) for count in ends[:-1])
        self.decoder = nn.ModuleList(UpStage(*pair, decoder) for pair in pairwise(ends[::-1]))
        self.classifier = he_conv(ends[0], num_classes, 1)
        for stage in self.encoder[-2:] if dropout else ():
            stage.add_module("dropout", nn.Dropout(dropout))

    def forward(self, image: Tensor) -> Tensor:
        first, *deeper = self.encoder
        x, levels = first(self.preprocess(image)), []
        for pool, stage in zip(self.pools, deeper, strict=True):
            pooled, *where = pool(x)  # the switches, and x again if the decoder asks
            levels.append((x, *where))
            x = stage(pooled)
        for up in self.decoder:
            x = up(x, *levels.pop())
        return fusion.contiguous(fusion.run([self.classifier], x))
