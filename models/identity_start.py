"""A start for the decoders of SegNet and DeconvNet that hands on what a pretrained encoder finds.

Thirteen random layers scramble the encoder's features, and a short run spends most of its steps
undoing that. Here each layer starts near the identity, so the classifier sees them from step one.
"""

from itertools import product

import torch
from torch import nn

from unpoolx.checks import check_choice
from unpoolx.models.blocks import ConvBlock

RANDOM_SHARE = 0.1  # of the random weights is kept
CLASSIFIER_TAPS = 9  # of SegNet


def starts_as_identity(init: str) -> bool:
    check_choice("init", init, ("paper", "identity"))
    return init == "identity"


@torch.no_grad()
def start_as_identity(conv: nn.Conv2d, blur: bool = False) -> None:
    """Each output is its own input, and surplus inputs are added in."""
    taps = torch.tensor([0.5, 1, 0.5]) if blur else torch.ones(1)
    margin = (conv.kernel_size[0] - len(taps)) // 2
    kernel = nn.functional.pad(taps.outer(taps), [margin] * 4)
    inputs = torch.arange(conv.in_channels)
    conv.weight.mul_(RANDOM_SHARE)
    conv.weight[inputs % conv.out_channels, inputs] += kernel


@torch.no_grad()
def start_bottleneck_as_identity(conv: nn.Conv2d, deconv: nn.ConvTranspose2d) -> None:
    """For DeconvNet's fc6 and its mirror, which together hand each position back to itself.

    The outputs are too few for a whole window. Each ninth of them copies one tap of a 3x3 grid,
    with the channels summed to fit. As the window slides, the grid covers any map from 9x9 up.
    """
    side = conv.kernel_size[0]
    grid = list(product((0, side // 2, side - 1), repeat=2))
    inputs, share = torch.arange(conv.in_channels), max(1, conv.out_channels // len(grid))
    for layer in (conv, deconv):
        layer.weight.mul_(RANDOM_SHARE)
        for tap, (row, column) in enumerate(grid):
            outputs = (tap * share + inputs % share) % conv.out_channels
            layer.weight[outputs, inputs, row, column] += 1


def start_decoder_as_identity(decoder: nn.ModuleList) -> None:
    """A stage's first convolution blurs, to fill the gaps that unpooling leaves."""
    for stage in decoder:
        blocks = [each for each in stage.modules() if isinstance(each, ConvBlock)]
        for block in blocks:
            start_as_identity(block.conv, blur=block is blocks[0])


def amplify_for_1x1_classifier(decoder: nn.ModuleList) -> None:
    """Adam moves all weights alike, so with one tap the logits would grow a ninth as fast."""
    *_, last = (each for each in decoder.modules() if isinstance(each, nn.BatchNorm2d))
    nn.init.constant_(last.weight, CLASSIFIER_TAPS)
