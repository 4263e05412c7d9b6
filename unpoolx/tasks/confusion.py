"""Segmentation scores from one confusion matrix over a whole split."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.tasks.task import Scores

PIXELS_AT_ONCE = 1 << 22


def confusion_matrix(truth: Tensor, prediction: Tensor, num_classes: int) -> Tensor:
    """Pixel counts with the truth in rows and the prediction in columns. Void is left out."""
    counts = truth.new_zeros((VOID + 1) * num_classes, dtype=torch.long)
    parts = (mask.flatten().split(PIXELS_AT_ONCE) for mask in (truth, prediction))
    for true, predicted in zip(*parts, strict=True):
        counts += torch.bincount(true.long() * num_classes + predicted, minlength=len(counts))
    return counts.view(-1, num_classes)[:num_classes]


def confusion_scores(matrix: Tensor, class_names: Sequence[str]) -> Scores:
    """A class with no pixel to score has None, and stays out of the mean."""
    if not matrix.any():
        raise UserError("Every pixel of this split is void, so there is nothing to score.")
    matrix = matrix.double()
    right, true, predicted = matrix.diag(), matrix.sum(1), matrix.sum(0)
    iou, accuracy = right / (true + predicted - right), right / true

    def plain(score: Tensor) -> float | None:
        return None if score.isnan() else score.item()

    return {
        "miou": iou.nanmean().item(),
        "class_accuracy": accuracy.nanmean().item(),
        "global_accuracy": (right.sum() / true.sum()).item(),
        "classes": [
            {"name": name, "iou": plain(iou[k]), "accuracy": plain(accuracy[k]), "pixels": int(n)}
            for k, (name, n) in enumerate(zip(class_names, true, strict=True))
        ],
    }


def score_table(scores: Scores) -> str:
    def percent(score: float | None) -> str:
        return "-" if score is None else f"{100 * score:.1f}"

    rows = [("class", "IoU %", "accuracy %")]
    rows += [(c["name"], percent(c["iou"]), percent(c["accuracy"])) for c in scores["classes"]]
    width = max(len(name) for name, _, _ in rows)
    lines = [f"{name:<{width}}  {iou:>6}  {accuracy:>10}" for name, iou, accuracy in rows]
    means = {
        "miou": "mIoU",
        "class_accuracy": "class accuracy",
        "global_accuracy": "global accuracy",
        "boundary_f1": "boundary F1",
    }
    summary = [f"{label} {percent(scores[key])}%" for key, label in means.items() if key in scores]
    if bounds := scores.get("boundary_f1_bounds"):
        summary[-1] += f" (a lower bound: too noisy to match exactly in {bounds} of the images)"
    return "\n".join([*lines, ", ".join(summary)])
