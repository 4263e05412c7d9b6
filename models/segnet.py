"""SegNet: Badrinarayanan, Kendall and Cipolla, arXiv 1511.00561.

Follows the authors' Caffe definition (alexgkendall/SegNet-Tutorial): VGG-16's thirteen convolutions
with BatchNorm, mirrored by a decoder that unpools with the encoder's switches. The input is BGR in
[0, 255]. Departures:
- Their unpooling sizes are written out for 360x480. Here the switches know them, so any size works.
- The paper says only that its benchmark runs have dropout in the deeper layers. `dropout` goes
  where the authors' Bayesian SegNet has it, on CamVid ("centre") or on VOC ("pooling").
"""

from torch import Tensor, nn

from unpoolx import fusion
from unpoolx.checks import check_choice, check_classes, check_dropout
from unpoolx.models.blocks import he_conv, scaled
from unpoolx.models.identity_start import start_decoder_as_identity, starts_as_identity
from unpoolx.models.preprocess import Preprocess
from unpoolx.models.registry import Model
from unpoolx.models.vgg import vgg_decoder, vgg_encoder
from unpoolx.registry import register

# The channels of each stage's 3x3 convolutions, deepest first. BatchNorm and ReLU follow each.
DECODER = ((512, 512, 512), (512, 512, 256), (256, 256, 128), (128, 64), (64,))


@register("model", "segnet")
class SegNet(Model):
    def __init__(
        self,
        num_classes: int = 11,
        decoder: str = "switch",
        width: float = 1.0,
        dropout: float = 0.0,
        preprocessing: str | None = None,
        in_channels: int = 3,
        init: str = "paper",
        dropout_at: str = "centre",
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        self.preprocess = Preprocess(preprocessing or "bgr", in_channels)
        self.resolved_arguments = {"preprocessing": self.preprocess.name}
        self.encoder = vgg_encoder(width, decoder, in_channels=in_channels)
        self.decoder = vgg_decoder(DECODER, decoder, width)
        self.classifier = he_conv(scaled(64, width), num_classes, 3)
        add_dropout(self.encoder, self.decoder, dropout, dropout_at)
        if starts_as_identity(init):
            start_decoder_as_identity(self.decoder)

    def forward(self, image: Tensor) -> Tensor:
        x, levels = self.preprocess(image), []
        for down in self.encoder:
            x, *where = down(x)  # the switches, and the map before pooling if the decoder asks
            levels.append(where)
        for up in self.decoder:
            x = up(x, *levels.pop())
        return fusion.contiguous(fusion.run([self.classifier], x))


def add_dropout(encoder: nn.ModuleList, decoder: nn.ModuleList, dropout: float, at: str) -> None:
    """After each stage but the outer two levels', or before every pooling and unpooling."""
    check_dropout(dropout)
    check_choice("dropout_at", at, ("centre", "pooling"))
    if at == "centre":
        parts = [*encoder[2:], *decoder[:-2]]
    else:
        parts = [*(down.get_submodule("blocks") for down in encoder), encoder[-1], *decoder[:-1]]
    for part in parts if dropout else ():
        part.add_module("dropout", nn.Dropout(dropout))
