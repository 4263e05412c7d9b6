"""Holding parts of a model still, for `trainer.freeze`."""

from collections.abc import Sequence

from torch import nn

from unpoolx.engine.batch_norm import BatchNorm, norm_layers
from unpoolx.errors import UserError, unknown_choice


def freeze(model: nn.Module, names: Sequence[str]) -> list[BatchNorm]:
    """Stop these submodules' gradients. Returns the norms that must keep their statistics."""
    parts = [_part(model, name).requires_grad_(False) for name in names]
    if parts and not any(each.requires_grad for each in model.parameters()):
        raise UserError(f"trainer.freeze=[{','.join(names)}] leaves nothing to train.")
    return [layer for part in parts for layer in norm_layers(part)]


def _part(model: nn.Module, name: str) -> nn.Module:
    steps = name.split(".")
    for depth, step in enumerate(steps):
        children = dict(model.named_children())
        if step not in children:
            there = (".".join([*steps[:depth], each]) for each in children)
            raise unknown_choice("part in trainer.freeze", name, there)
        model = children[step]
    return model
