"""Soft what/where pooling (Zhao et al., Stacked What-Where Auto-encoders) and its unpooling."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from . import one_hot
from .arguments import Ints, is_batched, is_channels_last, shape_of
from .geometry import Geometry, pooling_geometry
from .reference import accumulator, in_layout, window_elements
from .switches import register_container


@dataclasses.dataclass(frozen=True, eq=False)
class SoftSwitches:
    """Where each window's weight lies, differentiably.

    `position` has the shape of the pooled values and a last axis of (row, column), each from -1
    at the window's first tap to 1 at its last.
    """

    position: Tensor
    geometry: Geometry

    @property
    def input_size(self) -> tuple[int, ...]:
        """The spatial size before pooling, which unpooling returns to."""
        return self.geometry.input_size

    def size(self) -> torch.Size:
        """The shape of the pooled values, as `Switches.size` gives it."""
        return self.position.shape[:-1]

    def to(self, device: str | torch.device | int, non_blocking: bool = False) -> "SoftSwitches":
        """These switches on another device."""
        position = self.position.to(device=device, non_blocking=non_blocking)
        return SoftSwitches(position, self.geometry)


register_container(SoftSwitches)


def soft_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    beta: float | Tensor = 100.0,
) -> tuple[Tensor, SoftSwitches]:
    """The mean value and mean position of each window, under the weights `softmax(beta * x)`.

    A large `beta` gives max pooling and 0 average pooling. Padding has no weight.
    """
    shape = shape_of(x)
    batch = x if is_batched(shape, 2) else x.unsqueeze(0)
    if not x.is_floating_point():
        raise TypeError(f"soft pooling takes floating-point tensors, got {x.dtype}")
    geometry = pooling_geometry(shape[-2:], kernel_size, stride, padding, dilation, ceil_mode)
    wide = accumulator(x.dtype)
    # A masked cell of -inf has weight 0, and their product must not be NaN.
    windows, is_padding = _read(batch.to(wide).clamp(min=torch.finfo(wide).min), geometry)
    weights = (beta * windows).masked_fill(is_padding, -math.inf).softmax(2)

    what = (weights * windows).sum(2).unflatten(2, geometry.output_size).to(x.dtype)
    what = in_layout(what, is_channels_last(batch))
    grid = weights.unflatten(2, geometry.kernel_size)
    rows, columns = _mean_position(grid.sum(3)), _mean_position(grid.sum(2))
    position = torch.stack([rows, columns], -1).unflatten(2, geometry.output_size)
    if batch is not x:
        what, position = what.squeeze(0), position.squeeze(0)
    return what, SoftSwitches(position, geometry)


def soft_unpool(what: Tensor, where: SoftSwitches) -> Tensor:
    """Share each value bilinearly among the taps around its position.

    At a position that is exactly a tap's, this is `max_unpool`.
    """
    if not isinstance(where, SoftSwitches):
        raise TypeError(f"expected the SoftSwitches of soft_pool2d, got {type(where).__name__}")
    position, geometry = where.position, where.geometry
    if shape_of(position) != (*shape_of(what), 2):
        raise ValueError(
            f"these switches are for a tensor of shape {shape_of(position)[:-1]}, "
            f"got shape {shape_of(what)}"
        )
    batch = what if what.dim() == 4 else what.unsqueeze(0)
    position = (position if batch is what else position.unsqueeze(0)).flatten(2, 3)
    rows = _tap_shares(position[..., 0], geometry.kernel_size[0])
    columns = _tap_shares(position[..., 1], geometry.kernel_size[1])
    shares = (rows * batch.flatten(2).unsqueeze(2)).unsqueeze(3) * columns.unsqueeze(2)
    x = in_layout(_write(shares, geometry).to(what.dtype), is_channels_last(batch))
    return x if batch is what else x.squeeze(0)


def _read(x: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """The cells of the windows, (N, C, taps, windows), and which of them are padding."""
    if torch.compiler.is_exporting():
        elements = one_hot.read(x, geometry).flatten(2).unflatten(0, x.shape[:2])
        return elements, one_hot.is_padding(x, geometry).flatten(2)
    elements = window_elements(geometry, x.device).t()
    windows = F.pad(x.flatten(2), (0, 1)).gather(2, elements.flatten().expand(*x.shape[:2], -1))
    return windows.unflatten(2, (geometry.taps, -1)), elements == math.prod(geometry.input_size)


def _write(shares: Tensor, geometry: Geometry) -> Tensor:
    """Add (N, C, *kernel_size, windows) values to their cells."""
    if torch.compiler.is_exporting():
        taps = shares.reshape(-1, geometry.taps, *geometry.output_size)
        return one_hot.write(taps, geometry, shares.shape[1])
    elements = window_elements(geometry, shares.device).t().flatten().expand(*shares.shape[:2], -1)
    total = shares.new_zeros(*shares.shape[:2], math.prod(geometry.input_size) + 1)
    total = total.scatter_add(2, elements, shares.flatten(2))[:, :, :-1]
    return total.unflatten(2, geometry.input_size)


def _mean_position(weights: Tensor) -> Tensor:
    """The position in [-1, 1] under (N, C, taps, windows) weights along one axis."""
    taps = shape_of(weights)[2]
    places = torch.arange(1 - taps, taps, 2, device=weights.device, dtype=weights.dtype)
    return (weights * (places / max(taps - 1, 1)).unsqueeze(-1)).sum(2)


def _tap_shares(position: Tensor, taps: int) -> Tensor:
    """Linear interpolation weights, (N, C, taps, windows), of positions along one axis."""
    place = (position.unsqueeze(2) + 1) * ((taps - 1) / 2)
    # The taps either side are chosen apart from the gradient, which then has no kink at a tap.
    below = place.detach().floor().clamp(0, max(taps - 2, 0))
    numbers = torch.arange(taps, device=position.device).unsqueeze(-1)
    fraction = place - below
    return (numbers == below) * (1 - fraction) + (numbers == below + 1) * fraction
