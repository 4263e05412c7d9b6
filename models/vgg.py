"""VGG-16's convolutions, which are the encoder of SegNet, DeconvNet and FCN, and their mirror."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from torch import nn

from unpoolx.models.blocks import ConvBlock, Down, PlainBlock, Up, he_conv, scaled
from unpoolx.models.decoders import make_decoder

Groups = tuple[tuple[int, ...], ...]  # the output channels of each stage's convolutions
MakeConv = Callable[[int, int, int], nn.Conv2d]  # from input channels, output channels and size

VGG16 = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


def _convs(first: int, groups: Groups, width: float, conv: MakeConv) -> Iterator[list[nn.Conv2d]]:
    channels = [first]
    for group in groups:
        channels = [channels[-1], *(scaled(count, width) for count in group)]
        yield [conv(before, after, 3) for before, after in pairwise(channels)]


def vgg_encoder(
    width: float,
    decoder: str = "switch",
    conv: MakeConv = he_conv,
    batch_norm: bool = True,
    in_channels: int = 3,
) -> nn.ModuleList:
    """Five stages, each of which returns its pooled map and what `decoder` will need."""
    block = ConvBlock if batch_norm else PlainBlock
    return nn.ModuleList(
        Down(*map(block, convs), decoder=decoder)
        for convs in _convs(in_channels, VGG16, width, conv)
    )


def vgg_decoder(
    groups: Groups, decoder: str, width: float, conv: MakeConv = he_conv
) -> nn.ModuleList:
    """The stages that undo those of `vgg_encoder`, deepest first."""
    return nn.ModuleList(
        Up(make_decoder(decoder, convs[0].in_channels), *map(ConvBlock, convs))
        for convs in _convs(scaled(VGG16[-1][-1], width), groups, width, conv)
    )


def encoder_stages(model: nn.Module) -> list[list[ConvBlock | PlainBlock]]:
    """The blocks before each pooling of a VGG-style encoder; empty for any other model."""
    encoder = getattr(model, "encoder", None)
    if not isinstance(encoder, nn.ModuleList):
        return []
    return [
        [block for block in stage.blocks if isinstance(block, ConvBlock | PlainBlock)]
        for stage in encoder
        if isinstance(stage, Down)
    ]


def batch_norm_of(block: ConvBlock | PlainBlock) -> nn.BatchNorm2d | None:
    return next((each for each in block.modules() if isinstance(each, nn.BatchNorm2d)), None)
