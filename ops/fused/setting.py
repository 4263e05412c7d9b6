"""The one switch for all fusion: `UNPOOLX_FUSION=0`, or `fusion(False)` for a while."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..torch_internals import calls_are_intercepted, transforms_active


def _from_environment() -> bool:
    value = os.environ.get("UNPOOLX_FUSION", "").strip().lower()
    if value in ("", "1", "on", "true"):
        return True
    if value in ("0", "off", "false"):
        return False
    raise ValueError(f"UNPOOLX_FUSION is {value!r}. Set it to 0 to turn fusion off, or to 1.")


# A plain global, which torch.compile guards on.
_on = _from_environment()


def enabled() -> bool:
    """Whether layers may take their fused form."""
    return _on


@contextmanager
def fusion(on: bool) -> Iterator[None]:
    """Turn fusion on or off inside the block, for the whole process."""
    global _on
    before, _on = _on, on
    try:
        yield
    finally:
        _on = before


def applies(*tensors: Tensor | None) -> bool:
    """Whether fusion is on, and nothing about this call needs the plain layers.

    Traces and exports must hold ops that other runtimes know. `torch.func`, forward-mode
    derivatives, torch's modes and tensor subclasses need rules that only the plain ops have.
    """
    if not _on or torch.jit.is_tracing() or torch.compiler.is_exporting():
        return False
    if transforms_active() or (not torch.compiler.is_compiling() and calls_are_intercepted()):
        return False
    return all(tensor is None or type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)


def needs_grad(*tensors: Tensor | None) -> bool:
    """Whether an op on these tensors is recorded for backward."""
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def autocasts(x: Tensor) -> bool:
    """Whether autocast is on for the device of `x`."""
    # torch 2.9 cannot compile torch.amp.is_autocast_available, and other devices raise.
    kind = x.device.type
    return kind in ("cpu", "cuda", "mps", "xpu") and torch.is_autocast_enabled(kind)
