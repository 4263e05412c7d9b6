"""DeconvNet: Noh, Hong and Han, arXiv 1505.04366.

Follows the authors' Caffe definition (HyeonwooNoh/DeconvNet): all of VGG-16 but its classifier,
with BatchNorm, and the mirror image of that. The input is BGR less the ImageNet mean. Departures:
- Their input is 224x224. Here fc6 slides over a larger image, and its input is padded with zeros
  for a smaller one.
- Their 3x3 deconvolutions have stride 1, so they are convolutions with the kernel turned round,
  and are written as such.
- `segment_boxes` takes the caller's boxes: there is no EdgeBoxes, no CRF and no ensemble with FCN.
  It takes the maximum over the boxes that cover a pixel, where the paper counts the others as 0.
"""

from collections.abc import Sequence
from typing import TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from unpoolx import fusion
from unpoolx.checks import check_classes, check_count
from unpoolx.errors import UserError
from unpoolx.limits import limit
from unpoolx.models.blocks import ConvBlock, caffe_norm, scaled
from unpoolx.models.identity_start import (
    amplify_for_1x1_classifier,
    start_as_identity,
    start_bottleneck_as_identity,
    start_decoder_as_identity,
    starts_as_identity,
)
from unpoolx.models.modes import evaluating
from unpoolx.models.preprocess import Preprocess
from unpoolx.models.registry import Model
from unpoolx.models.vgg import batch_norm_of, vgg_decoder, vgg_encoder
from unpoolx.registry import register

DECODER = ((512, 512, 512), (512, 512, 256), (256, 256, 128), (128, 64), (64, 64))
FC_SIZE = 7

Conv = TypeVar("Conv", nn.Conv2d, nn.ConvTranspose2d)


def _gaussian(conv: Conv) -> Conv:
    nn.init.normal_(conv.weight, std=0.01)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


