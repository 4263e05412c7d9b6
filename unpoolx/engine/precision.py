"""The number formats that models train and are scored in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def choose_precision(wanted: str, device: torch.device) -> torch.dtype:
    if wanted != "auto":
        return getattr(torch, wanted)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


@contextmanager
def full_float32() -> Iterator[None]:
    """By default cuDNN rounds a convolution's operands to 10 bits (TF32), which moves switches."""
    cudnn: Any = torch.backends.cudnn
    before, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision = before
