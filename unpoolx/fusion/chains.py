"""Groups of thin convolutions, BatchNorms and activations, which become one node of autograd."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.fusion.groups import Extras, FusedGroup, at
from unpoolx.fusion.indices import Pooling, indices_of
from unpoolx.fusion.recognise import AddShortcut, is_stock, keeps_size, pools_blocks, runs_as
from unpoolx.ops.fused import chain
from unpoolx.ops.fused.layers_library import can_fuse
from unpoolx.ops.fused.recompute import recomputing_input
from unpoolx.ops.fused.steps import Step

# Past this many weights a convolution leaves the second-level cache, and torch's is faster.
MAX_WEIGHTS = 2**17
_POINTWISE = (1, 1, 0, 0, 1, 1, 0, 0, 0)


class Chain(FusedGroup):
    """The last BatchNorm may have dropout and a shortcut before its activation."""

    def __init__(self) -> None:
        super().__init__([])
        self.steps: list[Step] = []
        self.dropout: nn.Dropout2d | None = None
        self.weights: list[Tensor] = []  # of all steps
        self.adds = False
        self.shared_slopes = False  # whether a PReLU has one slope for all channels

    def __call__(self, x: Any, extras: Extras) -> Any:
        shortcut = extras[0] if self.adds and len(extras) == 1 else None
        if not can_fuse(x, *self.weights) or (
            self.adds and shortcut is not x and not _is_like(shortcut, x)
        ):
            return super().__call__(x, extras)
        steps, dropout_mask = self.current_steps(), None
        if not steps[-1].norm and len(steps) == 1:
            return recomputing_input(lambda x: chain.run(steps, x), x)
        if self.dropout is not None and self.dropout.training:
            # Draws just the random numbers that dropping from the map itself would.
            scale = steps[-1].parameters[2]
            dropout_mask = self.dropout(scale.new_ones(len(x), len(scale), 1, 1))
        return chain.run(steps, x, shortcut, dropout_mask)

    def current_steps(self) -> list[Step]:
        return list(map(_with_all_slopes, self.steps)) if self.shared_slopes else self.steps

    def is_lone_norm(self) -> bool:
        return not self.steps[0].conv_settings and self.dropout is None and not self.adds

    def is_frozen_residual(self) -> bool:
        """Whether `chain.residual_blocks` can run it."""
        return (
            self.adds
            and not self.shared_slopes
            and not (self.dropout is not None and self.dropout.training)
            and all(
                s.conv_settings and not s.conv_settings[8] and not s.batch_statistics
                for s in self.steps
            )
        )


class NormPool(FusedGroup):
    """BatchNorm, its activation and a 2x2 max pooling, without the map between them."""

    def __init__(self, norm: Chain, pool: Any) -> None:
        super().__init__([*norm.layers, pool])
        self.norm, self.pool = norm, pool

    def __call__(self, x: Any, extras: Extras) -> Any:
        return self.as_stock(x, nchw=False)

    def as_stock(self, x: Any, nchw: bool) -> Any:
        pool = self.pool
        is_torchs = isinstance(pool, nn.MaxPool2d)
        if not (
            can_fuse(x, *self.norm.weights)
            and pools_blocks(pool)
            and (pool.ceil_mode or x.shape[2] % 2 == x.shape[3] % 2 == 0)
        ):
            return pool(self.norm(x, ()))
        if is_torchs and pool.return_indices and torch.is_grad_enabled():
            return Pooling([pool]).as_stock(self.norm(x, ()), nchw)  # its backward reads them
        y, switches = chain.run_pooled(self.norm.current_steps(), x)
        if not is_torchs:
            return y, switches
        return (y, indices_of(switches)) if pool.return_indices else y


def match_chain(layers: list[nn.Module]) -> Chain | NormPool | None:
    """The longest chain that `layers` start with.

    Size-keeping convolutions are faster in tiles, so they only continue a chain that a narrower
    one has begun, as in a bottleneck.
    """
    first, found = layers[0], Chain()
    if is_stock(first, nn.Conv2d) and keeps_size(first) and first.weight.shape[-1] > 1:
        return None

    def take(wanted: bool) -> Any:
        if wanted:
            found.layers.append(layers[len(found.layers)])
        return found.layers[-1] if wanted else None

    def ahead() -> Any:
        return at(layers, len(found.layers))

    while not found.adds and found.dropout is None:
        conv = take(_is_thin(ahead()))
        norm = take(_is_whole_norm(ahead()))
        if conv is None and norm is None:
            break
        found.steps.append(step := _step(conv, norm))
        if norm is None:
            continue
        if conv is None or not conv.transposed:
            found.dropout = take(is_stock(ahead(), nn.Dropout2d))
            found.adds = take(runs_as(ahead(), AddShortcut)) is not None
        if (prelu := take(_is_prelu(ahead(), norm))) is not None:
            step.parameters[4] = prelu.weight
            found.shared_slopes |= prelu.weight.shape != norm.weight.shape
        else:
            step.relu = take(is_stock(ahead(), nn.ReLU)) is not None
        if not found.steps[0].conv_settings:  # what follows a lone norm recomputes its result
            break
    if not found.steps:
        return None
    found.convolves = bool(found.steps[0].conv_settings)
    found.weights = [each for step in found.steps for each in step.parameters if each is not None]
    pool = ahead()
    if found.is_lone_norm() and (runs_as(pool, ops.MaxPool2d) or is_stock(pool, nn.MaxPool2d)):
        return NormPool(found, pool)
    return found


def _are_plain(*tensors: Any) -> bool:
    return all(type(each) in (Tensor, nn.Parameter) for each in tensors)


def _is_thin(conv: Any) -> bool:
    if not (is_stock(conv, nn.Conv2d) or is_stock(conv, nn.ConvTranspose2d)):
        return False
    # Padding may be a word, and a setting that was assigned later may be one number.
    settings = conv.stride, conv.padding, conv.dilation, conv.output_padding
    return (
        _are_plain(conv.weight, conv.weight if conv.bias is None else conv.bias)
        and conv.weight.numel() <= MAX_WEIGHTS
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and all(isinstance(each, tuple) and len(each) == 2 for each in settings)
    )


def _is_whole_norm(norm: Any) -> bool:
    return (
        is_stock(norm, nn.BatchNorm2d)
        and norm.track_running_stats
        and _are_plain(norm.weight, norm.bias, norm.num_batches_tracked)
        and _are_plain(norm.running_mean, norm.running_var)
    )


def _is_prelu(act: Any, norm: nn.BatchNorm2d) -> bool:
    return (
        is_stock(act, nn.PReLU)
        and _are_plain(act.weight)
        and act.weight.shape in ((1,), norm.weight.shape)
    )


def _step(conv: Any, norm: Any) -> Step:
    step = Step()
    if conv is not None:
        geometry = (*conv.stride, *conv.padding, *conv.dilation, *conv.output_padding)
        step.parameters[:2] = conv.weight, conv.bias
        step.conv_settings = tuple(map(int, (*geometry, conv.transposed)))
        outputs, inputs, *kernel = conv.weight.shape
        widens = kernel == [1, 1] and outputs > inputs
        step.expands = widens and step.conv_settings == _POINTWISE and conv.bias is None
    if norm is not None:
        step.norm, step.batch_statistics = True, norm.training
        step.momentum, step.eps = norm.momentum, norm.eps
        step.parameters[2:4] = norm.weight, norm.bias
        step.running = [norm.running_mean, norm.running_var]
        step.batches_tracked = norm.num_batches_tracked
    return step


def _with_all_slopes(step: Step) -> Step:
    *others, slope = step.parameters
    if slope is not None:
        slope = slope.expand_as(others[2]).contiguous()
    return dataclasses.replace(step, parameters=[*others, slope])


def _is_like(shortcut: Any, x: Tensor) -> bool:
    return (
        type(shortcut) is Tensor
        and shortcut.is_cpu
        and (shortcut.dtype, shortcut.dim(), len(shortcut)) == (x.dtype, 4, len(x))
    )


class ResidualStack(FusedGroup):
    """`Residual` blocks that are one chain each. In inference they are one native call."""

    def __init__(self, blocks: list[nn.Module], chains: list[Chain]) -> None:
        super().__init__(blocks)
        self.chains, self.at_once, self.convolves = chains, None, chains[0].convolves
        self.weights = [each for one in chains for each in one.weights]
        if all(each.is_frozen_residual() for each in chains):
            self.at_once = chain.residual_blocks([each.steps for each in chains])

    def __call__(self, x: Any, extras: Extras) -> Any:
        if self.at_once is not None and not torch.is_grad_enabled() and can_fuse(x, *self.weights):
            return self.at_once(x)
        for each in self.chains:
            x = each(x, (x,))
        return x