def _conv(before: int, after: int, size: int) -> nn.Conv2d:
    return _gaussian(nn.Conv2d(before, after, size, padding=size // 2))


@register("model", "deconvnet")
class DeconvNet(Model):
    """`fc_channels` is the width of fc6 and fc7, which the SegNet paper narrows to 1024."""

    def __init__(
        self,
        num_classes: int = 21,
        decoder: str = "switch",
        width: float = 1.0,
        fc_channels: int = 4096,
        preprocessing: str | None = None,
        in_channels: int = 3,
        init: str = "paper",
    ) -> None:
        super().__init__()
        check_classes(num_classes)
        check_count("fc_channels", fc_channels, limit("model.fc_channels"))
        deepest, hidden = scaled(512, width), scaled(fc_channels, width)
        self.preprocess = Preprocess(preprocessing or "bgr_centred", in_channels)
        self.resolved_arguments = {"preprocessing": self.preprocess.name}
        self.encoder = vgg_encoder(width, decoder, _conv, in_channels=in_channels)
        self.fc6 = ConvBlock(_gaussian(nn.Conv2d(deepest, hidden, FC_SIZE)))
        self.fc7 = ConvBlock(_conv(hidden, hidden, 1))
        self.deconv_fc6 = _gaussian(nn.ConvTranspose2d(hidden, deepest, FC_SIZE))
        self.deconv_fc6_norm = caffe_norm(deepest)
        self.decoder = vgg_decoder(DECODER, decoder, width, _conv)
        self.classifier = _conv(scaled(64, width), num_classes, 1)
        if starts_as_identity(init):
            start_decoder_as_identity(self.decoder)
            start_as_identity(self.fc7.conv)
            start_bottleneck_as_identity(self.fc6.conv, self.deconv_fc6)
            amplify_for_1x1_classifier(self.decoder)

    def forward(self, image: Tensor) -> Tensor:
        x, levels = self.preprocess(image), []
        for down in self.encoder:
            x, *where = down(x)  # the switches, and the map before pooling if the decoder asks
            levels.append(where)
        x = self._through_fc(x)
        for up in self.decoder:
            x = up(x, *levels.pop())
        return fusion.contiguous(fusion.run([self.classifier], x))

    def _through_fc(self, x: Tensor) -> Tensor:
        norm = batch_norm_of(self.fc6)
        left, right, top, bottom = _fc_margins(x, norm is not None and norm.training)
        x = self.deconv_fc6(self.fc7(self.fc6(F.pad(x, (left, right, top, bottom)))))
        return self.deconv_fc6_norm(F.pad(x, (-left, -right, -top, -bottom)))

    @torch.no_grad()
    def segment_boxes(
        self,
        image: Tensor,
        boxes: Tensor | Sequence[Sequence[float]],
        size: int = 224,
        batch_size: int = 8,
    ) -> Tensor:
        """Instance-wise inference: logits, classes x H x W, of one 3 x H x W image.

        Each box is (left, top, right, bottom) in pixels, and is cut to the image. Its content is
        segmented at `size` x `size`, and a pixel takes each class's highest score among its boxes.
        Outside all boxes every score is 0, so that `argmax` gives class 0, VOC's background.
        """
        bands = len(self.preprocess.scale)
        if image.dim() != 3 or len(image) != bands or not image.is_floating_point():
            raise UserError(
                f"segment_boxes takes one float image in [0, 1], shaped {bands} x H x W, "
                f"not {image.dtype} shaped {tuple(image.shape)}."
            )
        check_count("size", size, 16_384)
        check_count("batch_size", batch_size, 16_384)
        height, width = image.shape[1:]
        windows = _windows(boxes, height, width)
        scores = image.new_full((self.classifier.out_channels, height, width), -torch.inf)
        with evaluating(self):
            for first in range(0, len(windows), batch_size):
                batch = windows[first : first + batch_size]
                crops = torch.stack([_resized(image[window], (size, size)) for window in batch])
                for window, logits in zip(batch, self(crops), strict=True):
                    best = scores[window]
                    best.clamp_(min=_resized(logits.to(best.dtype), best.shape[1:]))
        return scores.masked_fill_(scores.isneginf(), 0)


@fx.wrap
def _fc_margins(x: Tensor, batch_statistics: bool) -> tuple[int, int, int, int]:
    """The padding that makes `x` as large as fc6's kernel."""
    if batch_statistics and x.shape[0] == 1 and x.shape[2] <= FC_SIZE and x.shape[3] <= FC_SIZE:
        raise UserError(
            "DeconvNet reduces an image of up to 224x224 to one value a channel, so its "
            "BatchNorm cannot train on a single one. Use batches of at least 2 on each device."
        )
    # sym_max keeps an exported graph free of the size that it was traced at.
    rows, columns = (cast(int, torch.sym_max(FC_SIZE - size, 0)) for size in x.shape[-2:])
    return columns // 2, columns - columns // 2, rows // 2, rows - rows // 2


def _resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(maps[None], size, mode="bilinear", antialias=True)[0]


def _windows(
    boxes: Tensor | Sequence[Sequence[float]], height: int, width: int
) -> list[tuple[slice, slice, slice]]:
    """The pixels that each box touches, as an index into a C x H x W tensor."""
    expected = "boxes must be rows of four finite numbers: left, top, right and bottom, in pixels."
    try:
        corners = torch.as_tensor(boxes, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError) as error:
        raise UserError(expected) from error
    if corners.numel() and (corners.shape[1:] != (4,) or not corners.isfinite().all()):
        raise UserError(expected)
    limit = corners.new_tensor([width, height] * 2)
    windows = []
    for box in corners.reshape(-1, 4):
        inside = box.clamp(min=0).minimum(limit)
        if (inside[2:] <= inside[:2]).any():
            raise UserError(
                f"The box {box.tolist()} holds no pixel of an image {width} wide and {height} "
                "high. Give boxes as (left, top, right, bottom), not as a corner and a size."
            )
        left, top = inside[:2].floor().long().tolist()
        right, bottom = inside[2:].ceil().long().tolist()
        windows.append((slice(None), slice(top, bottom), slice(left, right)))
    return windows
