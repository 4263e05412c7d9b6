"""Divides a list of layers into groups, and computes them."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx.fusion.autocast import autocast_is_slower, cast_maps, without_autocast
from unpoolx.fusion.chains import Chain, NormPool, ResidualStack, match_chain
from unpoolx.fusion.convolutions import Folded, foldable_after, match_convolution
from unpoolx.fusion.groups import Extras, Foreign, Group
from unpoolx.fusion.indices import match_pooling
from unpoolx.fusion.recognise import RESIDUALS, flatten, is_foreign, runs_as_any
from unpoolx.ops.fused.layers_library import is_under_cpu_autocast
from unpoolx.ops.fused.setting import applies


def run(layers: Iterable[nn.Module], x: Tensor, *extras: Any) -> Any:
    """`Sequential(*layers)(x, *side)`, for layers that no one container holds.

    If `x` comes straight from a block, backward remakes it. So do not edit it through `.data`.
    """
    return execute(plan(layers), x, extras)


class Deferred(Group):
    """Layers that follow a user's code. It may assign their weights, so they are planned after."""


def plan(layers: Iterable[nn.Module]) -> list[Group]:
    rest, groups = flatten(layers), []
    while rest:
        if not applies():
            groups.append(Group(rest[:1]))
        elif groups and isinstance(groups[-1], Foreign) and not is_foreign(rest[0]):
            groups.append(Deferred(list(takewhile(lambda layer: not is_foreign(layer), rest))))
        else:
            groups.append(_first_group(rest))
        rest = rest[len(groups[-1].layers) :]
    return groups


def execute(groups: list[Group], x: Any, extras: Extras) -> Any:
    """The last group's map, and then all that poolings have returned beside theirs."""
    if autocast_is_slower(x):
        return without_autocast(lambda y, *more: execute(groups, y, more), x, *extras)
    mixed, where = is_under_cpu_autocast(x), []
    for planned in groups:
        for each in plan(planned.layers) if isinstance(planned, Deferred) else (planned,):
            rounds = mixed and each.convolves
            x = each(*cast_maps(x, extras, torch.bfloat16)) if rounds else each(x, extras)
            if isinstance(x, tuple) and _is_pooled(x, each.layers[-1]):
                x, *more = x
                where += more
    return (x, *where) if where else x


def _is_pooled(result: tuple[Any, ...], layer: nn.Module) -> bool:
    """Switches of every kind know the size to return to."""
    return isinstance(layer, nn.MaxPool2d) or any(hasattr(each, "input_size") for each in result)


def _first_group(layers: list[nn.Module]) -> Group:
    # The chains' kernels have no rules for the compiler, which fuses norms itself.
    eager = not torch.compiler.is_compiling()
    if eager and (found := _match_stack(layers) or match_chain(layers) or match_pooling(layers)):
        return found
    if (first := match_convolution(layers)) is None:
        return (Foreign if eager and is_foreign(layers[0]) else Group)(layers[:1])
    rest = layers[len(first.layers) :]
    if not (fixed := foldable_after(first, rest)):
        return first
    # A norm that a pooling or a PReLU follows is applied in their pass instead.
    norm = match_chain(rest) if eager else None
    if isinstance(norm, NormPool) or (norm is not None and len(norm.layers) > len(fixed)):
        return first
    return Folded(first, fixed, plan(fixed))


def _match_stack(layers: list[Any]) -> ResidualStack | None:
    chains: list[Chain] = []
    for block in layers:
        if not runs_as_any(block, RESIDUALS) or block.shortcut_names:
            break
        groups = plan(block)
        if len(groups) != 1 or not isinstance(groups[0], Chain):
            break
        chains.append(groups[0])
    return ResidualStack(layers[: len(chains)], chains) if chains else None
