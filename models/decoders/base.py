"""What a decoder is, and how a model gets one and the pooling that goes with it."""

import inspect
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unpoolx import ops, registry
from unpoolx.errors import UserError
from unpoolx.fusion import OutputSize


class Decoder(nn.Module):
    """Undoes a pooling of `channels` maps by `factor`.

    `forward(x, switches)` returns a map of `switches.input_size`, which may be odd. With
    `needs_guide` it is `forward(x, switches, guide)`, and gets the map that was pooled too.
    """

    needs_switches: ClassVar[bool] = False  # whether it reads where the maxima were
    needs_guide: ClassVar[bool] = False
    takes_extra_inputs = True

    def __init__(self, channels: int = 1, factor: int = 2) -> None:
        super().__init__()
        self.factor = factor

    def to_size(self, x: Tensor, size: tuple[int, ...]) -> Tensor:
        """Go up to `size` where there was no pooling to undo."""
        height, width = size
        return self(x, OutputSize((height, width)))

    @classmethod
    def make_pool(cls, pool: nn.Module, channels: int | None) -> nn.Module:
        """What a model runs in place of `pool`, when this decoder is to undo it."""
        return GuidingPool(pool) if cls.needs_guide else pool


class GuidingPool(nn.Module):
    """A pooling that also returns its input, as a decoder's guide."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> tuple[Any, ...]:
        return *self.pool(x), x


def copying_conv(channels: int, size: int, copies: int = 1) -> nn.Conv2d:
    """A size-keeping convolution that starts by giving each channel `copies` times in a row."""
    conv = nn.Conv2d(channels, copies * channels, size, padding=size // 2, bias=False)
    weight = conv.weight.detach().zero_()
    weight[..., size // 2, size // 2] = torch.eye(channels).repeat_interleave(copies, 0)
    return conv


def _find(name: str) -> type[Decoder]:
    kind = registry.lookup("decoder", name)
    if not (isinstance(kind, type) and issubclass(kind, Decoder)):
        raise UserError(f"The decoder {name} must be a subclass of unpoolx.models.Decoder.")
    return kind


def make_decoder(name: str, channels: int, factor: int = 2, **options: Any) -> Decoder:
    # Leave the generator as it was, so that one seed gives all decoders the same other weights.
    with torch.random.fork_rng(devices=[]):
        decoder = _find(name)(channels, factor, **options)
    decoder.factor = factor
    return decoder


def make_pool(
    decoder: str, pool: nn.Module | None = None, channels: int | None = None
) -> nn.Module:
    """`pool`, by default 2x2 in ceil mode, made to return all that `decoder` takes beside a map.

    A decoder that learns its own pooling needs the number of `channels`.
    """
    pool = ops.MaxPool2d(2, ceil_mode=True) if pool is None else pool
    with torch.random.fork_rng(devices=[]):
        return _find(decoder).make_pool(pool, channels)


def make_interpolator(
    model: str, name: str, channels: int, factor: int, kernel_size: int | None = None
) -> Decoder:
    """A decoder for FCN-style networks. `kernel_size` is for those that take one."""
    if reason := _why_not_interpolating(name):
        usable = ", ".join(n for n in registry.names("decoder") if not _why_not_interpolating(n))
        raise UserError(f"{model} cannot use decoder={name}: {reason}. Choose from: {usable}.")
    sized = kernel_size and "kernel_size" in inspect.signature(_find(name)).parameters
    return make_decoder(name, channels, factor, **({"kernel_size": kernel_size} if sized else {}))


def needs_encoder(name: str) -> bool:
    """Whether the decoder `name` can only undo a pooling that really took place."""
    return _find(name).needs_switches or _find(name).needs_guide


def _why_not_interpolating(name: str) -> str | None:
    if needs_encoder(name):
        return "it keeps no switches or guides, and upsamples other maps than those that it pooled"
    return "no convolution follows to fill the holes" if name == "zero" else None
