"""Lets a layer remake its input in backward rather than keep it.

A fused norm keeps its own input, from which its output follows in one cheap pass. So the layer
after it has no need to keep that output too. All that is kept still goes through
`save_for_backward`, where version checks, checkpointing and offloading hooks see it.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..torch_internals import in_activation_checkpoint, version


class _Recomputation(NamedTuple):
    remake: Callable[..., Tensor]
    ingredients: list[Tensor]
    version: int


_RECOMPUTATIONS = WeakIdKeyDictionary()


def register_recomputation(
    x: Tensor, remake: Callable[..., Tensor], ingredients: Sequence[Tensor]
) -> None:
    """Note, for as long as `x` lives, that it equals `remake(*ingredients)`."""
    _RECOMPUTATIONS[x] = _Recomputation(remake, [each.detach() for each in ingredients], version(x))


def forget(maps: Any) -> Any:
    """Undo `register_recomputation` for a map or a tuple of them, which it returns.

    This is for maps that other code gets: an edit through `.data` or NumPy leaves no trace.
    """
    if not torch.compiler.is_compiling() and _RECOMPUTATIONS:
        for each in maps if isinstance(maps, tuple) else (maps,):
            if isinstance(each, Tensor):
                _RECOMPUTATIONS.pop(each, None)
    return maps


class _Slot:
    """Stands for a tensor that the layer saved. It is empty between forward and backward."""

    tensor: Tensor


class _Keep(torch.autograd.Function):
    """The identity. Its backward runs just before the layer's, and fills the layer's slots."""

    @staticmethod
    def forward(
        ctx: Any, y: Tensor, slots: list[_Slot], x: Tensor, recomputation: _Recomputation
    ) -> Tensor:
        kept, ctx.slots, ctx.remake = [], [], recomputation.remake
        for slot in slots:
            is_input = slot.tensor.dtype == x.dtype and slot.tensor.is_set_to(x)
            kept.append(None if is_input else slot.tensor)
            ctx.slots.append(weakref.ref(slot))  # so that a slot goes when the layer is done
            del slot.tensor
        ctx.save_for_backward(*kept, *recomputation.ingredients)
        return y.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        saved, remade = ctx.saved_tensors, None
        for reference, tensor in zip(ctx.slots, saved, strict=False):
            if tensor is None and remade is None:
                remade = ctx.remake(*saved[len(ctx.slots) :])
            if (slot := reference()) is not None:
                slot.tensor = remade if tensor is None else tensor
        return grad, None, None, None


def recomputing_input(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`layer(x)`, without keeping `x` for backward if a recomputation is registered for it.

    Gradients must reach `layer` through its result alone, and it must leave `x` as it is.
    """
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return layer(x)
    recomputation = _RECOMPUTATIONS.get(x)
    # A checkpoint's replay must save the same tensors, and may get a copy of `x` unregistered.
    if recomputation is None or recomputation.version != version(x) or in_activation_checkpoint():
        return layer(x)

    slots: list[_Slot] = []

    def pack(tensor: Tensor) -> _Slot:
        slots.append(_Slot())
        slots[-1].tensor = tensor.detach()
        return slots[-1]

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda slot: slot.tensor):
        y = layer(x)
    y = _Keep.apply(y, slots, x.detach(), recomputation)
    slots.clear()  # autograd holds on to `pack`
    return y
