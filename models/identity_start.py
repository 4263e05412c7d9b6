"""A start for the decoders of SegNet and DeconvNet that hands on what a pretrained encoder finds.

Thirteen random layers scramble the encoder's features, and a short run spends most of its steps
undoing that. Here each layer starts near the identity, so the classifier sees them from step one.
"""

from itertools import chain, product, repeat

import torch
from torch import nn

from unpoolx.checks import check_choice
from unpoolx.models.blocks import ConvBlock
from unpoolx.models.decoders.subpixel import Subpixel
from unpoolx.models.decoders.switch_skip import SwitchSkip
from unpoolx.models.decoders.unpooling import Nearest, Switch, ZeroFill

RANDOM_SHARE = 0.1  # of the random weights is kept
CLASSIFIER_TAPS = 9  # of SegNet

Taps = tuple[float, ...]  # one axis of a separable kernel

# What a stage's first convolutions start as, so that it interpolates bilinearly whichever its
# decoder: `Switch` on average over its switches, the others exactly. The rest need nothing.
INTERPOLATING_TAPS: dict[type[nn.Module], tuple[Taps, ...]] = {
    Switch: ((0.5, 1, 0.5),),
    SwitchSkip: ((0.5, 1, 0.5),),
    ZeroFill: ((1, 1, 0), (0.25, 0.5, 0.25)),  # a centred kernel would keep its shift to the corner
    Nearest: ((0.25, 0.5, 0.25),),
    Subpixel: ((0.25, 0.5, 0.25),),  # which starts as Nearest
}


def starts_as_identity(init: str) -> bool:
    check_choice("init", init, ("paper", "identity"))
    return init == "identity"


@torch.no_grad()
def start_as_identity(conv: nn.Conv2d, taps: Taps = (1,)) -> None:
    """Each output is its own input, and surplus inputs are added in."""
    line = torch.tensor(taps, dtype=torch.float32)
    margin = (conv.kernel_size[0] - len(taps)) // 2
    kernel = nn.functional.pad(line.outer(line), [margin] * 4)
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
    for stage in decoder:
        blocks = [each for each in stage.modules() if isinstance(each, ConvBlock)]
        kernels = INTERPOLATING_TAPS.get(type(stage.get_submodule("decoder")), ())
        for block, taps in zip(blocks, chain(kernels, repeat((1,))), strict=False):
            start_as_identity(block.conv, taps)


def amplify_for_1x1_classifier(decoder: nn.ModuleList) -> None:
    """Adam moves all weights alike, so with one tap the logits would grow a ninth as fast."""
    *_, last = (each for each in decoder.modules() if isinstance(each, nn.BatchNorm2d))
    nn.init.constant_(last.weight, CLASSIFIER_TAPS)
