"""CPU autocast pays only in a type that the kernels have. In any other, float32 is faster."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unpoolx.fusion.groups import Extras
from unpoolx.ops.fused.layers_library import autocasts_to_kernels, is_under_cpu_autocast


def autocast_is_slower(x: Any) -> bool:
    """Whether CPU autocast is on, and leaving it would be the faster way to compute on `x`."""
    return is_under_cpu_autocast(x) and not (autocasts_to_kernels() and x.dtype != torch.float64)


def without_autocast(call: Callable[..., Any], x: Any, *extras: Any) -> Any:
    """`call(x, *extras)`, with half types widened."""
    x, extras = cast_maps(x, extras, torch.float32)
    with torch.autocast("cpu", enabled=False):
        return call(x, *extras)


def cast_maps(x: Any, extras: Extras, dtype: torch.dtype) -> tuple[Any, Extras]:
    """The maps in `dtype`, but for float64, which autocast leaves."""

    def cast(each: Any) -> Any:
        converts = isinstance(each, Tensor) and each.is_floating_point() and each.itemsize < 8
        return each.to(dtype) if converts else each

    y = cast(x)  # chains know a shortcut that is their input by its identity
    return y, tuple(y if each is x else cast(each) for each in extras)
