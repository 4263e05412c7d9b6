"""95% intervals of the paired differences between rows, over runs and images together."""

import math
from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np
import torch
from scipy.special import stdtrit

from unpoolx.comparison.records import Tallies
from unpoolx.comparison.table import NO_TALLIES, Row
from unpoolx.tasks.confusion import FOREGROUND_DICE, MEANS, class_scores, foreground_dice

MIN_GROUPS = 5


def margin(paired: np.ndarray, left_out: np.ndarray | None = None, groups: float = 0) -> float:
    """Half the width of the interval round the mean of `paired`, which is seeds x folds.

    `left_out` has that mean without each group of images in turn, for the jackknife. Each source
    of variance gets the t of its own degrees of freedom (Banerjee's interval). One t for their sum,
    by Satterthwaite's rule, falls short with three seeds: they often agree by luck.
    """
    means = [each for each in (paired.mean(1), paired.mean(0)) if len(each) > 1]
    sources = [(each.var(ddof=1) / len(each), len(each) - 1.0) for each in means]
    if left_out is not None:
        sources.append((left_out.var() * (len(left_out) - 1), groups - 1))
    return math.sqrt(sum(variance * stdtrit(freedom, 0.975) ** 2 for variance, freedom in sources))


def without_each_group(
    runs: Sequence[Tallies],
    score: str,
    groups: np.ndarray,
    class_names: Sequence[str],
    background: int | None = None,
) -> np.ndarray:
    """The runs' mean score with each group left out. `groups` numbers each image's, from 0."""

    def others(name: str, of: str = "values") -> torch.Tensor:
        each = torch.from_numpy(np.array([run[name] for run in runs], dtype=float))
        each = each.nan_to_num() if of == "values" else each.isfinite().double()
        sums = each.new_zeros(len(runs), groups.max() + 1, *each.shape[2:])
        sums.index_add_(1, torch.from_numpy(groups), each)
        return sums.sum(1, keepdim=True) - sums

    if score in runs[0]:  # a mean over the images that have it
        return (others(score) / others(score, "images")).mean(0).numpy()
    counts, (kind, _, name) = others("counts"), score.partition("/")
    if name:
        values = class_scores(counts)[kind][..., class_names.index(name)]
    elif score == FOREGROUND_DICE:
        values = foreground_dice(class_scores(counts)["dice"], background)
    elif score == "global_accuracy":
        values = counts[..., 0, :].sum(-1) / counts[..., 1, :].sum(-1)
    else:
        (kind,) = (key for key, mean in MEANS.items() if mean == score)
        values = class_scores(counts)[kind].nanmean(-1)
    return values.mean(0).numpy()


def add_intervals(
    rows: Sequence[Row],
    tallies: Sequence[Sequence[Tallies]],
    scores: Sequence[str],
    groups: Sequence[Hashable] | None,
    class_names: Sequence[str],
    background: int | None = None,
) -> str:
    """Fills in the rows' intervals. Returns what they cover, or why there are none.

    `tallies` has those of each row's runs. `groups` names each image's. It is None where each fold
    is scored on images of its own, so that the folds' spread includes the images'.
    """
    if len(rows) == 1:
        return ""
    if len(rows[0].curves) == 1:
        return "One seed shows no spread, so there are no intervals: any difference may be chance."
    numbers, effective = None, 0.0
    covered = f"the {rows[0].repeats}, which differ in their images too"
    if groups is not None:
        known: dict[Hashable, int] = {}
        numbers = np.array([known.setdefault(each, len(known)) for each in groups])
        effective = len(numbers) ** 2 / (np.bincount(numbers) ** 2).sum()  # fewer, if uneven
        images = f"{len(numbers):,} images"
        if len(known) < len(numbers):
            images += f" in {len(known):,} group{'s' * (len(known) > 1)} of neighbours"
        if round(effective) < MIN_GROUPS:
            return (
                f"There are no intervals: {images} are too little evidence, and others may rank "
                f"the rows otherwise. It takes {MIN_GROUPS} images or groups of like size."
            )
        if reason := _why_unpaired([run for runs in tallies for run in runs], len(numbers)):
            return reason
        covered = f"both the {rows[0].repeats} and the choice of the {images}"
    for score in scores:
        if any(row.is_bound(score) for row in rows):
            continue
        values = [np.reshape(row.scores[score], (-1, row.folds)) for row in rows]
        left_out = [
            without_each_group(runs, score, numbers, class_names, background)
            for runs in tallies
            if numbers is not None
        ]
        for one, other in combinations(range(len(rows)), 2):
            paired = values[one] - values[other]
            half = margin(paired, left_out[one] - left_out[other] if left_out else None, effective)
            if math.isfinite(half):  # not so for a class that only one group has
                for a, b, mean in ((one, other, paired.mean()), (other, one, -paired.mean())):
                    ends = float(mean - half), float(mean + half)
                    rows[a].intervals.setdefault(score, {})[rows[b].name] = ends
    return (
        f"In brackets are 95% intervals of the paired differences. They cover {covered}, and are "
        "not corrected for multiple comparisons."
    )


def _why_unpaired(runs: Sequence[Tallies], images: int) -> str | None:
    if not all(runs):
        return NO_TALLIES
    truths = [[list(counts[1]) for counts in run.get("counts", ())] for run in runs]
    sizes = {len(each) for run in runs for each in run.values()}
    if sizes != {images} or any(truth != truths[0] for truth in truths):
        return "There are no intervals: the images or their labels have changed between the runs."
    return None
