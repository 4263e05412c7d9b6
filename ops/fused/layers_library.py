"""The native library of the fused layers, and when its norms and thin convolutions may be used."""

from typing import Any

import torch
from torch import Tensor

from ..build import Library
from ..torch_internals import is_batched_gradient
from .setting import applies

_LAYERS = ("thin_conv", "expansion", "indices", "layout", "loss", "norm", "pool", "product")
_SOURCES = ("bindings", "conv/kernels", *(f"layers/{name}" for name in _LAYERS))
LIBRARY = Library("fused", [f"fused/{name}.cpp" for name in _SOURCES], ["-ffp-contract=fast"])
kernels: Any = torch.ops.unpoolx_layers
HALF_TYPES = (torch.bfloat16, torch.float16)


def can_fuse(x: Tensor) -> bool:
    """Whether `x` is a map that the kernels take, at a time when they may run."""
    return (
        not torch.compiler.is_compiling()
        and isinstance(x, Tensor)
        and applies(x)
        and x.is_cpu
        and x.layout == torch.strided
        and x.dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled("cpu")
        and x.dim() == 4
        and x.numel() > 0
        and LIBRARY.load()
    )


def is_under_cpu_autocast(x: object) -> bool:
    """Whether only autocast keeps `x` from the kernels, which in float32 beat its half types."""
    return (
        torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and isinstance(x, Tensor)
        and x.is_cpu
        and applies(x)
        and LIBRARY.load()
    )


def needs_plain_backward(grad: Tensor) -> bool:
    """Whether this backward pass is itself to be differentiated, or is batched."""
    return torch.is_grad_enabled() or is_batched_gradient(grad)


class _Relayout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, last: bool) -> Tensor:
        return kernels.channels_last(x) if last else kernels.channels_first(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


def channels_last(x: Tensor) -> Tensor:
    """`x` in the kernels' layout. It must have passed `can_fuse`."""
    return x if x.is_contiguous(memory_format=torch.channels_last) else _Relayout.apply(x, True)


def channels_first(x: Tensor) -> Tensor:
    """`x.contiguous()`, sooner where `x` is channels-last with few channels."""
    if can_fuse(x) and not x.is_contiguous():
        return _Relayout.apply(x, False)
    return x.contiguous()
