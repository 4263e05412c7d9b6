"""Runs a chain of thin convolutions, BatchNorms and activations as one node of autograd.

Backward keeps the chain's input and each convolution's result, except that of a widening 1x1
convolution. It remakes the rest. Without gradients, a frozen BatchNorm is folded into the
convolution before it, anew in each call, so that nothing can go stale.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry import pooling_geometry
from ..switches import Switches
from .layers_library import channels_last, kernels, needs_plain_backward, pixel_sum
from .recompute import register_recomputation
from .steps import Step

_NO_NORM: tuple[Any, ...] = ([], 0.0, False, None, None)


def run(
    steps: list[Step], x: Tensor, residual: Tensor | None = None, dropout_mask: Tensor | None = None
) -> Tensor:
    """`steps` in turn, on an `x` that has passed `can_fuse`. The result is channels-last.

    The channels' `dropout_mask` and then `residual` come between the last BatchNorm and its
    activation. The residual has the result's shape, or fewer channels.
    """
    last = steps[-1]
    is_identity = residual is x
    x = channels_last(x)
    if residual is not None:
        residual = x if is_identity else channels_last(residual)
    call = _Call(steps, is_identity)
    y = call.apply(x, dropout_mask, residual)
    if (
        y.requires_grad
        and len(steps) == 1
        and not last.conv_settings
        and dropout_mask is residual is None
    ):
        numbers, eps, relu = last.norm_arguments(call.statistics, last.parameters)
        register_recomputation(
            y,
            lambda x, *numbers: kernels.normalise(x, numbers, eps, relu, None, None),
            [x, *numbers],
        )
    return y


def run_pooled(steps: list[Step], x: Tensor) -> tuple[Tensor, Switches]:
    """A lone BatchNorm's step, and then a 2x2 max pooling in ceil mode."""
    call = _Call(steps, pooled=True)
    y = call.apply(channels_last(x), None, None)
    geometry = pooling_geometry(tuple(x.shape[2:]), 2, ceil_mode=True)
    return y, Switches(call.switches, geometry, x.shape[1], channels_last=True)


def residual_blocks(blocks: Sequence[list[Step]]) -> Callable[[Tensor], Tensor]:
    """Frozen chains, each of which adds its input, as one native call that works in place."""
    tensors: list[Any] = []
    settings: list[int] = []
    eps: list[float] = []
    for steps in blocks:
        for step in steps:
            tensors += *step.parameters[:2], *(step.running or (None, None)), *step.parameters[2:]
            settings += *step.conv_settings, int(step.relu), int(step is steps[-1])
            eps.append(step.eps)
    return lambda x: kernels.residual_blocks.default(x, tensors, settings, eps)


@dataclasses.dataclass
class _Call:
    """One pass through a chain."""

    steps: list[Step]
    residual_is_input: bool = False
    pooled: bool = False
    # What the pass leaves beside its result.
    statistics: Any = None  # of the last BatchNorm
    switches: Any = None

    def apply(self, x: Tensor, dropout_mask: Tensor | None, residual: Tensor | None) -> Tensor:
        if torch.is_grad_enabled():
            inputs = [
                x,
                dropout_mask,
                residual,
                *(each for step in self.steps for each in step.parameters),
            ]
            if any(each is not None and each.requires_grad for each in inputs):
                return _Chain.apply(self, *inputs)
        return self.forward(x, dropout_mask, residual, None)

    def forward(
        self, x: Tensor, dropout_mask: Any, residual: Any, kept: list[Any] | None
    ) -> Tensor:
        """Adds to `kept`, for each step, its convolution's result and its mean and variance."""
        for step in self.steps:
            is_last = step is self.steps[-1]
            extras = (dropout_mask, residual) if is_last else (None, None)
            weight, bias = step.parameters[:2]
            if step.conv_settings and step.norm and kept is None and not step.batch_statistics:
                norm = step.norm_arguments(step.running, step.parameters)
                x = kernels.convolve.default(x, weight, bias, step.conv_settings, *norm, *extras)
                continue

            expansion = weight if step.expands and step.norm else None
            result, self.statistics = None, (None, None)
            if step.conv_settings and expansion is None:
                x = result = kernels.convolve.default(
                    x, weight, bias, step.conv_settings, *_NO_NORM
                )
            if step.norm:
                self.statistics = step.statistics(x, expansion)
                norm = step.norm_arguments(self.statistics, step.parameters)
                if self.pooled:
                    x, self.switches = kernels.normalise_and_pool.default(x, *norm)
                else:
                    x = _normalise(step, x, expansion, *norm, *extras)
            if kept is not None:
                kept += [None if is_last and not step.norm else result, *self.statistics]
        return x


