"""Segmentation's cross-entropy, in one pass over the logits each way."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers_library import HAS_BFLOAT16, is_map, kernels, needs_plain_backward

_TYPES = (torch.float32, torch.bfloat16) if HAS_BFLOAT16 else (torch.float32,)


def summed_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor, ignored: int) -> Tensor:
    """`F.cross_entropy(logits, labels, weights, ignore_index=ignored, reduction="sum")`.

    It is computed in the weights' type, whatever that of the logits.
    """
    if (
        is_map(logits)
        and logits.dtype in _TYPES
        and weights.dtype == torch.float32
        and labels.dtype == torch.int64
        and not weights.requires_grad
    ):
        if not logits.is_contiguous(memory_format=torch.channels_last):
            logits = logits.contiguous()
        return _CrossEntropy.apply(logits, labels.contiguous(), weights.contiguous(), ignored)
    return _plain(logits, labels, weights, ignored)


def _plain(logits: Tensor, labels: Tensor, weights: Tensor, ignored: int) -> Tensor:
    logits = logits.to(weights.dtype)
    return F.cross_entropy(logits, labels, weights, ignore_index=ignored, reduction="sum")


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, weights: Tensor, ignored: int) -> Tensor:
        ctx.save_for_backward(logits, labels, weights)
        ctx.ignored = ignored
        return weights.new_tensor(kernels.cross_entropy(logits, labels, weights, ignored))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        arguments = (*ctx.saved_tensors, ctx.ignored)
        if not needs_plain_backward(grad):
            return kernels.cross_entropy_backward(grad.item(), *arguments), None, None, None
        with torch.enable_grad():
            logits = arguments[0].view_as(arguments[0])  # or their hooks would run twice
            loss = _plain(logits, *arguments[1:])
        (result,) = torch.autograd.grad(loss, logits, grad, create_graph=torch.is_grad_enabled())
        return result, None, None, None
