"""Semantic segmentation: a class for every pixel."""

from functools import cached_property
from typing import Any, cast

import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF
from torch import Tensor, nn

from unpoolx import registry
from unpoolx.checks import check_choice, check_count, check_flag, check_whole
from unpoolx.data.augment import Augmentation, pad_to, resize
from unpoolx.data.bands import as_floats, is_rgb, shown
from unpoolx.data.checked import check_split
from unpoolx.data.images import resized
from unpoolx.data.object_crops import KINDS, ObjectCrops
from unpoolx.data.source import VOID, SegmentationSource
from unpoolx.data.statistics import band_statistics
from unpoolx.errors import UserError
from unpoolx.models.normalise import BandStatistics, black_and_white
from unpoolx.models.registry import Model
from unpoolx.settings import parse, require, require_size
from unpoolx.tasks.boundary import LowerBound, boundary_f1
from unpoolx.tasks.class_weights import class_weights
from unpoolx.tasks.confusion import (
    FOREGROUND_DICE,
    MEANS,
    OVERALL,
    by_class,
    class_counts,
    confusion_matrix,
    confusion_scores,
    score_table,
)
from unpoolx.tasks.losses import Choice, Loss, loss_terms
from unpoolx.tasks.pictures import MAX_TILE_SIDE, colourise, panel
from unpoolx.tasks.task import EACH, Scores, Task, Tensors
from unpoolx.tasks.tiles import FLIPS, MIN_TILE, TiledModel, Tiling

MAX_LISTED_SIZES = 3