def _normalise(step: Step, x: Tensor, expansion: Tensor | None, *norm: Any) -> Tensor:
    if expansion is None:
        return kernels.normalise.default(x, *norm)
    return kernels.convolve.default(x, expansion, None, step.conv_settings, *norm)


class _Saved:
    """What `_Chain` saved, by name."""

    def __init__(self, steps: list[Step], tensors: Sequence[Any]) -> None:
        self.steps = steps
        end = 3 + 5 * len(steps)
        self.inputs = tensors[:end]
        self.x, self.dropout_mask, self.residual = tensors[:3]
        self.parameters = [tensors[start : start + 5] for start in range(3, end, 5)]
        self.results = tensors[end::3]
        self.statistics = list(zip(tensors[end + 1 :: 3], tensors[end + 2 :: 3], strict=True))

    def norm_arguments(self, index: int) -> tuple[Any, ...]:
        extras = (
            (self.dropout_mask, self.residual) if index == len(self.steps) - 1 else (None, None)
        )
        norm = self.steps[index].norm_arguments(self.statistics[index], self.parameters[index])
        return (*norm, *extras)

    def norm_source(self, index: int) -> tuple[Tensor, Tensor | None]:
        """The map that a step's BatchNorm reads, and the expansion that it reads it through."""
        if self.results[index] is not None:
            return self.results[index], None
        return self.input_of(index), self.parameters[index][0]

    def input_of(self, index: int) -> Tensor:
        if index == 0:
            return self.x
        if not self.steps[index - 1].norm:
            return self.results[index - 1]
        source = self.norm_source(index - 1)
        return _normalise(self.steps[index - 1], *source, *self.norm_arguments(index - 1))


class _Chain(torch.autograd.Function):
    """Takes the call, x, dropout's factors, the residual and five parameters for each step."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> Tensor:
        kept = list(inputs)
        y = call.forward(inputs[0], inputs[1], inputs[2], kept)
        ctx.save_for_backward(*kept)
        ctx.call = _Call(call.steps, call.residual_is_input, call.pooled)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = _Saved(ctx.call.steps, ctx.saved_tensors)
        backward = _plain_backward if needs_plain_backward(grad) else _backward
        wanted = ctx.needs_input_grad[1:]
        grads = backward(ctx.call, saved, grad, wanted)
        return None, *(each if want else None for each, want in zip(grads, wanted, strict=True))


def _backward(call: _Call, saved: _Saved, grad: Tensor, wanted: Sequence[bool]) -> list[Any]:
    grads: list[Any] = []
    grad_residual = None
    for index, step in reversed(list(enumerate(call.steps))):
        weight, bias = saved.parameters[index][:2]
        grad_weight = grad_bias = None
        grad_norm = [None] * 3
        if step.norm:
            grad, *grad_norm, beside, grad_weight = kernels.normalise_backward.default(
                grad,
                step.batch_statistics,
                call.pooled,
                *saved.norm_source(index),
                *saved.norm_arguments(index),
            )
            grad_residual = grad_residual if beside is None else beside
        if step.conv_settings and grad_weight is None:
            if bias is not None:
                grad = kernels.channels_last.default(grad)
                # A batch's own mean takes away whatever the bias adds.
                grad_bias = torch.zeros_like(bias) if step.batch_statistics else pixel_sum(grad)
            onto = None
            if index == 0 and call.residual_is_input and grad_residual.shape == saved.x.shape:  # type: ignore[union-attr]
                onto, grad_residual = grad_residual, None
            grad, grad_weight = kernels.convolve_backward.default(
                grad,
                saved.input_of(index),
                weight,
                step.conv_settings,
                index > 0 or wanted[0],
                onto,
            )
        grads[:0] = grad_weight, grad_bias, *grad_norm
    if grad_residual is not None:
        grad_residual = grad_residual[:, : saved.residual.shape[1]]
    return [grad, None, grad_residual, *grads]


def _plain_backward(call: _Call, saved: _Saved, grad: Tensor, wanted: Sequence[bool]) -> list[Any]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views tell the inputs apart, where one is another or was made from it.
        inputs: list[Any] = [each if each is None else each.view_as(each) for each in saved.inputs]
        y, dropout_mask, residual = inputs[:3]
        for index, step in enumerate(call.steps):
            extras = (dropout_mask, residual) if step is call.steps[-1] else ()
            y = step.plain(y, saved.statistics[index], inputs[3 + 5 * index :][:5], *extras)
        if call.pooled:
            y = F.max_pool2d(y, 2, ceil_mode=True)
    sources = [each for each, want in zip(inputs, wanted, strict=True) if want]
    grads = iter(torch.autograd.grad(y, sources, grad, create_graph=create_graph))
    return [next(grads) if want else None for want in wanted]
