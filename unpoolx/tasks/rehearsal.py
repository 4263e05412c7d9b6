"""Tries a user's segmentation model before the first step, as validation and later steps will."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from unpoolx.errors import UserError

MAX_SIZES = 8  # of a split
SHAKES = (0.1, 1, 1, 10, 10, 1000)  # spreads of the noise that is added to the weights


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
    parameters, varies = list(model.parameters()), False
    kept = [each.clone() for each in parameters]
    try:
        for spread in SHAKES:
            for each, own in zip(parameters, kept, strict=True):
                each.copy_(own + spread * torch.randn_like(own) if own.is_floating_point() else own)
            shaken = forward()
            if (shaken.abs() > 1.001).any():
                return
            varies |= bool(((shaken - output).abs() > 0).any())
    finally:
        for each, own in zip(parameters, kept, strict=True):
            each.copy_(own)
    if varies:
        raise UserError(
            "The model must return logits, but its output stays within 1 of zero whatever its "
            "weights, as probabilities do. Remove its last softmax, sigmoid or tanh (in "
            "segmentation_models.pytorch, set activation=None): the loss applies the softmax."
        )
