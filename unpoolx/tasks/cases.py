"""Scores by case, as medical papers report them. A case is a file: an image, or a whole stack.

Dice follows nnU-Net (Isensee et al., arXiv 1809.10486), and the distances follow MONAI.
"""

from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unpoolx.data.source import VOID, MaskedImages
from unpoolx.tasks.confusion import class_scores
from unpoolx.tasks.task import Scores


class Distances(NamedTuple):
    hd95: float | None  # None if one of the two masks is empty
    surface_dice: float


def cases_of(images: MaskedImages) -> list[list[int]]:
    """The indices of each case's images."""
    cases: dict[Hashable, list[int]] = {}
    for index in range(len(images)):
        origin = images.origin(index)
        cases.setdefault(index if origin.page is None else origin.image, []).append(index)
    return list(cases.values())


def add_case_dice(
    scores: Scores, counts: Tensor, cases: list[list[int]], background: int | None
) -> None:
    """From images x 3 x classes. A class that neither mask of a case has is left out for it."""
    dice = class_scores(torch.stack([counts[case].sum(0) for case in cases]))["dice"].nanmean(0)
    scores["cases"] = len(cases)
    _add(scores, "case_dice", [None if each.isnan() else each.item() for each in dice], background)


def add_distances(
    scores: Scores, cases: Sequence[dict[int, Distances]], background: int | None
) -> None:
    """A case in which one mask lacks the class has no HD95, so it is counted as missed."""
    classes = [[case[k] for case in cases if k in case] for k in range(len(scores["classes"]))]
    for key in Distances._fields:
        means = [_mean(getattr(each, key) for each in found) for found in classes]
        _add(scores, key, means, background)
    for entry, found in zip(scores["classes"], classes, strict=True):
        entry["missed"] = sum(each.hd95 is None for each in found)
    scores["missed"] = sum(e["missed"] for k, e in enumerate(scores["classes"]) if k != background)


def case_distances(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float] | None, tolerance: float
) -> dict[int, Distances]:
    """For each class that either mask has. Void is cut out of the prediction too."""
    prediction = np.where(truth == VOID, VOID, prediction).astype(np.uint8)
    labels = np.union1d(truth, prediction)
    return {
        int(k): surface_distances(truth == k, prediction == k, spacing, tolerance)
        for k in labels[labels != VOID]
    }


def surface_distances(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float] | None, tolerance: float
) -> Distances:
    """A surface is the pixels with a face on the outside, or on the frame's edge."""
    if not (truth.any() and prediction.any()):
        return Distances(None, 0.0)
    (box,) = ndimage.find_objects((truth | prediction).view(np.uint8))
    surfaces = [mask[box] & ~ndimage.binary_erosion(mask[box]) for mask in (truth, prediction)]
    directed = [
        ndimage.distance_transform_edt(~other, spacing)[own]
        for own, other in (surfaces, surfaces[::-1])
    ]
    hd95 = max(np.percentile(each, 95) for each in directed)
    return Distances(float(hd95), float((np.concatenate(directed) <= tolerance).mean()))


def _add(scores: Scores, key: str, values: list[float | None], background: int | None) -> None:
    for entry, value in zip(scores["classes"], values, strict=True):
        entry[key] = value
    scores[key] = _mean(value for k, value in enumerate(values) if k != background)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
