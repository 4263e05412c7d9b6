"""The native library of the fused layers, and when its norms and thin convolutions may be used."""

from typing import Any

import torch
from torch import Tensor

from ..build import Library
from ..torch_internals import is_batched_gradient, multiplies_bfloat16
from .setting import applies

_LAYERS = ("thin_conv", "expansion", "indices", "layout", "loss", "norm", "pool", "product")
_SOURCES = ("bindings", "conv/kernels", *(f"layers/{name}" for name in _LAYERS))
HAS_BFLOAT16 = multiplies_bfloat16()
_FLAGS = ["-ffp-contract=fast", *(["-mavx512bf16"] if HAS_BFLOAT16 else [])]
LIBRARY = Library("fused", [f"fused/{name}.cpp" for name in _SOURCES], _FLAGS)
kernels: Any = torch.ops.unpoolx_layers


def can_fuse(x: Tensor, *weights: Tensor | None) -> bool:
    """Whether the kernels take `x` with these weights, and may run now."""
    return is_map(x) and takes_types(x, *weights)


def is_map(x: Tensor) -> bool:
    """Whether the kernels would take `x` now, were it of the right type."""
    return (
        not torch.compiler.is_compiling()
        and isinstance(x, Tensor)
        and applies(x)
        and x.is_cpu
        and x.layout == torch.strided
        and x.dim() == 4
        and x.numel() > 0
        and LIBRARY.load()
    )


def takes_types(x: Tensor, *weights: Tensor | None) -> bool:
    """One full type throughout or, under autocast, a bfloat16 map and float32 weights."""
    if torch.is_autocast_enabled("cpu"):
        fits, real = autocasts_to_kernels() and x.dtype == torch.bfloat16, torch.float32
    else:
        fits, real = x.dtype in (torch.float32, torch.float64), x.dtype
    return fits and all(each is None or each.dtype == real for each in weights)


def autocasts_to_kernels() -> bool:
    """Whether the kernels have the type that CPU autocast is set to."""
    return HAS_BFLOAT16 and torch.get_autocast_dtype("cpu") == torch.bfloat16


def is_under_cpu_autocast(x: object) -> bool:
    """Whether autocast is on, and the kernels would take `x` in the right type."""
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


def pixel_sum(x: Tensor) -> Tensor:
    """Each channel's sum, in the weights' type."""
    mean, _ = kernels.moments.default(x, None, [], 0.0)
    return mean * (x.numel() // x.shape[1])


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
