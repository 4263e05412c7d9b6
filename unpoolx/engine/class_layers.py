"""Gives each class of a model the weights that its namesake had in a checkpoint.

No layer is known by its name. The weights that belong to classes are those whose shapes change when
the model is built with one class more, and a trial shows that moving them moves the logits.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from unpoolx import models
from unpoolx.data.class_names import match_classes
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.models.registry import Model

Weights = dict[str, Tensor]
Axes = dict[str, list[int]]  # by key, the dimensions that hold a run of entries for each class

TRIAL_SIDE = 96


def matched_by_name(
    model: Model, saved: Weights, names: Sequence[str], known: Sequence[str]
) -> tuple[Weights, str]:
    """Replacements for the tensors of `saved`, whose classes are `known`, and a sentence on them.

    A class that is not known keeps the model's own first weights.
    """
    matches, is_resized = match_classes(names, known), len(names) != len(known)
    has_moved = any(ours != theirs for ours, theirs in matches.items())
    is_unchanged = len(matches) == len(names) == len(known) and not has_moved
    if is_unchanged or not known or not model.arguments.get("num_classes", True):
        return {}, ""
    # As from Cityscapes to CamVid: the few names in common tend to mean something else.
    is_another_task = len(matches) < min(len(names), len(known) / 2)
    own = model.state_dict()
    axes = _class_axes(model)
    if axes and is_resized and is_another_task:
        return {}, ""
    if not axes or (matches and not _moves_logits(model, axes)):
        if has_moved and not (axes and is_resized):  # or those layers misfit, and start afresh
            raise UserError(
                f"The checkpoint has the data's classes in another order, and {model.name}'s "
                f"weights cannot be put in that of the data. List the classes as it does: "
                f"{', '.join(known)}."
            )
        return {}, ""
    matched = {
        key: moved
        for key, dims in axes.items()
        if key in saved
        and (moved := _moved(own[key], saved[key], dims, matches, len(names), len(known)))
        is not None
    }
    new = [name for k, name in enumerate(names) if k not in matches]
    afresh = f" These start afresh: {', '.join(new)}." * bool(new)
    return matched, f"Classes were matched by name.{afresh}" * bool(matched)


def _moved(
    own: Tensor, saved: Tensor, dims: list[int], matches: dict[int, int], ours: int, theirs: int
) -> Tensor | None:
    """`own`, with the matched classes' entries of `saved`. None if their shapes do not agree."""
    runs = {dim: own.shape[dim] // ours for dim in dims}
    if saved.shape != tuple(runs[d] * theirs if d in runs else n for d, n in enumerate(own.shape)):
        return None

    def entries(classes: Iterable[int], like: Tensor) -> tuple[Tensor, ...]:
        chosen = torch.tensor(list(classes), dtype=torch.long)[:, None]
        along = [torch.arange(size) for size in like.shape]
        for dim, run in runs.items():
            along[dim] = (chosen * run + torch.arange(run)).flatten()
        return torch.meshgrid(*along, indexing="ij")

    result = own.detach().cpu().clone()
    result[entries(matches, own)] = saved[entries(matches.values(), saved)].to(result)
    return result


def _rebuilt(model: Model, classes: int) -> Model:
    arguments: dict[str, Any] = model.arguments | {"num_classes": classes}
    if "pretrained" in arguments:
        arguments["pretrained"] = False
    return models.create(model.name, **arguments).eval()


def _class_axes(model: Model) -> Axes:
    """Empty if the model cannot be built for another number of classes."""
    own, other, count = model.state_dict(), {}, model.arguments.get("num_classes")
    if count is not None:
        with torch.random.fork_rng(devices=[]), suppress(Exception):  # a user's may raise anything
            other = _rebuilt(model, count - 1 if count == VOID else count + 1).state_dict()
    axes = {
        key: [dim for dim, size in enumerate(other[key].shape) if size != own[key].shape[dim]]
        for key in own.keys() & other.keys()
    }
    return {key: dims for key, dims in axes.items() if dims}


@torch.no_grad()
def _moves_logits(model: Model, axes: Axes) -> bool:
    """Whether a twin with random weights gives the same logits after its classes have moved."""
    count = model.arguments["num_classes"]
    if any(model.state_dict()[key].shape[dim] % count for key in axes for dim in axes[key]):
        return False
    if model.task != "segmentation":  # the zoo's others take or give classes in one linear layer
        return True
    shift = {k: (k + 1) % count for k in range(count)}
    with torch.random.fork_rng(devices=[]), suppress(Exception):
        torch.manual_seed(0)
        twin = _rebuilt(model, count)
        weights = twin.state_dict()
        for key in axes:  # some start at zero, or the same for every class
            weights[key].add_(torch.rand_like(weights[key]) / 10)
        bands = model.arguments.get("band_statistics", {}).get("mean", range(3))
        image = torch.rand(1, len(bands), TRIAL_SIDE, TRIAL_SIDE)
        expected = _logits(twin, image)[:, list(shift.values())]
        for key, dims in axes.items():
            weights[key].copy_(_moved(weights[key], weights[key], dims, shift, count, count))
        error = (_logits(twin, image) - expected).abs().max()
        return bool(error <= 1e-3 * (expected - expected.mean(1, keepdim=True)).abs().max())
    return False


def _logits(model: Model, image: Tensor) -> Tensor:
    torch.manual_seed(0)
    output = model(image)
    return output["out"] if isinstance(output, dict) else output
