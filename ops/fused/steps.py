"""A link of a fused chain: its tensors and settings, as the native kernels take them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers_library import kernels


@dataclasses.dataclass
class Step:
    """A convolution, a BatchNorm with its activation, or one after the other."""

    # The convolution's weight and bias, BatchNorm's, and PReLU's slope. Any may be None.
    parameters: list[Any] = dataclasses.field(default_factory=lambda: [None] * 5)
    # Stride, padding, dilation and output padding, then 1 if transposed. Empty for no convolution.
    conv_settings: tuple[int, ...] = ()
    # Whether the convolution is 1x1 and widens, so that to redo it is cheaper than to store it.
    expands: bool = False
    norm: bool = False
    running: Sequence[Tensor] = ()  # mean and variance
    batches_tracked: Any = None
    batch_statistics: bool = False
    momentum: float | None = None
    eps: float = 0.0
    relu: bool = False

    def statistics(self, x: Tensor, expansion: Tensor | None) -> list[Tensor]:
        """The mean and variance to normalise by. In training the running ones are updated."""
        if not self.batch_statistics:
            # Copies, as a later batch may move the originals before this one's backward pass.
            return [each.clone() for each in self.running]
        batches, momentum = self.batches_tracked.add_(1), self.momentum
        if momentum is None:
            momentum = 1 / float(batches)
        return kernels.moments.default(x, expansion, self.running, momentum)

    def norm_arguments(self, statistics: Any, parameters: Any) -> tuple[list[Tensor], float, bool]:
        """How the kernels are told of the BatchNorm and the activation."""
        _, _, scale, shift, slope = parameters
        numbers = [*statistics, scale, shift]
        return numbers if slope is None else [*numbers, slope], self.eps, self.relu

    def plain(
        self,
        x: Tensor,
        statistics: Any,
        parameters: Any,
        dropout_mask: Any = None,
        residual: Any = None,
    ) -> Tensor:
        """The step in torch's own ops, which have derivatives of every order."""
        weight, bias, scale, shift, slope = parameters
        if s := self.conv_settings:
            weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
            x = torch.convolution(x, weight, bias, s[:2], s[2:4], s[4:6], bool(s[8]), s[6:8], 1)
        if not self.norm:
            return x
        mean, variance = (None, None) if self.batch_statistics else statistics
        x = F.batch_norm(x, mean, variance, scale, shift, self.batch_statistics, eps=self.eps)
        if dropout_mask is not None:
            x = x * dropout_mask.to(x.dtype)
        if residual is not None:
            x = add_leading(x, residual)
        if slope is not None:
            return F.prelu(x, slope.to(x.dtype))
        return x.relu() if self.relu else x


@torch.fx.wrap
def add_leading(x: Tensor, residual: Tensor) -> Tensor:
    """`x + residual`, where a residual with fewer channels has channels of zeros appended."""
    missing = x.shape[1] - residual.shape[1]
    if torch.jit.is_tracing() or missing > 0:  # a tracer would warn of the comparison
        residual = F.pad(residual, (0, 0, 0, 0, 0, missing))
    return x + residual
