"""A transposed convolution that is told its output size and works out the padding."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .arguments import Ints, is_batched, per_axis, shape_of, spatial_size
from .fused.depthwise import conv_transpose2d
from .geometry import span

_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {
    1: F.conv_transpose1d,
    2: conv_transpose2d,
    3: F.conv_transpose3d,
}


@torch.fx.wrap
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 2,
    output_size: Ints | None = None,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """A 1-D, 2-D or 3-D transposed convolution to `output_size`, by default `stride` times larger.

    `weight` is (in_channels, out_channels / groups, *kernel_size), as in PyTorch. Every size that
    pooling by `stride` turns into that of `x` can be reached, and every size that the unpadded
    convolution does. For the former the kernel is centred on the block that a value came from, so
    the picture does not shift with the size.
    """
    dims = weight.dim() - 2
    if dims not in _CONVOLUTIONS:
        raise ValueError(f"weight must have 3, 4 or 5 axes, got shape {shape_of(weight)}")
    is_batched(shape_of(x), dims)
    small, kernels = shape_of(x)[-dims:], shape_of(weight)[2:]
    strides, dilations = per_axis(stride, dims, "stride"), per_axis(dilation, dims, "dilation")
    if output_size is None:
        large = tuple([small[axis] * strides[axis] for axis in range(dims)])
    else:
        large = spatial_size(output_size, dims, "output_size")

    befores, afters = [], []
    for axis in range(dims):
        reach = span(kernels[axis], dilations[axis])
        before, after = _crop(small[axis], large[axis], reach, strides[axis], axis)
        befores.append(before)
        afters.append(after)

    convolve = _CONVOLUTIONS[dims]
    extras = [before - after for before, after in zip(befores, afters, strict=True)]
    # Under compilation the branch and `output_padding` would each fix the parity of the size.
    if not torch.compiler.is_compiling() and all(
        0 <= extra < step for extra, step in zip(extras, strides, strict=True)
    ):
        return convolve(x, weight, bias, strides, befores, extras, groups, dilations)
    y = convolve(x, weight, None, strides, 0, 0, groups, dilations)
    y = F.pad(y, [-crop[axis] for axis in reversed(range(dims)) for crop in (befores, afters)])
    return y if bias is None else y + bias.to(y.dtype).reshape(-1, *[1] * dims)


def _crop(count: int, size: int, reach: int, stride: int, axis: int) -> tuple[int, int]:
    """The cells to cut from each end of the unpadded result; negative where cells are added."""
    full = (count - 1) * stride + reach
    least, most = (count - 1) * stride + 1, count * stride + max(reach, stride) - 1
    if size < least or size > most:
        raise ValueError(
            f"cannot reach size {size} from {count} on spatial axis {axis}: with stride {stride} "
            f"and a kernel that spans {reach}, the possible sizes are {least} to {most}"
        )
    if size >= full:
        before = 0
    elif size < (count + 1) * stride:
        before = max(reach - stride + 1, 0) // 2
    else:
        before = (full - size + 1) // 2
    return before, full - size - before


@torch.no_grad()
def bilinear_(weight: Tensor, stride: Ints = 2, groups: int = 1) -> Tensor:
    """Fill a transposed convolution's weight so that it interpolates each channel linearly.

    With a kernel twice the stride, `conv_transpose` then equals `F.interpolate` away from the
    border. Where a group has more outputs than inputs they repeat the inputs in turn; where it
    has fewer, each output averages its share of the inputs.
    """
    strides = per_axis(stride, weight.dim() - 2, "stride")
    kernel = torch.ones((), dtype=torch.float64, device="cpu")
    for size, step in zip(weight.shape[2:], strides, strict=True):
        taps = torch.arange(size, dtype=torch.float64, device="cpu")
        centre = size // 2 if step % 2 else (size - 1) / 2
        tent = (1 - (taps - centre).abs() / step).clamp(min=0)
        # Taps a stride apart meet in one cell: a constant map stays constant if they sum to 1.
        phases = taps.long() % step
        tent = tent / tent.new_zeros(step).index_add(0, phases, tent)[phases]
        kernel = kernel.unsqueeze(-1) * tent
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    fewer = min(inputs, outputs)
    turns = torch.arange(max(inputs, outputs), device="cpu") % fewer
    links = (turns[:inputs, None] == turns[:outputs]).double()
    links = (links / links.sum(0)).repeat(groups, 1)
    return weight.copy_(links.reshape(*links.shape, *[1] * len(strides)) * kernel)


class SizedConvTranspose2d(nn.ConvTranspose2d):
    """`conv_transpose` as a layer: `layer(x, output_size)`.

    It starts as bilinear interpolation with zero bias or, with `bilinear=False`, as PyTorch's does.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 2,
        *,
        groups: int = 1,
        bias: bool = True,
        dilation: int | tuple[int, int] = 1,
        bilinear: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.bilinear = bilinear
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            groups=groups,
            bias=bias,
            dilation=dilation,
            device=device,
            dtype=dtype,
        )

    def reset_parameters(self) -> None:
        if not self.bilinear:
            super().reset_parameters()
            return
        bilinear_(self.weight, self.stride, self.groups)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, output_size: Ints | None = None) -> Tensor:  # type: ignore[override]
        return conv_transpose(
            x, self.weight, self.bias, self.stride, output_size, self.groups, self.dilation
        )
