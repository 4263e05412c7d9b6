"""ENet: Paszke, Chaurasia, Kim and Culurciello, arXiv 1606.02147.

Follows the authors' Torch code (e-lab/ENet-training), whose decoder has ReLU and no dropout where
the paper's has PReLU and dropout; their released model has PReLU and no dropout. The input is RGB
in [0, 1] as it comes. Departures:
- Their sides must be multiples of 8. Here other sizes are padded to one and the logits cropped.
- They count void as a class. Here it has no output, so CamVid has 11 where theirs has 12.
- The first block pools three of any other number of bands, so that its width stays the paper's.
- Channel dropout rescales in training rather than in testing.
- Their first stage shrinks the labels to an eighth. Here its logits are enlarged.
"""

from typing import Any, Literal

import torch
from torch import Tensor, fx, nn

from unpoolx import fusion, ops
from unpoolx.checks import check_bands, check_choice, check_classes, check_dropout, check_flag
from unpoolx.fusion import AddShortcut, Residual, Sequential
from unpoolx.models import sizing
from unpoolx.models.blocks import norm_act, scaled
from unpoolx.models.decoders import make_decoder, make_pool
from unpoolx.models.inputs import model_input
from unpoolx.models.registry import Model
from unpoolx.registry import register

Middle = int | Literal["asymmetric"]  # a 3x3 convolution's dilation, or a 1x5 and then a 5x1

EPS = 1e-3  # of every BatchNorm
STRIDE = 8  # of the encoder
CONTEXT: tuple[Middle, ...] = (1, 2, "asymmetric", 4, 1, 8, "asymmetric", 16)  # stages 2 and 3


class Initial(nn.Module):
    """Figure 2a: a strided convolution beside the pooled image."""

    def __init__(self, channels: int, in_channels: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, channels - 3, 3, stride=2, padding=1)
        self.pool = ops.MaxPool2d(2)
        self.norm = norm_act(channels, EPS, nn.PReLU(channels))

    def forward(self, image: Tensor) -> Tensor:
        convolved, (pooled, _) = fusion.run([self.conv], image), self.pool(image)
        return self.norm(_concatenated(convolved, pooled))


@fx.wrap
def _concatenated(convolved: Tensor, pooled: Tensor) -> Tensor:
    """`convolved` and three bands of `pooled`."""
    if (bands := pooled.shape[1]) != 3:
        pooled = torch.cat([pooled[:, band % bands, None] for band in range(3)], dim=1)
    if pooled.dtype != convolved.dtype:  # under autocast
        pooled = pooled.to(convolved.dtype)
    return torch.cat([convolved, pooled], dim=1)


def activation(channels: int, prelu: bool) -> nn.Module:
    return nn.PReLU(channels) if prelu else nn.ReLU()


def norm_drop_add_act(channels: int, dropout: float, prelu: bool) -> Sequential:
    """The foot of Figure 2b: BatchNorm, the regulariser, the sum with the main branch, PReLU."""
    return Sequential(
        norm=nn.BatchNorm2d(channels, EPS),
        dropout=nn.Dropout2d(dropout) if dropout else nn.Identity(),
        add=AddShortcut(),
        act=activation(channels, prelu),
    )


class Bottleneck(Residual):
    """Figure 2b, at one size and width. The main branch is the input: `branch(x, add=x)`.

    It inherits that `forward`, which lets a whole stage of inference be one native call.
    """

    def __init__(
        self, channels: int, kind: Middle = 1, dropout: float = 0, prelu: bool = True
    ) -> None:
        inner = channels // 4
        middle: nn.Module
        if kind == "asymmetric":
            middle = Sequential(
                nn.Conv2d(inner, inner, (1, 5), padding=(0, 2), bias=False),
                nn.Conv2d(inner, inner, (5, 1), padding=(2, 0)),
            )
        else:
            middle = nn.Conv2d(inner, inner, 3, padding=kind, dilation=kind)
        branch = {
            "project": nn.Conv2d(channels, inner, 1, bias=False),
            "project_norm": norm_act(inner, EPS, activation(inner, prelu)),
            "middle": middle,
            "middle_norm": norm_act(inner, EPS, activation(inner, prelu)),
            "expand": nn.Conv2d(inner, channels, 1, bias=False),
            "expand_norm": norm_drop_add_act(channels, dropout, prelu),
        }
        super().__init__(branch)


