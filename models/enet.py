"""ENet: Paszke, Chaurasia, Kim and Culurciello, arXiv 1606.02147.

Follows the authors' Torch code (e-lab/ENet-training), which has no dropout and no PReLU in the
decoder. The input is RGB in [0, 1] as it comes. Departures:
- Their sides must be multiples of 8. Here other sizes are padded to one and the logits cropped.
- They count void as a class. Here it has no output, so CamVid has 11 where theirs has 12.
- Channel dropout rescales in training rather than in testing.
"""

import torch
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.checks import check_choice, check_flag
from unpoolx.models.arguments import check_classes, check_dropout
from unpoolx.models.decoders import make_decoder
from unpoolx.models.layers.norm import NormAct, in_turn
from unpoolx.models.layers.preprocess import check_images
from unpoolx.models.layers.residual import Residual, Stage
from unpoolx.models.layers.sizing import crop_to, pad_to_multiple
from unpoolx.models.layers.stages import scaled
from unpoolx.models.registry import Model, register

EPS = 1e-3
STRIDE = 8
# The middle convolutions of stages 2 and 3, by dilation; None is the asymmetric 1x5 and 5x1 pair.
CONTEXT = (1, 2, None, 4, 1, 8, None, 16)


def _norm_act(channels: int, prelu: bool) -> NormAct:
    return NormAct(channels, nn.PReLU(channels) if prelu else nn.ReLU(), EPS)


