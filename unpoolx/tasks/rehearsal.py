"""Tries a user's segmentation model before the first step, as validation and later steps will."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from unpoolx.errors import UserError

MAX_SIZES = 8  # of a split
# Noise of these spreads is added to the parameters whose names end so. The biases come alone
# first, since noise on all the weights of a deep model only makes NaN.
SHAKES = (("bias", 10), ("bias", 1000), ("bias", 1e5), ("", 0.1), ("", 1), ("", 10), ("", 1000))
MIN_MOVE = 0.25  # of an output under noise, to show that it is held in, and not merely small


def some_sizes(sizes: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Distinct ones, from the one with the shortest side to the one with the longest."""
    distinct = sorted({tuple(size) for size in sizes}, key=sorted)
    places = torch.linspace(0, len(distinct) - 1, min(len(distinct), MAX_SIZES)).round()
    return [distinct[int(place)] for place in places]


@contextmanager
def blaming(batch: Tensor, use: str) -> Iterator[None]:
    """Turn what a model raises on `batch` into a `UserError`."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        count, _, height, width = batch.shape
        raise UserError(
            f"The model fails in eval mode on a batch of {count} at {height}x{width}, a size that "
            f"{use} has: {type(error).__name__}: {error}\nIf it takes only certain sizes, set "
            "task.size=[H,W] to one."
        ) from error


def require_logits(model: nn.Module, forward: Callable[[], Tensor]) -> None:
    """Refuse a model whose last layer squashes its output, however that layer is written.

    An untrained model's logits may be small by chance, but not with any weights whatever.
    """
    output = forward()
    if not (output.abs() <= 1).all():
        return
    parameters, moves = dict(model.named_parameters()), False
    kept = {name: each.clone() for name, each in parameters.items() if each.is_floating_point()}
    try:
        for ending, spread in SHAKES:
            for name, own in kept.items():
                parameters[name].copy_(own + spread * name.endswith(ending) * torch.randn_like(own))
            shaken = forward()
            if (shaken.abs() > 1.001).any():
                return
            moves |= bool(((shaken - output).abs() > MIN_MOVE).any())
    finally:
        for name, own in kept.items():
            parameters[name].copy_(own)
    if moves:
        raise UserError(
            "The model must return logits, but its output stays within 1 of zero whatever its "
            "weights, as probabilities do. Remove its last softmax, sigmoid or tanh (in "
            "segmentation_models.pytorch, set activation=None): the loss applies the softmax."
        )