class Segmentation(Task):
    """The arguments are explained in ``configs/task/segmentation.yaml``."""

    higher_is_better = True
    source: SegmentationSource

    def __init__(
        self,
        source: SegmentationSource,
        size: list[int] | None = None,
        class_weights: str | list[float] | None = None,
        enet_constant: float = 1.02,
        loss_mean: str = "pixels",
        monitor: str = "miou",
        boundary_f1: bool = False,
        augment: dict[str, Any] | None = None,
        label_stride: int = 1,
        crops: str | None = None,
        crop_size: int = 250,
        samples: int | None = None,
        loss: Choice | list[Choice] = "cross_entropy",
        tile: int = 1536,
        loss_weights: list[float] | None = None,
        flips: str = "none",
    ) -> None:
        super().__init__(source)
        require_size("task.size", size)
        require("task.enet_constant", enet_constant, above=1)
        check_choice("task.loss_mean", loss_mean, ("pixels", "weights", "images"))
        if not str(monitor).startswith(tuple(f"{key}/" for key in MEANS)):
            check_choice("task.monitor", monitor, (*OVERALL, *(f"{key}/CLASS" for key in MEANS)))
        check_choice("task.flips", flips, FLIPS)
        check_flag("task.boundary_f1", boundary_f1)
        check_count("task.label_stride", label_stride)
        check_count("task.crop_size", crop_size)
        check_whole("task.tile", tile, MIN_TILE)
        if crops is not None:
            check_choice("task.crops", crops, KINDS)
        if samples not in (None, 0):
            check_count("task.samples", samples)
        self.tiling = Tiling(tile, tile // 8)
        self.label_stride, self.samples, self.flips = label_stride, samples, flips
        self.crop_kind, self.crop_size = crops, crop_size
        self.crops: ObjectCrops | None = None
        self.levels: tuple[Tensor, Tensor] | None = None
        self.size, self.loss_mean, self.monitor = size, loss_mean, monitor
        self.weighting, self.enet_constant = class_weights, enet_constant
        self.scores_boundaries = boundary_f1
        self.augment = parse(Augmentation, "augment", augment or {})
        self.crops_at_random = self.augment.crop is not None
        self.num_classes = len(source.class_names)
        self.weights = torch.ones(self.num_classes)
        self.loss, self.loss_weights = loss, loss_weights
        self.terms = [Loss("cross_entropy", self.weights)]  # evaluation needs no user's loss

    def model_arguments(self) -> dict[str, Any]:
        bands = {"band_statistics": self._statistics} if self._statistics else {}
        return {"num_classes": self.num_classes} | bands

    @cached_property
    def _statistics(self) -> BandStatistics | None:
        return None if is_rgb(self.source.bands) else band_statistics(self.source.split("train"))

    def prepare_training(self) -> None:
        if not registry.is_built_in(type(self.source)):
            for name in sorted({"train", "val"}.intersection(self.source.splits)):
                check_split(self.source, name)
        if self.monitor == FOREGROUND_DICE and self.source.background_class is None:
            raise UserError(
                f"task.monitor={FOREGROUND_DICE} needs a class that is called background. Name "
                "one so, or use task.monitor=mean_dice."
            )
        if self.monitor not in OVERALL:  # not sooner: eval's data may spell the class otherwise
            self._check_monitored_class(self.monitor.partition("/")[2])
        split = self.source.split("train")
        self.weights = class_weights(self.weighting, split, self.num_classes, self.enet_constant)
        self.terms = loss_terms(self.loss, self.loss_weights, self.weights)
        self.levels = black_and_white(self._statistics) if self._statistics else None
        if self.crop_kind is not None:
            names = [name.strip("_").lower() for name in self.source.class_names]
            background = names.index("background") if "background" in names else None
            self.crops = ObjectCrops(split, self.crop_kind, self.crop_size, background)

    def _check_monitored_class(self, name: str) -> None:
        check_choice("class in task.monitor", name, self.source.class_names)
        label, split = list(self.source.class_names).index(name), self.source.split("val")
        if not any((split.mask(index) == label).any() for index in range(len(split))):
            raise UserError(
                f"No validation mask has the class {name}, so task.monitor={self.monitor} would "
                "stay 0 and keep the first checkpoint. Validate on images that have it, or use "
                "task.monitor=mean_dice."
            )

    def training_size(self) -> int:
        return super().training_size() if self.crops is None else len(self.crops)

    def training_sample(self, index: int, step: int) -> Tensors:
        if self.crops is not None:
            image, mask = self.crops[index]
        else:
            split = self.source.split("train")
            image, mask = split.image(index), split.mask(index)
            if self.size is not None:
                image, mask = resize(image, mask, self.size)
        image, mask = self.augment(image, mask, self.levels)
        return {"image": image, "mask": mask}

    def evaluation_sample(self, split: str, index: int) -> Tensors:
        images = self.source.split(split)
        image = images.image(index)
        if self.size is not None:
            image = resized(image, self.size)
        return {"image": image, "mask": images.mask(index)}

    def collate(self, samples: list[Tensors]) -> Tensors:
        sizes = {sample["mask"].shape for sample in samples}
        if len(sizes) > 1:  # only in training: evaluation batches hold one size
            height, width = map(max, zip(*sizes, strict=True))
            padded = (pad_to(each["image"], each["mask"], height, width) for each in samples)
            samples = [{"image": image, "mask": mask} for image, mask in padded]
        return super().collate(samples)

    def _thinned(self, maps: Tensor) -> Tensor:
        """The pixels that the loss is taken at."""
        stride = self.label_stride
        return maps if stride == 1 else maps[..., ::stride, ::stride]

    def _count(self, mask: Tensor) -> Tensor:
        """The share of these masks in what the loss is averaged over, on their device."""
        if self.loss_mean == "images":
            return torch.tensor(len(mask))
        if self.loss_mean == "pixels":
            return (mask != VOID).sum()
        if not mask.is_cpu:  # bincount would wait for the device
            weights = F.pad(self.weights, (0, VOID + 1 - self.num_classes))
            return weights.to(mask.device, non_blocking=True)[mask].sum()
        pixels = torch.bincount(mask.flatten(), minlength=VOID)[: self.num_classes]
        return (pixels.double() * self.weights).sum()

    def counts(self, batch: Tensors) -> dict[str, float]:
        mask = self._thinned(batch["mask"])
        count = cast(float, self._count(mask).tolist())
        return {
            term.name: int((mask != VOID).flatten(1).any(1).sum()) if term.sums_images else count
            for term in self.terms
        }

    def losses(self, model: nn.Module, batch: Tensors) -> Tensors:
        logits = model(as_floats(batch["image"]))
        if not isinstance(logits, Tensor):
            raise UserError(
                f"The model must return one tensor of logits, not a {type(logits).__name__}."
            )
        logits = self._thinned(logits).float()
        mask = self._thinned(batch["mask"]).long()
        return {term.name: term.weight * term(logits, mask, self._count) for term in self.terms}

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

    def tally(self, model: nn.Module, batch: Tensors) -> Tensors:
        truth, (prediction, _) = batch["mask"], self.predict(model, batch)
        tallies = {
            "confusion": confusion_matrix(truth, prediction, self.num_classes),
            "size {}x{}".format(*truth.shape[-2:]): torch.tensor(len(truth)),
        }
        if self.scores_images:
            pairs = zip(truth, prediction, strict=True)
            counts = [class_counts(confusion_matrix(*pair, self.num_classes)) for pair in pairs]
            tallies[f"{EACH}counts"] = torch.stack(counts)
        if self.scores_boundaries:
            pairs = zip(truth.cpu(), prediction.cpu(), strict=True)
            each = [boundary_f1(*pair, self.num_classes) for pair in pairs]
            found = [score for score in each if score is not None]
            bounds = sum(isinstance(score, LowerBound) for score in found)
            tallies["boundary"] = torch.tensor([sum(found), len(found), bounds], dtype=torch.double)
            if self.scores_images:
                values = [torch.nan if score is None else score for score in each]
                tallies[f"{EACH}boundary_f1"] = torch.tensor(values, dtype=torch.double)
        return tallies

    def scores(self, tallies: Tensors) -> Scores:
        names, background = self.source.class_names, self.source.background_class
        scores = confusion_scores(tallies["confusion"], names, background)
        if self.monitor in (each := by_class(scores)):
            scores[self.monitor] = each[self.monitor] or 0.0
        if self.flips != "none":
            scores["flips"] = self.flips
        if "boundary" in tallies and tallies["boundary"][1] > 0:
            total, images, bounds = tallies["boundary"].tolist()
            scores |= {"boundary_f1": total / images, "boundary_f1_bounds": int(bounds)}
        sizes = sorted(key.removeprefix("size ") for key in tallies if key.startswith("size "))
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
        image = torch.stack([shown(each, self.source.bands) for each in batch["image"].cpu()])
        image = TF.resize(image, list(batch["mask"].shape[-2:]))
        return {"image": image, "truth": colourise(batch["mask"], self.source.class_colours)}

    def outputs(self, model: nn.Module, batch: Tensors) -> Tensor:
        return colourise(self.predict(model, batch)[0], self.source.class_colours)


TASK = Segmentation
