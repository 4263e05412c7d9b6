"""SegNet-Basic and the other decoder variants of Table 1 in Badrinarayanan, Kendall and Cipolla,
arXiv 1511.00561, section 3.1.

Follows the authors' Caffe definition (alexgkendall/SegNet-Tutorial): local response normalisation
of BGR in [0, 255], four 7x7 encoder stages, and four decoder stages, which have no ReLU. That file
gives its convolutions biases and the paper does not: `bias` chooses. Departures:
- The authors published no definition of the other seven variants. They are built from the paper's
  description, with skips from the pooled maps and no BatchNorm in the FCN decoders.
- The 8x8 kernels of the FCN decoders start as bilinear interpolation by 2, with a rim of zeros.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from unpoolx import fusion
from unpoolx.checks import check_choice, check_classes, check_flag
from unpoolx.models.blocks import ConvBlock, Down, Up, he_conv, scaled
from unpoolx.models.decoders import make_decoder, make_interpolator
from unpoolx.models.preprocess import ColourResponseNorm, Preprocess
from unpoolx.models.registry import Model
from unpoolx.registry import register

LEVELS = 4


def _conv(before: int, channels: int, bias: bool, groups: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(before, channels, 7, padding=3, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    if bias:
        conv.bias = nn.Parameter(conv.weight.new_zeros(channels))
    return conv


def _preprocess(in_channels: int) -> nn.Module:
    return nn.Sequential(Preprocess("bgr", in_channels), ColourResponseNorm())


def _encoder(in_channels: int, channels: int, bias: bool, decoder: str = "switch") -> nn.ModuleList:
    return nn.ModuleList(
        Down(ConvBlock(_conv(before, channels, bias)), decoder=decoder)
        for before in [in_channels] + [channels] * (LEVELS - 1)
    )


class SegNetBasic(Model):
    """Each decoder stage unpools and then convolves: every channel apart if `single_channel`."""

    def __init__(
        self,
        num_classes: int,
        decoder: str,
        channels: int,
        bias: bool = True,
        single_channel: bool = False,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        groups = channels if single_channel else 1
        self.preprocess = _preprocess(in_channels)
        self.encoder = _encoder(in_channels, channels, bias, decoder)
        self.decoder = nn.ModuleList(
            Up(
                make_decoder(decoder, channels),
                ConvBlock(_conv(channels, channels, bias, groups), relu=False),
            )
            for _ in range(LEVELS)
        )
        self.classifier = he_conv(channels, num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, levels = self.preprocess(image), []
        for down in self.encoder:
            x, *where = down(x)  # the switches, and the map before pooling if the decoder asks
            levels.append(where)
        for up in self.decoder[:-1]:
            x = up(x, *levels.pop())
        return self.classify(x, *levels.pop())

    def classify(self, x: Tensor, *where: object) -> Tensor:
        """The last stage and the classifier. No ReLU parts them, so in inference they fuse."""
        return fusion.contiguous(fusion.run([self.decoder[-1], self.classifier], x, *where))


class EncoderAddition(SegNetBasic):
    """Each decoder stage's map has the encoder's pooled map of its size added."""

    def forward(self, image: Tensor) -> Tensor:
        x, levels, pooled = self.preprocess(image), [], []
        for down in self.encoder:
            x, *where = down(x)
            levels.append(where)
            pooled.append(x)
        x = pooled.pop()
        for up in self.decoder[:-1]:
            x = up(x, *levels.pop()) + pooled.pop()
        return self.classify(x, *levels.pop())


class FCNBasic(Model):
    """Each decoder stage only upsamples.

    `add` adds the encoder's pooled maps. `reduce` classifies before upsampling, not after.
    """

    def __init__(
        self,
        num_classes: int,
        decoder: str,
        channels: int,
        bias: bool,
        add: bool = True,
        reduce: bool = True,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        self.preprocess = _preprocess(in_channels)
        self.encoder = _encoder(in_channels, channels, bias)
        self.reductions = nn.ModuleList(  # deepest first
            he_conv(channels, num_classes, 1) if reduce else nn.Identity()
            for _ in range(LEVELS if add else 1)
        )
        carried = num_classes if reduce else channels
        self.decoder = nn.ModuleList(
            make_interpolator("This variant of segnet_basic", decoder, carried, 2, kernel_size=8)
            for _ in range(LEVELS)
        )
        self.classifier = nn.Identity() if reduce else he_conv(channels, num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, levels = self.preprocess(image), []
        for down in self.encoder:
            x, switches = down(x)
            levels.append((x, switches))
        for depth, up in enumerate(self.decoder):
            pooled, switches = levels.pop()
            if depth < len(self.reductions):
                reduced = self.reductions[depth](pooled)
                x = x + reduced if depth else reduced
            x = up(x, switches)
        return self.classifier(x).contiguous()


# Table 1's rows, each with its own decoder.
VARIANTS: dict[str, tuple[Callable[..., Model], str]] = {
    "segnet": (SegNetBasic, "switch"),
    "encoder_addition": (EncoderAddition, "switch"),
    "single_channel_decoder": (partial(SegNetBasic, single_channel=True), "switch"),
    "bilinear": (partial(FCNBasic, add=False), "bilinear"),
    "fcn": (FCNBasic, "dense_transpose"),
    "fcn_no_addition": (partial(FCNBasic, add=False), "dense_transpose"),
    "fcn_no_dim_reduction": (partial(FCNBasic, reduce=False), "dense_transpose"),
    "fcn_no_addition_no_dim_reduction": (
        partial(FCNBasic, add=False, reduce=False),
        "dense_transpose",
    ),
}


@register("model", "segnet_basic")
def segnet_basic(
    num_classes: int = 11,
    decoder: str | None = None,
    width: float = 1.0,
    variant: str = "segnet",
    bias: bool = True,
    in_channels: int = 3,
) -> Model:
    """A row of Table 1. The decoder is by default the variant's own."""
    check_classes(num_classes)
    check_choice("segnet_basic variant", variant, VARIANTS)
    check_flag("bias", bias)
    build, own_decoder = VARIANTS[variant]
    decoder = decoder or own_decoder
    model = build(num_classes, decoder, scaled(64, width), bias, in_channels=in_channels)
    model.resolved_arguments = {"decoder": decoder}
    return model
