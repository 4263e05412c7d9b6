"""Segmentation scores from the confusion matrix of a split, or of one image."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from unpoolx.data.class_names import find_background
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.tasks.task import Scores

PIXELS_AT_ONCE = 1 << 22
# The scores of each class, with the names of their means over the classes.
MEANS = {
    "iou": "miou",
    "accuracy": "class_accuracy",
    "dice": "mean_dice",
    "precision": "mean_precision",
}
FOREGROUND_DICE = "foreground_dice"
OVERALL = (FOREGROUND_DICE, *MEANS.values(), "global_accuracy")
COLUMNS = {
    **{"iou": "IoU %", "accuracy": "accuracy %", "dice": "Dice %", "precision": "precision %"},
    **{"case_dice": "case Dice %", "hd95": "HD95", "missed": "missed"},
    "surface_dice": "surface Dice %",
}

Background = int | Literal["by name"] | None  # the class's index; None if there is none


def confusion_matrix(truth: Tensor, prediction: Tensor, num_classes: int) -> Tensor:
    """Pixel counts with the truth in rows and the prediction in columns. Void is left out."""
    counts = truth.new_zeros((VOID + 1) * num_classes, dtype=torch.long)
    parts = (mask.flatten().split(PIXELS_AT_ONCE) for mask in (truth, prediction))
    for true, predicted in zip(*parts, strict=True):
        counts += torch.bincount(true.long() * num_classes + predicted, minlength=len(counts))
    return counts.view(-1, num_classes)[:num_classes]


def class_counts(matrix: Tensor) -> Tensor:
    """3 x classes: the pixels that are right, true and predicted. Every score comes from these."""
    return torch.stack([matrix.diag(), matrix.sum(1), matrix.sum(0)])


def confusion_scores(
    matrix: Tensor, class_names: Sequence[str], background: Background = "by name"
) -> Scores:
    if not matrix.any():
        raise UserError("Every pixel of this split is void, so there is nothing to score.")
    return count_scores(class_counts(matrix), class_names, background)


def class_scores(counts: Tensor) -> dict[str, Tensor]:
    """From ... x 3 x classes. A class with no pixel to score has NaN."""
    right, true, predicted = counts.double().unbind(-2)
    return {
        "iou": right / (true + predicted - right),
        "accuracy": right / true,
        "dice": 2 * right / (true + predicted),
        # A class that is never predicted has 0, or to miss it would raise the mean.
        "precision": right / predicted.where(predicted > 0, true),
    }


def foreground_dice(dice: Tensor, background: int | None) -> Tensor:
    """From each class's Dice, in the last dimension. NaN without a background or a foreground."""
    if background is None:
        return torch.full_like(dice[..., 0], torch.nan)
    return dice[..., torch.arange(dice.shape[-1]) != background].nanmean(-1)


def count_scores(
    counts: Tensor, class_names: Sequence[str], background: Background = "by name"
) -> Scores:
    """A class with no pixel to score has None, and stays out of the mean."""
    each, (right, true, _) = class_scores(counts), counts.double()
    if background == "by name":
        background = find_background(class_names)

    def plain(score: Tensor) -> float | None:
        return None if score.isnan() else score.item()

    return {
        FOREGROUND_DICE: plain(foreground_dice(each["dice"], background)),
        **{mean: plain(each[key].nanmean()) for key, mean in MEANS.items()},
        "global_accuracy": plain(right.sum() / true.sum()),
        "classes": [
            {"name": name} | {key: plain(each[key][k]) for key in each} | {"pixels": int(n)}
            for k, (name, n) in enumerate(zip(class_names, true, strict=True))
        ],
    }


def by_class(scores: Scores) -> dict[str, float | None]:
    """Each class's scores, named as in `dice/crack`."""
    classes = scores.get("classes", ())
    return {f"{key}/{c['name']}": c[key] for key in MEANS for c in classes if key in c}


def score_table(scores: Scores) -> str:
    columns = {key: title for key, title in COLUMNS.items() if key in scores["classes"][0]}
    rows = [["class", *columns.values()]]
    rows += [[c["name"], *(score_cell(key, c[key]) for key in columns)] for c in scores["classes"]]
    width, sizes = max(len(name) for name, *_ in rows), [max(len(t), 6) for t in columns.values()]
    lines = ["  ".join([name.ljust(width), *map(str.rjust, cells, sizes)]) for name, *cells in rows]
    means = {
        FOREGROUND_DICE: "foreground Dice",
        "case_dice": "case Dice",
        "miou": "mIoU",
        "mean_dice": "mean Dice",
        "class_accuracy": "class accuracy",
        "global_accuracy": "global accuracy",
        "boundary_f1": "boundary F1",
    }
    shown = {label: scores[key] for key, label in means.items() if scores.get(key) is not None}
    summary = [f"{label} {100 * score:.1f}%" for label, score in shown.items()]
    if bounds := scores.get("boundary_f1_bounds"):
        summary[-1] += f" (a lower bound: too noisy to match exactly in {bounds} of the images)"
    lines.append(", ".join(summary))
    if "hd95" in scores:
        hd95, dice = (score_cell(key, scores[key]) for key in ("hd95", "surface_dice"))
        unit = distance_unit(scores)
        lines.append(
            f"HD95 {hd95} {unit}, with {scores['missed']} missed in {scores['cases']} cases; "
            f"surface Dice {dice}% within {scores['tolerance']:g}"
        )
    return "\n".join(lines)


def distance_unit(scores: Scores) -> str:
    return "pixels" if scores["distance_unit"] == "pixels" else "units of the files' spacing"


def score_cell(key: str, score: float | None) -> str:
    if score is None or key == "missed":
        return "-" if score is None else str(score)
    if key == "hd95":
        return f"{score:.2g}" if 0 < score < 0.1 else f"{score:.2f}"
    return f"{100 * score:.1f}"
