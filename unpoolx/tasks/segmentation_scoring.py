"""The part of segmentation that needs no training data: predictions, scores and pictures."""

from dataclasses import dataclass
from typing import cast

import torch
import torchvision.transforms.v2.functional as TF
from torch import Tensor, nn

from unpoolx.checks import check_choice, check_count, check_flag, check_size, check_whole
from unpoolx.data.formats.bands import as_floats, shown
from unpoolx.data.images import resized
from unpoolx.data.source import SegmentationSource
from unpoolx.models.bounds import bounded
from unpoolx.models.registry import Model
from unpoolx.tasks.boundary import LowerBound, boundary_f1
from unpoolx.tasks.confusion import (
    MEANS,
    OVERALL,
    by_class,
    class_counts,
    confusion_matrix,
    confusion_scores,
    score_table,
)
from unpoolx.tasks.pictures import MAX_TILE_SIDE, colourise, panel
from unpoolx.tasks.task import EACH, Scores, Task, Tensors
from unpoolx.tasks.tiles import FLIPS, MIN_TILE, TiledModel, Tiling

MAX_LISTED_SIZES = 3


@dataclass(eq=False)
class SegmentationScoring(Task):
    higher_is_better = True
    source: SegmentationSource
    size: list[int] | None = None
    monitor: str = "miou"
    boundary_f1: bool = False
    samples: int | None = None
    tile: int = 1536
    flips: str = "none"

    def __post_init__(self) -> None:
        check_size("task.size", self.size)
        if not str(self.monitor).startswith(tuple(f"{key}/" for key in MEANS)):
            monitors = (*OVERALL, *(f"{key}/CLASS" for key in MEANS))
            check_choice("task.monitor", self.monitor, monitors)
        check_choice("task.flips", self.flips, FLIPS)
        check_flag("task.boundary_f1", self.boundary_f1)
        check_whole("task.tile", self.tile, MIN_TILE)
        if self.samples not in (None, 0):
            check_count("task.samples", self.samples)
        self.tiling = Tiling(self.tile, self.tile // 8)
        self.num_classes = len(self.source.class_names)
        self.bounds: Tensor | None = None

    def evaluation_sample(self, split: str, index: int) -> Tensors:
        images = self.source.split(split)
        image = images.image(index)
        if self.size is not None:
            image = resized(image, self.size)
        return {"image": image, "mask": images.mask(index)}

    def predict(self, model: nn.Module, batch: Tensors) -> tuple[Tensor, Tensor | None]:
        """Class indices and, from a model that samples, their uncertainty, at the masks' size.

        Both are bytes. The model is given no more pixels at once than a tile has.
        """
        images, size = batch["image"], batch["mask"].shape[-2:]
        tiled = TiledModel(cast(Model, model), self.tiling, self.samples, flips=self.flips)
        at_once = self.tiling.size**2 // max(images[0, 0].numel(), size.numel())
        if at_once:
            parts = [tiled.segment_whole(as_floats(part), size) for part in images.split(at_once)]
        else:
            parts = [tiled.segment(image, size)[None] for image in images]
        planes = torch.cat(parts)
        return planes[:, 0], planes[:, 1] if tiled.is_sampling else None

    def metric_state(self, model: nn.Module, batch: Tensors) -> Tensors:
        truth, (prediction, _) = batch["mask"], self.predict(model, batch)
        state = {
            "confusion": confusion_matrix(truth, prediction, self.num_classes),
            "size {}x{}".format(*truth.shape[-2:]): torch.tensor(len(truth)),
        }
        if self.scores_images:
            pairs = zip(truth, prediction, strict=True)
            counts = [class_counts(confusion_matrix(*pair, self.num_classes)) for pair in pairs]
            state[f"{EACH}counts"] = torch.stack(counts)
        if self.boundary_f1:
            pairs = zip(truth.cpu(), prediction.cpu(), strict=True)
            each = [boundary_f1(*pair, self.num_classes) for pair in pairs]
            found = [score for score in each if score is not None]
            bounds = sum(isinstance(score, LowerBound) for score in found)
            state["boundary"] = torch.tensor([sum(found), len(found), bounds], dtype=torch.double)
            if self.scores_images:
                values = [torch.nan if score is None else score for score in each]
                state[f"{EACH}boundary_f1"] = torch.tensor(values, dtype=torch.double)
        return state

    def scores(self, state: Tensors) -> Scores:
        names, background = self.source.class_names, self.source.background_class
        scores = confusion_scores(state["confusion"], names, background)
        scores["confusion"] = state["confusion"].tolist()
        if self.monitor in (each := by_class(scores)):
            scores[self.monitor] = each[self.monitor] or 0.0
        if self.flips != "none":
            scores["flips"] = self.flips
        if "boundary" in state and state["boundary"][1] > 0:
            total, images, bounds = state["boundary"].tolist()
            scores |= {"boundary_f1": total / images, "boundary_f1_bounds": int(bounds)}
        sizes = sorted(key.removeprefix("size ") for key in state if key.startswith("size "))
        resolution = ", ".join(sizes) if len(sizes) <= MAX_LISTED_SIZES else "their own sizes"
        if self.size is not None:
            resolution += " (the model saw {}x{})".format(*self.size)
        return scores | {"resolution": resolution}

    def report(self, scores: Scores) -> str:
        return score_table(scores)

    def excerpt(self, sample: Tensors) -> Tensors:
        image, mask = sample["image"], sample["mask"][None]
        if self.size is None and mask.numel() > self.tiling.size**2:
            # The middle, at its own scale: the model has learnt no other.
            window = [min(side, self.tiling.size, 2 * MAX_TILE_SIDE) for side in mask.shape[1:]]
            image, mask = (TF.center_crop(part, window).clone() for part in (image, mask))
        elif self.size is not None and max(mask.shape) > 2 * MAX_TILE_SIDE:
            stride = -(-max(mask.shape) // MAX_TILE_SIDE)
            mask = mask[:, stride // 2 :: stride, stride // 2 :: stride].clone()
        return {"image": image, "mask": mask[0]}

    def pictures(self, model: nn.Module, batch: Tensors) -> Tensors:
        image, truth = self.references(batch).values()
        each = [
            self.predict(model, {name: part[k : k + 1] for name, part in batch.items()})
            for k in range(len(image))
        ]
        prediction = colourise(torch.cat([one for one, _ in each]), self.source.class_colours)
        pictures = {"image_truth_prediction": panel(image, truth, prediction)}
        if spreads := [spread for _, spread in each if spread is not None]:
            certainty = 255 - torch.stack(spreads)  # black is least certain
            pictures["image_prediction_uncertainty"] = panel(image, prediction, certainty)
        return pictures

    def references(self, batch: Tensors) -> Tensors:
        images = bounded(batch["image"].cpu(), self.bounds)
        image = torch.stack([shown(each, self.source.bands) for each in images])
        image = TF.resize(image, list(batch["mask"].shape[-2:]))
        return {"image": image, "truth": colourise(batch["mask"], self.source.class_colours)}

    def outputs(self, model: nn.Module, batch: Tensors) -> Tensor:
        return colourise(self.predict(model, batch)[0], self.source.class_colours)
