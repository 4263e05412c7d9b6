"""Several checkpoints as one model, which averages their probabilities."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.data.formats.bands import RGB
from unpoolx.errors import UserError
from unpoolx.models.bayesian_segnet import MonteCarlo
from unpoolx.models.registry import Model

Checkpoints = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_MEMBERS = 100
SHARED = ("size", "flips")  # the task's settings that apply to the ensemble as a whole


class Ensemble(Model):
    """Its logits are the logarithm of the members' mean probability.

    `samples` are each member's Monte Carlo passes, if it draws any: None is its own number.
    """

    name = "ensemble"

    def __init__(self, members: Sequence[Model], samples: Sequence[int | None], seed: int) -> None:
        super().__init__()
        self.members, self.samples, self.seed = nn.ModuleList(members), samples, seed
        self.class_names, self.arguments = members[0].class_names, members[0].arguments

    def forward(self, image: Tensor) -> Tensor:
        total = image.new_zeros(())
        for member, samples in zip(self.members, self.samples, strict=True):
            if isinstance(member, MonteCarlo) and samples != 0:
                total = total + member.sample(image, samples, self.seed).probabilities
            else:
                total = total + member(image).softmax(1)
        return (total / len(self.members)).clamp(min=torch.finfo(total.dtype).tiny).log()


def locate(names: object) -> list[Path]:
    """The files of `checkpoint=`, which is one name or a list."""
    listed = names if isinstance(names, list) else [names]
    if len(listed) > MAX_MEMBERS:
        raise UserError(f"An ensemble has at most {MAX_MEMBERS} checkpoints, not {len(listed)}.")
    return [checkpoint.locate(str(name)) for name in listed]


def read(paths: Sequence[Path], given: dict[str, Any], seed: int = 0) -> tuple[Checkpoint, Model]:
    """The first checkpoint, and the model of all. `given` are task settings that replace theirs."""
    saved = [checkpoint.read(path) for path in paths]
    if len(saved) == 1:
        return saved[0], checkpoint.build_model(saved[0])
    for path, each in zip(paths, saved, strict=True):
        if reason := _obstacle(saved[0], each, given):
            raise UserError(f"{path} cannot be in an ensemble with {paths[0]}: {reason}.")
    samples = [(each["task"]["arguments"] | given).get("samples") for each in saved]
    members = [checkpoint.build_model(each) for each in saved]
    return saved[0], Ensemble(members, samples, seed).eval()


def _obstacle(first: Checkpoint, other: Checkpoint, given: Collection[str]) -> str | None:
    if (task := other["task"]["name"]) != "segmentation":
        return f"it does {task}, and only segmentation has probabilities to average"
    ours, theirs = (each["data"]["class_names"] for each in (first, other))
    if list(ours) != list(theirs):
        return f"its classes are {', '.join(theirs)}, not {', '.join(ours)}"
    if (checkpoint.bands_of(first) or RGB) != (checkpoint.bands_of(other) or RGB):
        return "it was trained on other bands, or at another depth"
    for key in (key for key in SHARED if key not in given):
        values = [each["task"]["arguments"].get(key) for each in (other, first)]
        if len({str(value or "none") for value in values}) > 1:
            return "its task.{} is {}, not {}. Give one for all".format(key, *values)
    return None
