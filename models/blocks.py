"""The blocks of the VGG-style networks. Each is a sequence of named stock layers."""

from torch import nn

from unpoolx.errors import UserError
from unpoolx.fusion import Sequential
from unpoolx.limits import limit
from unpoolx.models.decoders import Decoder, make_pool

MAX_WIDTH = limit("model.width")


def scaled(channels: int, width: float) -> int:
    """A paper's channel count under the `width` multiplier."""
    if not isinstance(width, int | float) or not 0 < width <= MAX_WIDTH:
        raise UserError(
            f"width multiplies the paper's channel counts and lies in (0, {MAX_WIDTH}], "
            f"not {width!r}. Use 1 for the paper's network, 0.5 for half as many channels."
        )
    return max(1, round(channels * width))


def he_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    """A size-keeping convolution with He-normal weights and a zero bias."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


def norm_act(channels: int, eps: float, act: nn.Module | None = None) -> Sequential:
    """BatchNorm, and then `act` if there is one."""
    return Sequential(norm=nn.BatchNorm2d(channels, eps), act=nn.Identity() if act is None else act)


def caffe_norm(
    channels: int, relu: bool = True, shift: float = 0.001, eps: float = 1e-9
) -> Sequential:
    """The BatchNorm layer that SegNet and DeconvNet share, and its ReLU."""
    layers = norm_act(channels, eps, act=nn.ReLU() if relu else None)
    nn.init.constant_(layers.get_parameter("norm.bias"), shift)
    return layers


class ConvBlock(Sequential):
    """Convolution, BatchNorm and optionally ReLU."""

    conv: nn.Conv2d

    def __init__(
        self, conv: nn.Conv2d, relu: bool = True, shift: float = 0.001, eps: float = 1e-9
    ) -> None:
        super().__init__(conv=conv, norm=caffe_norm(conv.out_channels, relu, shift, eps))


class PlainBlock(Sequential):
    """Convolution and ReLU."""

    conv: nn.Conv2d

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv=conv, act=nn.ReLU())


class Down(Sequential):
    """Blocks, then a 2x2 max pooling. It returns the map, and then what `decoder` will need."""

    blocks: Sequential

    def __init__(self, *blocks: nn.Module, decoder: str = "switch") -> None:
        layers = Sequential(*blocks)
        convs = [layer for layer in layers.modules() if isinstance(layer, nn.Conv2d)]
        channels = convs[-1].out_channels if convs else None
        super().__init__(blocks=layers, pool=make_pool(decoder, channels=channels))


class Up(Sequential):
    """A decoder that undoes one pooling, then blocks. It takes all that its `Down` returned."""

    def __init__(self, decoder: Decoder, *blocks: nn.Module) -> None:
        super().__init__(decoder=decoder, blocks=Sequential(*blocks))
