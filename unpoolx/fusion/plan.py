"""Divides a list of layers into runs, and computes them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx.fusion.chains import Chain, NormPool, ResidualStack, match_chain
from unpoolx.fusion.convolutions import Folded, foldable_after, match_convolution
from unpoolx.fusion.indices import match_pooling
from unpoolx.fusion.recognise import RESIDUALS, flatten, has_forward
from unpoolx.fusion.runs import Run, Side
from unpoolx.ops.fused.setting import applies


def run(layers: Iterable[nn.Module], x: Tensor, *side: Any) -> Any:
    """`Sequential(*layers)(x, *side)`, for layers that no one container holds."""
    return execute(plan(layers), x, side)


def plan(layers: Iterable[nn.Module]) -> list[Run]:
    rest, runs = flatten(layers), []
    while rest:
        runs.append(_first_run(rest) if applies() else Run(rest[:1]))
        rest = rest[len(runs[-1].layers) :]
    return runs


def execute(runs: list[Run], x: Any, side: Side) -> Any:
    """The last run's map, and then all that poolings have returned beside theirs."""
    where = []
    for each in runs:
        x = each(x, side)
        if isinstance(x, tuple) and _is_pooled(x, each.layers[-1]):
            x, *more = x
            where += more
    return (x, *where) if where else x


def _is_pooled(result: tuple[Any, ...], layer: nn.Module) -> bool:
    """Switches of every kind know the size to return to."""
    return isinstance(layer, nn.MaxPool2d) or any(hasattr(each, "input_size") for each in result)


def _first_run(layers: list[nn.Module]) -> Run:
    # The chains' kernels have no rules for the compiler, which fuses norms itself.
    eager = not torch.compiler.is_compiling()
    if eager and (found := _match_stack(layers) or match_chain(layers) or match_pooling(layers)):
        return found
    if (first := match_convolution(layers)) is None:
        return Run(layers[:1])
    rest = layers[len(first.layers) :]
    if not (fixed := foldable_after(first, rest)):
        return first
    # A norm that a pooling or a PReLU follows is applied in their pass instead.
    norm = match_chain(rest) if eager else None
    if isinstance(norm, NormPool) or (norm is not None and len(norm.layers) > len(fixed)):
        return first
    return Folded(first, fixed, [first, *plan(fixed)])


def _match_stack(layers: list[Any]) -> ResidualStack | None:
    chains: list[Chain] = []
    for block in layers:
        if not has_forward(block, RESIDUALS) or block.shortcut_names:
            break
        runs = plan(block)
        if len(runs) != 1 or not isinstance(runs[0], Chain):
            break
        chains.append(runs[0])
    return ResidualStack(layers[: len(chains)], chains) if chains else None
