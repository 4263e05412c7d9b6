"""Any encoder of timm under a decoder that unpools. The design is ours, after SegNet and ENet.

Such an encoder shrinks its maps by strided convolutions, which leave no switches. So they come from
a max pooling of its map before each stride, and the deep map is projected to that map's width, as
in ENet. Scales that the stem skips are interpolated. The input has the encoder's own normalisation,
and is padded to a multiple of its stride.
"""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from unpoolx import fusion, ops
from unpoolx.checks import check_classes
from unpoolx.fusion import OutputSize, Sequential
from unpoolx.models import sizing
from unpoolx.models.blocks import ConvBlock, he_conv, scaled
from unpoolx.models.decoders import make_decoder, make_pool
from unpoolx.models.decoders.base import needs_encoder
from unpoolx.models.preprocess import Normalisation, Preprocess
from unpoolx.models.registry import Model
from unpoolx.models.timm_encoder import Pretrained, timm_encoder
from unpoolx.registry import register

FINEST_CHANNELS = 16  # of the decoder at the image's size; twice as many at each coarser scale


def block(before: int, after: int, kernel_size: int = 3) -> ConvBlock:
    return ConvBlock(he_conv(before, after, kernel_size), shift=0, eps=1e-5)


class Stage(nn.Module):
    """Takes the deep map up to the size of the encoder's `fine` map."""

    def __init__(self, deep: int, fine: int, channels: int, decoder: str, factor: int) -> None:
        super().__init__()
        self.factor, pool = factor, ops.MaxPool2d(factor, ceil_mode=True)
        self.pool = make_pool(decoder, pool, fine) if needs_encoder(decoder) else None
        self.project = block(deep, fine, 1)
        self.up = Sequential(
            decoder=make_decoder(decoder, fine, factor),
            blocks=Sequential(block(fine, channels), block(channels, channels)),
        )

    def forward(self, x: Tensor, fine: Tensor) -> Tensor:
        height, width = fine.shape[-2:]
        where = self.pool(fine)[1:] if self.pool else [OutputSize((height, width))]
        # An encoder that does not pad, such as Inception, loses some cells at each stride.
        pooled_size = [(side + self.factor - 1) // self.factor for side in (height, width)]
        return self.up(sizing.fit_to(self.project(x), pooled_size), *where)


@register("model", "encoder_decoder")
class EncoderDecoder(Model):
    """`encoder` is a name of timm's, by default resnet18. `width` scales the decoder alone."""

    has_foreign_layers = True

    def __init__(
        self,
        num_classes: int = 11,
        decoder: str = "switch",
        encoder: str | None = None,
        pretrained: Pretrained = False,
        width: float = 1.0,
        preprocessing: str | Normalisation | None = None,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        encoder = "resnet18" if encoder is None else encoder
        network = timm_encoder(encoder, pretrained, in_channels)
        own = {key: list(network.pretrained_cfg[key]) for key in ("mean", "std")}
        self.preprocess = Preprocess(preprocessing or own, in_channels)
        self.resolved_arguments = {"encoder": encoder, "preprocessing": preprocessing or own}
        self.resolved_arguments |= {"pretrained": False}  # a checkpoint holds those weights
        self.encoder = fusion.accelerate(network)
        self.channels_come_last = getattr(network, "output_fmt", "NCHW") == "NHWC"

        # The last of the encoder's maps at each stride, deepest first.
        last = {stride: place for place, stride in enumerate(network.feature_info.reduction())}
        strides = sorted(last, reverse=True)
        self.places, self.stride = [last[stride] for stride in strides], strides[0]
        deep, *widths = (network.feature_info.channels()[place] for place in self.places)
        self.decoder = nn.ModuleList()
        for (coarse, stride), fine in zip(pairwise(strides), widths, strict=True):
            channels = scaled(FINEST_CHANNELS * stride, width)
            self.decoder.append(Stage(deep, fine, channels, decoder, coarse // stride))
            deep = channels

        self.head, stride = Sequential(), strides[-1]
        while stride > 1:
            factor = stride if stride % 2 else 2
            stride //= factor
            channels = scaled(FINEST_CHANNELS * stride, width)
            enlarge = nn.Upsample(scale_factor=factor, mode="bilinear")
            self.head.extend([block(deep, channels, 1), enlarge, block(channels, channels)])
            deep = channels
        self.classifier = he_conv(deep, num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        padded = sizing.pad_to_multiple(self.preprocess(image), self.stride)
        x, *finer = self._encode(padded)
        for stage, fine in zip(self.decoder, finer, strict=True):
            x = stage(x, fine)
        logits = fusion.run([self.head, self.classifier], x)
        return sizing.crop_to(sizing.fit_to(logits, padded.shape[-2:]), image)

    def _encode(self, x: Tensor) -> list[Any]:
        maps = self.encoder(x)
        chosen = [maps[place] for place in self.places]
        return [each.permute(0, 3, 1, 2) for each in chosen] if self.channels_come_last else chosen
