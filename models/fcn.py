"""FCN-32s, -16s and -8s: Long, Shelhamer and Darrell, arXiv 1411.4038.

Follows the authors' Caffe definitions (shelhamer/fcn.berkeleyvision.org): a convolutional VGG-16,
whose class scores are upsampled and summed with scores from pool4 and pool3. The input is BGR less
the ImageNet mean. The transposed convolutions start bilinear and are learned, as in the paper;
`decoder=bilinear` keeps them fixed, as in the released code. Departures:
- They pad the image by 100 and crop every map back into line. Here fc6 pads by 3, which lets any
  size through with the same weights, needs no crops, and spends nothing on the padding.
- The scores of fc7 start near zero, not at zero, so that the first step reaches the encoder.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from unpoolx.checks import check_classes, check_dropout, check_flag
from unpoolx.errors import UserError
from unpoolx.models.blocks import PlainBlock, he_conv, scaled
from unpoolx.models.decoders import Decoder, make_interpolator
from unpoolx.models.preprocess import Preprocess
from unpoolx.models.registry import Model
from unpoolx.models.vgg import vgg_encoder
from unpoolx.registry import register

SKIP_CHANNELS = {32: (), 16: (512,), 8: (512, 256)}  # of pool4 and pool3, by the output's stride


def _scorer(channels: int, num_classes: int, std: float) -> nn.Conv2d:
    conv = he_conv(channels, num_classes, 1)
    nn.init.normal_(conv.weight, std=std)
    return conv


class Skip(nn.Module):
    """Doubles the scores' size and adds those of a pooled map, which start at zero."""

    def __init__(self, up: Decoder, channels: int, num_classes: int, scale: float) -> None:
        super().__init__()
        self.up, self.scale = up, scale
        self.score = _scorer(channels, num_classes, std=0)

    def forward(self, scores: Tensor, pooled: Tensor) -> Tensor:
        return self.up.to_size(scores, pooled.shape[-2:]) + self.score(pooled * self.scale)


@register("model", "fcn")
class FCN(Model):
    """`skip_scales` multiply pool4 and pool3; the authors' one-stage FCN-8s has 0.01 and 0.0001.

    `batch_norm` is not the paper's. It lets the encoder train without pretrained weights.
    """

    def __init__(
        self,
        num_classes: int = 21,
        decoder: str = "dense_transpose",
        width: float = 1.0,
        stride: int = 8,
        dropout: float = 0.5,
        skip_scales: Sequence[float] = (1.0, 1.0),
        batch_norm: bool = False,
        preprocessing: str | None = None,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        check_dropout(dropout)
        check_flag("batch_norm", batch_norm)
        _check_skips(stride, skip_scales)
        hidden = scaled(4096, width)
        self.upsample = make_interpolator("FCN", decoder, num_classes, stride)
        self.preprocess = Preprocess(preprocessing or "bgr_centred", in_channels)
        self.resolved_arguments = {
            "preprocessing": self.preprocess.name,
            "skip_scales": list(skip_scales),
        }
        self.encoder = vgg_encoder(width, batch_norm=batch_norm, in_channels=in_channels)
        self.fc6 = PlainBlock(he_conv(scaled(512, width), hidden, 7))
        self.fc7 = PlainBlock(he_conv(hidden, hidden, 1))
        self.dropout = nn.Dropout(dropout)
        self.classifier = _scorer(hidden, num_classes, std=1e-4)
        self.skips = nn.ModuleList()
        for channels, scale in zip(SKIP_CHANNELS[stride], skip_scales, strict=False):
            up = make_interpolator("FCN", decoder, num_classes, 2)
            self.skips.append(Skip(up, scaled(channels, width), num_classes, scale))

    def forward(self, image: Tensor) -> Tensor:
        x, pooled = self.preprocess(image), []
        for down in self.encoder:
            x, _ = down(x)
            pooled.append(x)
        x = self.dropout(self.fc6(pooled.pop()))
        x = self.dropout(self.fc7(x))
        scores = self.classifier(x)
        for skip in self.skips:
            scores = skip(scores, pooled.pop())
        return self.upsample.to_size(scores, image.shape[-2:]).contiguous()


def _check_skips(stride: object, scales: object) -> None:
    if not isinstance(stride, int) or stride not in SKIP_CHANNELS:
        raise UserError(f"stride is 32, 16 or 8, for FCN-32s, -16s or -8s, not {stride!r}.")
    if not (
        isinstance(scales, Sequence)
        and len(scales) == 2
        and all(isinstance(scale, int | float) and scale > 0 for scale in scales)
    ):
        raise UserError(
            f"skip_scales are two positive numbers, for pool4 and pool3, not {scales!r}."
        )
