"""Adds the scores by case to those of a split."""

from typing import cast

import numpy as np
import torch
from torch import nn

from unpoolx.data.source import VOID
from unpoolx.engine.evaluation import Evaluator
from unpoolx.errors import UserError
from unpoolx.messages import progress_bar
from unpoolx.tasks import cases
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Scores, Tensors


def add_dice(evaluator: Evaluator, scores: Scores, samples: list[Tensors]) -> None:
    """`scores` and `samples` are what `Evaluator.score_each` returned."""
    source = cast(Segmentation, evaluator.task).source
    counts = torch.stack([sample["counts"] for sample in samples])
    found = cases.cases_of(source.split(scores["split"]))
    cases.add_case_dice(scores, counts, found, source.background_class)


def add_distances(evaluator: Evaluator, scores: Scores, model: nn.Module, tolerance: float) -> None:
    """It predicts again, case by case, as a whole split's masks need not fit in memory."""
    source = cast(Segmentation, evaluator.task).source
    split, world = scores["split"], evaluator.world
    images = source.split(split)
    found = cases.cases_of(images)
    spacings = [images.spacing(case[0]) for case in found]
    if any(spacings) and not all(spacings):
        name = images.origin(found[spacings.index(None)][0]).image
        raise UserError(f"{name} states no spacing and other files do, so units would be mixed.")
    own, results = range(len(found))[world.rank :: world.size], {}
    with progress_bar("distances", len(own), "case", world.is_main) as bar:
        for k in own:
            truth, prediction = _masks(evaluator, model, split, found[k])
            spacing = (spacings[k] or (1.0, 1.0, 1.0))[-truth.ndim :]
            results[k] = cases.case_distances(truth, prediction, spacing, tolerance)
            bar.update()
    every = {k: result for part in world.gather(results) for k, result in part.items()}
    cases.add_distances(scores, [every[k] for k in sorted(every)], source.background_class)
    scores |= {"tolerance": tolerance, "distance_unit": "spacing" if all(spacings) else "pixels"}


def _masks(evaluator: Evaluator, model: nn.Module, split: str, case: list[int]) -> np.ndarray:
    """The truth and the prediction. Pages between those of the split are void."""
    task = cast(Segmentation, evaluator.task)
    origins = [task.source.split(split).origin(index) for index in case]
    pages = {}
    for index, origin in zip(case, origins, strict=True):
        batch = task.collate([task.evaluation_sample(split, index)])
        prediction, _ = evaluator.run(task.predict, model, batch)
        pages[origin.page or 0] = torch.cat([batch["mask"], prediction.cpu()])
    first, *others = pages.values()
    if any(page.shape != first.shape for page in others):
        raise UserError(f"The pages of {origins[0].image} differ in size, so it is no volume.")
    void = torch.full_like(first, VOID)
    volume = [pages.get(page, void) for page in range(min(pages), max(pages) + 1)]
    return (torch.stack(volume, 1) if others else first).numpy()