class Downsampling(Residual):
    """Figure 2b, halving the size. The main branch pools, and is padded with channels of zeros."""

    def __init__(self, before: int, channels: int, dropout: float, decoder: str) -> None:
        inner = channels // 4
        branch = {
            "project": nn.Conv2d(before, inner, 2, stride=2, bias=False),
            "project_norm": norm_act(inner, EPS, nn.PReLU(inner)),
            "middle": nn.Conv2d(inner, inner, 3, padding=1),
            "middle_norm": norm_act(inner, EPS, nn.PReLU(inner)),
            "expand": nn.Conv2d(inner, channels, 1, bias=False),
            "expand_norm": norm_drop_add_act(channels, dropout, prelu=True),
        }
        main = {"pool": make_pool(decoder, ops.MaxPool2d(2), before)}
        super().__init__(branch, main)

    def forward(self, x: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        pooled, *switches = self.main(x)
        return self.branch(x, add=pooled), *switches


class Upsampling(Residual):
    """Figure 2b, doubling the size. The main branch convolves, then unpools by `decoder`."""

    def __init__(self, before: int, channels: int, decoder: str, prelu: bool = False) -> None:
        inner = channels // 4
        branch = {
            "project": nn.Conv2d(before, inner, 1, bias=False),
            "project_norm": norm_act(inner, EPS, activation(inner, prelu)),
            "middle": nn.ConvTranspose2d(inner, inner, 3, stride=2, padding=1, output_padding=1),
            "middle_norm": norm_act(inner, EPS, activation(inner, prelu)),
            "expand": nn.Conv2d(inner, channels, 1, bias=False),
            "expand_norm": norm_drop_add_act(channels, dropout=0, prelu=prelu),
        }
        main = {
            "shortcut": nn.Conv2d(before, channels, 1, bias=False),
            "shortcut_norm": norm_act(channels, EPS),
            "decoder": make_decoder(decoder, channels),
        }
        super().__init__(branch, main)

    def forward(self, x: Tensor, *switches: Any) -> Tensor:  # type: ignore[override]
        return self.branch(x, add=self.main(x, *switches))


@register("model", "enet")
class ENet(Model):
    """Table 1. `dropout` is that of stages 2 and 3; stage 1 has a tenth of it.

    `encoder_only` is the network of the first training stage: a 1x1 classifier on stage 3, each of
    whose logits fills its 8x8 block. `init` is "torch", PyTorch's defaults; "torch7", the authors';
    or "smooth", which is ours and converges faster. `decoder_activation` is "relu", unless it is
    "prelu".
    """

    def __init__(
        self,
        num_classes: int = 11,
        decoder: str = "switch",
        width: float = 1.0,
        dropout: float = 0.1,
        encoder_only: bool = False,
        init: str = "torch",
        in_channels: int = 3,
        decoder_activation: str | None = None,
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        check_bands(in_channels)
        check_dropout(dropout)
        check_flag("encoder_only", encoder_only)
        check_choice("init", init, ("torch", "torch7", "smooth"))
        if decoder_activation is not None:
            check_choice("decoder_activation", decoder_activation, ("relu", "prelu"))
        prelu = decoder_activation == "prelu"
        narrow, medium, wide = (max(4, scaled(channels, width)) for channels in (16, 64, 128))
        self.encoder_only = encoder_only
        self.initial = Initial(narrow, in_channels)
        self.down1 = Downsampling(narrow, medium, dropout / 10, decoder)
        self.stage1 = Sequential(*(Bottleneck(medium, dropout=dropout / 10) for _ in range(4)))
        self.down2 = Downsampling(medium, wide, dropout, decoder)
        self.stage2 = Sequential(*(Bottleneck(wide, kind, dropout) for kind in CONTEXT))
        self.stage3 = Sequential(*(Bottleneck(wide, kind, dropout) for kind in CONTEXT))
        if encoder_only:
            self.encoder_classifier = nn.Conv2d(wide, num_classes, 1)
        else:
            self.up4 = Upsampling(wide, medium, decoder, prelu)
            self.stage4 = Sequential(*(Bottleneck(medium, prelu=prelu) for _ in range(2)))
            self.up5 = Upsampling(medium, narrow, decoder, prelu)
            self.stage5 = Bottleneck(narrow, prelu=prelu)
            self.classifier = nn.ConvTranspose2d(narrow, num_classes, 2, stride=2)
        if init == "smooth":
            self._init_smooth()
        elif init == "torch7":
            self._init_torch7()

    def forward(self, image: Tensor) -> Tensor:
        x = self.initial(sizing.pad_to_multiple(model_input(image), STRIDE))
        x, *where1 = self.down1(x)  # the switches, and the map before pooling if the decoder asks
        x, *where2 = self.down2(self.stage1(x))
        x = self.stage3(self.stage2(x))
        if self.encoder_only:
            logits = self.encoder_classifier(x).contiguous()
            return ops.nearest_unpool(logits, STRIDE, image.shape[-2:])
        x = self.stage4(self.up4(x, *where2))
        x = self.stage5(self.up5(x, *where1))
        return sizing.crop_to(fusion.run([self.classifier], x), image)

    def _init_torch7(self) -> None:
        """Where Torch7's defaults are not PyTorch's. A `decoder` keeps its own start."""
        for name, layer in self.named_modules():
            if isinstance(layer, nn.BatchNorm2d) and not {"decoder", "pool"} & {*name.split(".")}:
                nn.init.uniform_(layer.weight)
        if not self.encoder_only:
            # PyTorch takes a transposed convolution's outputs for its fan-in.
            bound = self.classifier.weight[:, 0].numel() ** -0.5
            for parameter in self.classifier.parameters():
                nn.init.uniform_(parameter, -bound, bound)

    @torch.no_grad()
    def _init_smooth(self) -> None:
        """Scale the encoder's branches down, and make the transposed convolutions interpolate.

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