def _inner(channels: int) -> int:
    return max(1, channels // 4)


class Initial(nn.Module):
    """A strided convolution beside the pooled image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, channels - 3, 3, stride=2, padding=1)
        self.norm = _norm_act(channels, prelu=True)

    def forward(self, image: Tensor) -> Tensor:
        pooled, _ = ops.max_pool2d(image, 2)
        return self.norm(torch.cat([in_turn([self.conv], image), pooled], dim=1))


class Bottleneck(Residual):
    """Project to a quarter of the channels, convolve, expand, and add a shortcut."""

    def __init__(
        self, project: nn.Conv2d, middle: nn.Module, channels: int, dropout: float, prelu: bool
    ) -> None:
        super().__init__()
        inner = project.out_channels
        self.project, self.project_norm = project, _norm_act(inner, prelu)
        self.middle, self.middle_norm = middle, _norm_act(inner, prelu)
        self.expand = nn.Conv2d(inner, channels, 1, bias=False)
        self.expand_norm = _norm_act(channels, prelu)
        self.dropout = nn.Dropout2d(dropout) if dropout else None

    def branch(self) -> list[nn.Module]:
        return [
            *(self.project, self.project_norm),
            *(self.middle, self.middle_norm),
            *(self.expand, self.expand_norm),
        ]


class Regular(Bottleneck):
    """Keeps size and channels. The middle is a dilated 3x3, or asymmetric without a dilation."""

    def __init__(
        self, channels: int, dilation: int | None = 1, dropout: float = 0, prelu: bool = True
    ) -> None:
        inner = _inner(channels)
        middle: nn.Module
        if dilation is None:
            middle = nn.Sequential(
                nn.Conv2d(inner, inner, (1, 5), padding=(0, 2), bias=False),
                nn.Conv2d(inner, inner, (5, 1), padding=(2, 0)),
            )
        else:
            middle = nn.Conv2d(inner, inner, 3, padding=dilation, dilation=dilation)
        project = nn.Conv2d(channels, inner, 1, bias=False)
        super().__init__(project, middle, channels, dropout, prelu)


class Downsampling(Bottleneck):
    """Halves the size. The shortcut is a max pooling with channels of zeros appended."""

    def __init__(self, before: int, channels: int, dropout: float) -> None:
        inner = _inner(channels)
        project = nn.Conv2d(before, inner, 2, stride=2, bias=False)
        middle = nn.Conv2d(inner, inner, 3, padding=1)
        super().__init__(project, middle, channels, dropout, prelu=True)

    def forward(self, x: Tensor) -> tuple[Tensor, ops.Switches]:  # type: ignore[override]
        pooled, switches = ops.max_pool2d(x, 2)
        return self.with_shortcut(x, pooled), switches


class Upsampling(Bottleneck):
    """Doubles the size. The shortcut is a 1x1 convolution, BatchNorm and the decoder."""

    def __init__(self, before: int, channels: int, decoder: str) -> None:
        inner = _inner(channels)
        project = nn.Conv2d(before, inner, 1, bias=False)
        middle = nn.ConvTranspose2d(inner, inner, 3, stride=2, padding=1, output_padding=1)
        super().__init__(project, middle, channels, dropout=0, prelu=False)
        self.shortcut = nn.Conv2d(before, channels, 1, bias=False)
        self.shortcut_norm = NormAct(channels, eps=EPS)
        self.decoder = make_decoder(decoder, channels)

    def forward(self, x: Tensor, switches: ops.Switches) -> Tensor:  # type: ignore[override]
        shortcut = in_turn([self.shortcut, self.shortcut_norm], x)
        return self.with_shortcut(x, self.decoder(shortcut, switches))


@register("enet")
class ENet(Model):
    """`dropout` is that of stages 2 and 3; stage 1 has a tenth of it.

    `encoder_only` is the network of the first training stage: a 1x1 classifier on stage 3, each of
    whose logits fills its 8x8 block. `init` is "torch", the layers' defaults as in the authors'
    code, or "smooth", which is ours and learns sooner.
    """

    def __init__(
        self,
        num_classes: int = 11,
        decoder: str = "switch",
        width: float = 1.0,
        dropout: float = 0.1,
        encoder_only: bool = False,
        init: str = "torch",
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        check_dropout(dropout)
        check_flag("encoder_only", encoder_only)
        check_choice("init", init, ("torch", "smooth"))
        narrow, medium, wide = (max(4, scaled(channels, width)) for channels in (16, 64, 128))
        self.encoder_only = encoder_only
        self.initial = Initial(narrow)
        self.down1 = Downsampling(narrow, medium, dropout / 10)
        self.stage1 = Stage(*(Regular(medium, 1, dropout / 10) for _ in range(4)))
        self.down2 = Downsampling(medium, wide, dropout)
        self.stage2 = Stage(*(Regular(wide, dilation, dropout) for dilation in CONTEXT))
        self.stage3 = Stage(*(Regular(wide, dilation, dropout) for dilation in CONTEXT))
        if encoder_only:
            self.encoder_classifier = nn.Conv2d(wide, num_classes, 1)
        else:
            self.up4 = Upsampling(wide, medium, decoder)
            self.stage4 = Stage(*(Regular(medium, prelu=False) for _ in range(2)))
            self.up5 = Upsampling(medium, narrow, decoder)
            self.stage5 = Regular(narrow, prelu=False)
            self.classifier = nn.ConvTranspose2d(narrow, num_classes, 2, stride=2)
        if init == "smooth":
            self._start_smooth()

    @torch.no_grad()
    def _start_smooth(self) -> None:
        """Make the encoder's branches faint, and the transposed convolutions interpolate.

        Random taps give each cell of an upsampled block a network of its own to learn.
        """
        for block in (*self.stage1, *self.stage2, *self.stage3):
            block.get_parameter("expand_norm.norm.weight").fill_(0.1)
        if self.encoder_only:
            return
        taps = torch.tensor([0.25, 0.5, 0.25])
        for block in (self.up4, self.up5):
            weight = block.get_parameter("middle.weight")
            weight.copy_(torch.eye(len(weight))[:, :, None, None] * taps.outer(taps))
        self.classifier.weight.copy_(self.classifier.weight[:, :, :1, :1].clone())

    def forward(self, image: Tensor) -> Tensor:
        check_images(image)
        x = pad_to_multiple(image, STRIDE)
        x, switches1 = self.down1(self.initial(x))
        x, switches2 = self.down2(self.stage1(x))
        x = self.stage3(self.stage2(x))
        if self.encoder_only:
            logits = self.encoder_classifier(x).contiguous()
            return ops.nearest_unpool(logits, STRIDE, tuple(image.shape[-2:]))
        x = self.stage4(self.up4(x, switches2))
        x = self.stage5(self.up5(x, switches1))
        return crop_to(in_turn([self.classifier], x), image)
